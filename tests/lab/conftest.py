"""Fixtures for tests that run the binary in the lab. Plain helpers are in harness/estate.py."""

import os

import pytest

from apiserver import Tidy
from controller import furnish
from estate import Cluster, control
from exoscale_api import Api, serve
from exoscale_site import Site
from replicas import deployed
from runner import Runner

IN_TRAFFIC_LAB = "LAB_TRAFFIC" in os.environ


def pytest_addoption(parser):
    parser.addoption("--share", default="1/1", metavar="K/N", help="Run every Nth test, beginning with the Kth.")


def pytest_collection_modifyitems(config, items):
    first, step = map(int, config.getoption("share").split("/"))
    items[:] = items[first - 1 :: step]


def pytest_ignore_collect(collection_path):
    """The tests of traffic run only under `scripts/lab --traffic`, and no other test runs there."""
    if collection_path.match("test_*.py") and collection_path.match("test_traffic*.py") != IN_TRAFFIC_LAB:
        return True
    return None


@pytest.fixture(autouse=True)
def empty_account():
    """Every test starts with nothing in AWS, no faults and an empty call log.

    The tests of traffic share one account, because the lab's kubelet depends on its instances.
    """
    if not IN_TRAFFIC_LAB:
        control("reset")


@pytest.fixture(scope="session")
def shared_cluster():
    """The network that the tests of traffic share."""
    return Cluster()


@pytest.fixture
def cluster(empty_account):
    """The network and instances of the cluster `prod`."""
    return Cluster()


@pytest.fixture(scope="session")
def tidy():
    return Tidy()


@pytest.fixture
def bare_apiserver(tidy):
    """An API server that holds nothing from an earlier test."""
    tidy.up()


@pytest.fixture
def live(bare_apiserver, cluster):
    """The cluster, with its Nodes and the namespaces `shop` and `lbctl` in the API server."""
    furnish(cluster)
    return cluster


@pytest.fixture
def deployment(live, tmp_path):
    """The chart, installed in that cluster. It starts replicas of the controller."""
    with deployed(tmp_path) as deployment:
        yield deployment


@pytest.fixture
def lbctl(tmp_path):
    runner = Runner(tmp_path)
    yield runner
    runner.close()


@pytest.fixture
def exoscale():
    """An empty Exoscale zone. A request or reply that breaks the API's description fails the test."""
    api = Api()
    with serve(api) as server:
        yield api
        server.shutdown()
    assert api.violations == []


@pytest.fixture
def prod(exoscale, tmp_path):
    """The cluster `prod` in that zone."""
    site = Site(exoscale, "prod", tmp_path / "prod")
    yield site
    site.runner.close()
