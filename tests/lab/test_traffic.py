"""What changes cost in connections, with real packets and a load balancer that acts late."""

import pytest

from traffic.parallel import run_all
from traffic.scenarios import LOSSLESS, LOSSY
from traffic.site import PRE_STOP_SECONDS, prepare

GATE = {"conditionType": "lbctl.io/injected-target-health"}


@pytest.fixture(scope="module")
def outcomes(request, shared_cluster, tmp_path_factory):
    """Runs the scenarios of all the selected tests side by side."""
    names = {item.callspec.params["scenario"] for item in request.session.items if "scenario" in item.fixturenames}
    return run_all(prepare(shared_cluster, tmp_path_factory.mktemp("traffic")), names)


@pytest.fixture
def outcome(outcomes, scenario):
    outcome = outcomes[scenario].result()
    print(outcome.log, "Lost:", *outcome.counts.lost, "Cut:", *outcome.counts.cut, sep="\n")
    return outcome


@pytest.mark.parametrize("scenario", LOSSLESS)
def test_no_new_connection_fails(outcome):
    assert len(outcome.counts.lost) == 0
    assert outcome.counts.answers.total() == outcome.counts.opened > 100


@pytest.mark.parametrize("scenario", LOSSLESS)
def test_held_connections_survive_unless_the_plan_marks_a_step_disruptive(outcome):
    assert outcome.counts.held > 25
    assert len(outcome.counts.cut) == 0 or outcome.is_disruptive


@pytest.mark.parametrize("scenario", LOSSY)
def test_connections_are_lost_without_the_protection(outcome):
    assert len(outcome.counts.lost) > 0


@pytest.mark.parametrize("scenario", ["rollout-unmodified"])
def test_the_webhook_adds_a_gate_a_sleep_and_a_grace_period_that_covers_it(outcome):
    assert len(outcome.pods) == 3
    for spec in (pod["spec"] for pod in outcome.pods):
        assert spec["readinessGates"] == [GATE]
        assert spec["containers"][0]["lifecycle"] == {"preStop": {"sleep": {"seconds": PRE_STOP_SECONDS}}}
        assert spec["terminationGracePeriodSeconds"] > PRE_STOP_SECONDS


@pytest.mark.parametrize("scenario", ["rollout-pre-stop"])
def test_lbcs_label_gets_the_gate_alone(outcome):
    specs = [pod["spec"] for pod in outcome.pods]
    assert [(spec["readinessGates"], spec["terminationGracePeriodSeconds"]) for spec in specs] == [([GATE], 30)] * 3


@pytest.mark.parametrize("scenario", ["webhook-unreachable"])
def test_pods_are_created_and_become_ready_while_the_webhook_is_unreachable(outcome):
    gates = sorted((pod["spec"].get("readinessGates", []) for pod in outcome.pods), key=len)
    assert gates == [[]] * 3 + [[GATE]] * 3
    for pod in outcome.pods:
        assert {it["type"]: it["status"] for it in pod["status"]["conditions"]}["Ready"] == "True"
