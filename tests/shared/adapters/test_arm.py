"""The real SDKs against the sandbox's ARM."""

from copy import replace

import pytest
from azure.mgmt.containerservice import ContainerServiceClient

from shared.adapters.aks import AksAdapter
from shared.adapters.azure_common import arm_options
from shared.model.errors import Gone, Refused, Throttled, Unavailable
from shared.model.ids import MachineId
from tests.flows.access import services_of

pytestmark = pytest.mark.sandbox


def machine_of(box, node):
    return MachineId.parse(box.machines()[node]["id"])


@pytest.mark.parametrize("plain_vms", [False, True], ids=["scale set", "plain VM"])
def test_a_call_to_a_vm_that_has_just_gone_says_so(box, services, add_nodes, plain_vms):
    (node,) = add_nodes(plain_vms=plain_vms)
    machine = machine_of(box, node)
    box.remove_vms(node)

    with pytest.raises(Gone):
        services.compute.start(machine, "reimage", "request")

    assert services.compute.vm(machine) is None


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504, None])
def test_the_sdk_never_repeats_a_call_and_only_a_429_counts_as_not_carried_out(
    box, services, add_nodes, status
):
    (node,) = add_nodes()
    box.fail_arm("reimage", node, status=status, drop=status is None, retry_after=1)

    with pytest.raises(Unavailable) as raised:
        services.compute.start(machine_of(box, node), "reimage", "our-request")

    assert [call["request_id"] for call in box.arm_calls(node)] == ["our-request"]
    assert isinstance(raised.value, Refused) == (status == 429)


def test_every_page_of_every_pools_vms_is_read(services, cluster, add_nodes):
    names = [*add_nodes(9), *add_nodes(5, plain_vms=True)]

    listed = services.compute.pool_vms(services.cluster(cluster))

    assert sorted(vm.computer_name for vm in listed) == sorted(names)


def test_a_throttled_read_of_a_cluster_gets_the_last_answer_for_ten_seconds(
    box, services, cluster, add_nodes
):
    now = 0
    aks = AksAdapter(services.settings, services.credential, lambda: now)
    fresh = aks.cluster(cluster)
    box.fail_arm("get_cluster", status=429, code="Throttled", times=2)

    now = 10
    assert aks.cluster(cluster) == replace(fresh, stale=True)
    now = 11
    with pytest.raises(Throttled):
        aks.cluster(cluster)
    assert not aks.cluster(cluster).stale


def test_any_write_to_a_failed_pool_resumes_its_upgrade(box, cluster, add_nodes):
    nodes, before, operator = add_nodes(2), box.machines(), services_of(box)
    pool = (cluster.group, cluster.name, before[nodes[0]]["pool"])
    box.set_pool(pool[2], provisioning="Failed")
    options = arm_options(operator.settings) | {"polling_interval": 0.1}
    pools = ContainerServiceClient(operator.credential, cluster.subscription, **options).agent_pools
    unchanged = pools.get(*pool)
    del unchanged["properties"]["nodeImageVersion"]

    pools.begin_create_or_update(*pool, unchanged).result()

    assert all(box.machines()[node]["boot_id"] != before[node]["boot_id"] for node in nodes)
