"""Fixtures for tests that run the binary in the lab. Plain helpers are in harness/estate.py."""

import pytest

from apiserver import Tidy
from controller import furnish
from estate import Cluster, control
from exoscale_api import Api, serve
from exoscale_site import Site
from replicas import deployed
from runner import Runner


@pytest.fixture(autouse=True)
def empty_account():
    """Every test starts with nothing in AWS, no faults and an empty call log."""
    control("reset")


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
