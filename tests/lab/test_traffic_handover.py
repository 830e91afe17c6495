"""What take-overs cost in connections, with 150 ms between the command and the API server."""

import pytest

from rivals import install_bindings
from traffic.parallel import run_all
from traffic.site import prepare
from traffic.take_overs import TAKE_OVERS


@pytest.fixture(scope="module")
def outcomes(request, shared_cluster, tmp_path_factory):
    """Runs the take-overs of all the selected tests side by side."""
    names = {item.callspec.params["origin"] for item in request.session.items if "origin" in item.fixturenames}
    install_bindings()
    return run_all(prepare(shared_cluster, tmp_path_factory.mktemp("handover")), names)


@pytest.mark.parametrize("origin", TAKE_OVERS)
def test_no_connection_is_lost_through_a_take_over_the_next_apply_and_a_replaced_pod(origin, outcomes):
    outcome = outcomes[origin].result()
    print(outcome.log)
    assert outcome.counts.lost == [] and outcome.counts.cut == []
    assert outcome.counts.answers.total() == outcome.counts.opened > 100 and outcome.counts.held > 25
