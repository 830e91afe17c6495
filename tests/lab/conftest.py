"""Fixtures for tests that run the binary in the lab. Plain helpers are in harness/estate.py."""

import pytest

from apiserver import Tidy
from controller import furnish
from estate import Cluster, control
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
def lbctl(tmp_path):
    runner = Runner(tmp_path)
    yield runner
    runner.close()
