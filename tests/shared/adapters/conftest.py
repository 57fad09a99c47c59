import itertools
from pathlib import Path

import pytest

from sandbox import Cluster, Pool, Sandbox
from shared.policy.layers import merge
from shared.policy.loader import read_layers
from tests.flows.access import services_of
from tests.shared.adapters.server import Server

_pools = itertools.count()


@pytest.fixture
def serve():
    servers = []

    def start(answer, **options):
        servers.append(Server(answer, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture(scope="package")
def box(tmp_path_factory):
    """The servers without the app: the test's process takes its place, under its identity."""
    cluster = Cluster(pools=(), controllers=False)
    patient = read_layers(Path(__file__).parents[2] / "flows/policy.yaml")
    rules = merge(patient, {"health": {"repair_after": "0s"}})
    folder = tmp_path_factory.mktemp("adapters")
    with Sandbox(folder, clusters=[cluster], policy=rules, app=False) as sandbox:
        yield sandbox


@pytest.fixture
def services(box):
    return services_of(box, as_app=True)


@pytest.fixture
def cluster(services):
    return services.settings.clusters[0]


@pytest.fixture
def add_nodes(box):
    pools = []

    def add(nodes=1, **options):
        pools.append(f"p{next(_pools)}")
        return box.add_pool(Pool(pools[-1], nodes, **{"pod_seconds": 0} | options))

    yield add
    box.clear_faults()
    for pool in pools:
        box.remove_pool(pool)
