"""Simulated ARM, through the real SDKs."""

import os

import pytest
import requests
import yaml
from azure.core import MatchConditions
from azure.core.exceptions import AzureError, HttpResponseError
from azure.mgmt.compute import ComputeManagementClient
from azure.mgmt.containerservice import ContainerServiceClient

from sandbox import Cluster, Pace
from sandbox.arm.calls import ArmError
from sandbox.arm.throttle import Throttle
from sandbox.layout import SUBSCRIPTION

pytestmark = pytest.mark.sandbox
GROUP = "MC_rg-shop_aks-shop_westeurope"
SHOP = ("rg-shop", "aks-shop")


def client(kind, credential):
    return kind(
        credential,
        SUBSCRIPTION,
        base_url=os.environ["NODEMEND_ARM_ENDPOINT"],
        connection_verify=os.environ["NODEMEND_CA_BUNDLE"],
        retry_total=0,
        polling_interval=0.1,
    )


@pytest.fixture
def compute(credential):
    return client(ComputeManagementClient, credential)


@pytest.fixture
def vms(compute):
    return compute.virtual_machine_scale_set_vms


@pytest.fixture
def aks(credential):
    return client(ContainerServiceClient, credential)


def address(machine):
    return (GROUP, *machine["vm_name"].split("_"))


def refusal(call, *arguments, **options):
    with pytest.raises(HttpResponseError) as caught:
        call(*arguments, **options)
    return caught.value.status_code, caught.value.error.code


def test_only_the_named_step_cures_and_a_reimage_registers_a_new_node(box, vms, new_pool, trace):
    (machine,) = new_pool()
    node, vm = machine["node"], address(machine)
    uid = box.kube.node(node)["metadata"]["uid"]
    box.break_node(node, fixed_by="reimage")

    vms.begin_restart(*vm).result()
    assert not box.kube.is_ready(node)
    assert box.kube.node(node)["status"]["nodeInfo"]["bootID"] != machine["boot_id"]
    vms.begin_reimage(*vm).result()
    assert box.kube.is_ready(node)
    assert box.kube.node(node)["metadata"]["uid"] != uid
    calls = [(call["operation"], call["status"]) for call in box.arm_calls(node)]
    assert calls == [("restart", 202), ("reimage", 202)]
    assert any("'User'" in str(e) and machine["vm_name"] in str(e) for e in trace("event"))


def test_plain_vms_are_listed_read_and_redeployed(box, compute, new_pool):
    names = {machine["vm_name"] for machine in new_pool(5, plain_vms=True)}
    assert names <= {vm.name for vm in compute.virtual_machines.list(GROUP)}
    compute.virtual_machines.begin_redeploy(GROUP, name := names.pop()).result()
    vm = compute.virtual_machines.get(GROUP, name, expand="instanceView")
    assert vm.os_profile.computer_name == name
    assert [status.code for status in vm.instance_view.statuses] == [
        "ProvisioningState/succeeded",
        "PowerState/running",
    ]
    box.remove_vms(name, keep_node=True)
    assert refusal(compute.virtual_machines.get, GROUP, name) == (404, "ResourceNotFound")


def test_lists_are_paged(compute, vms):
    scale_sets = compute.virtual_machine_scale_sets.list(GROUP)
    apps = next(s.name for s in scale_sets if s.tags["aks-managed-poolName"] == "apps")
    pages = vms.list(GROUP, apps, expand="instanceView").by_page()
    assert [len(list(page)) for page in pages] == [4, 4, 2]


def test_a_vm_that_is_stopped_or_gone_refuses(box, vms, new_pool):
    (machine,) = new_pool()
    vm = address(machine)
    box.break_node(machine["node"], kind="stopped")
    assert refusal(vms.begin_restart, *vm) == (409, "OperationNotAllowed")
    box.remove_vms(machine["node"], keep_node=True)
    assert refusal(vms.get, *vm) == (404, "NotFound")
    assert refusal(vms.begin_restart, *vm) == (400, "InvalidParameter")
    box.add_nodes(machine["pool"], [0])
    assert vms.get(*vm).properties.vm_id != machine["vm_id"]
    box.remove_pool(machine["pool"])
    assert refusal(vms.get, *vm) == (404, "ParentResourceNotFound")


def test_what_the_roles_lack_is_refused(box, vms, aks, new_pool):
    (machine,) = new_pool()
    vm, denied = address(machine), (403, "AuthorizationFailed")
    assert refusal(vms.get, "rg-shop", *vm[1:]) == denied
    assert refusal(aks.agent_pools.get, *SHOP, "apps") == denied
    box.revoke("Microsoft.Compute/virtualMachineScaleSets/virtualMachines/restart/action")
    assert refusal(vms.begin_restart, *vm) == denied
    box.set_cluster(lockdown=True)
    try:
        assert refusal(vms.begin_reimage, *vm) == (403, "DenyAssignmentAuthorizationFailed")
        profile = aks.managed_clusters.get(*SHOP).node_resource_group_profile
        assert profile.restriction_level == "ReadOnly"
    finally:
        box.set_cluster(lockdown=False)


@pytest.mark.parametrize(
    ("audience", "status"), [("management.azure.com", 200), ("storage.azure.com", 401)]
)
def test_permissions_are_listed_for_a_token_of_the_right_audience(credential, audience, status):
    token = credential.get_token(f"https://{audience}/.default").token
    response = requests.get(
        f"{os.environ['NODEMEND_ARM_ENDPOINT']}{Cluster().id}"
        "/providers/Microsoft.Authorization/permissions?api-version=2022-04-01",
        headers={"Authorization": f"Bearer {token}"},
        verify=os.environ["NODEMEND_CA_BUNDLE"],
    )
    assert response.status_code == status
    assert ("listClusterUserCredential" in response.text) == (status == 200)


def test_injected_faults(box, vms, new_pool):
    (machine,) = new_pool()
    node, vm = machine["node"], address(machine)
    box.fail_arm("restart", node, status=429, retry_after=7)
    box.fail_arm("restart", node, poll_error="VMExtensionProvisioningError")
    box.fail_arm("restart", node, drop=True, accept=True, hang=60)
    with pytest.raises(HttpResponseError) as throttled:
        vms.begin_restart(*vm)
    assert throttled.value.response.headers["Retry-After"] == "7"
    with pytest.raises(HttpResponseError, match="VMExtensionProvisioningError"):
        vms.begin_restart(*vm).result()
    with pytest.raises(AzureError, match="Connection aborted"):
        vms.begin_restart(*vm)
    assert vms.get(*vm).provisioning_state == "Updating"
    assert refusal(vms.begin_redeploy, *vm) == (409, "Conflict")
    assert [call["status"] for call in box.arm_calls(node)] == [429, 202, None, 409]


def test_reads_of_one_vm_are_throttled(vms, new_pool):
    vm = address(new_pool()[0])
    assert refusal(lambda: [vms.get(*vm) for _ in range(1000)])[0] == 429


@pytest.mark.parametrize(
    ("operation", "size", "a_minute", "shared"),
    [("get_cluster", 60, 60, False), ("scale", 20, 1, False), ("list_machines", 60, 60, True)],
)
def test_aks_has_buckets_of_its_own(operation, size, a_minute, shared):
    now = 0
    throttle = Throttle(lambda: now)

    def allowed(resource):
        for taken in range(1000):
            try:
                throttle.take(operation, resource)
            except ArmError as error:
                return taken, error.status, error.code
        return None

    assert allowed("one") == (size, 429, "Throttled")
    assert allowed("another")[0] == (0 if shared else size)
    now += 1  # a minute of Azure's
    assert allowed("one")[0] == a_minute


def test_at_azures_pace_a_bucket_takes_a_real_minute_to_refill():
    now = 0
    throttle = Throttle(lambda: now, minute=60)
    for _ in range(12):
        throttle.take("power-off", "vm")
    now = 5
    with pytest.raises(ArmError) as caught:
        throttle.take("start", "vm")
    now += int(caught.value.headers["Retry-After"]) + 0.01
    assert 15 <= now < 17
    assert throttle.take("start", "vm")


def test_the_serial_log_is_served_in_ranges(box, vms, new_pool):
    (machine,) = new_pool()
    box.break_node(machine["node"], kind="hung")
    url = vms.retrieve_boot_diagnostics_data(*address(machine)).serial_console_log_blob_uri
    ca = os.environ["NODEMEND_CA_BUNDLE"]
    size = int(requests.head(url, verify=ca).headers["Content-Length"])
    tail = requests.get(url, headers={"Range": f"bytes={size - 2000}-{size - 1}"}, verify=ca)
    assert (tail.status_code, len(tail.content)) == (206, 2000)
    assert "Kernel panic" in tail.text
    assert len(requests.get(url, headers={"Range": "bytes=-10"}, verify=ca).content) == size


def test_only_a_cluster_without_entra_id_hands_out_a_credential(box, aks):
    def user(cluster):
        found = aks.managed_clusters.list_cluster_user_credentials("rg-shop", cluster)
        return yaml.safe_load(found.kubeconfigs[0].value)["users"][0]["user"]

    box.set_cluster("twin", entra=False)
    assert list(user("aks-shop")) == list(user("stuck")) == ["exec"]
    assert user("twin").keys() == {"client-certificate-data", "client-key-data", "token"}
    assert aks.managed_clusters.get("rg-shop", "twin").aad_profile is None


def send(credential, method, path):
    token = credential.get_token("https://management.azure.com/.default").token
    return requests.request(
        method,
        f"{os.environ['NODEMEND_ARM_ENDPOINT']}{path}?api-version=2025-10-01-preview",
        headers={"Authorization": f"Bearer {token}"},
        verify=os.environ["NODEMEND_CA_BUNDLE"],
    )


def acknowledge(credential, machine, event):
    scale_set = machine["id"].rpartition("/virtualMachines/")[0]
    path = f"{scale_set}/providers/Microsoft.Maintenance/scheduledevents/{event}/acknowledge"
    return send(credential, "POST", path).status_code


def granted(credential):
    group = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}"
    return send(credential, "GET", f"{group}/providers/Microsoft.Authorization/permissions").text


def test_a_power_off_and_an_approval_need_a_policy_that_calls_for_them(vms, credential, new_pool):
    (machine,) = new_pool(os_disk="Managed")
    assert refusal(vms.begin_power_off, *address(machine)) == (403, "AuthorizationFailed")
    assert refusal(vms.begin_start, *address(machine)) == (403, "AuthorizationFailed")
    assert acknowledge(credential, machine, "any") == 403
    assert "restart" in (actions := granted(credential))
    assert "powerOff" not in actions
    assert "acknowledge" not in actions


class TestWithTheOptionalRights:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _rights(cls, box):
        policy = {"workloads": {"fence": "power_off"}, "repair": {"approve_own_events": True}}
        box.configure(policy=policy)
        yield
        box.configure(policy={})

    def test_pods_run_until_the_power_is_off_and_the_taints_stay_until_ready(
        self, box, vms, credential, new_pool
    ):
        quick = Pace(power_off=0.2, start=0.2, unknown_after=0, shutdown_taint=0)
        (machine,) = new_pool(os_disk="Managed", pods=1, pace=quick)
        (slow,) = new_pool(os_disk="Managed", pods=1, pace=Pace(power_off=600))
        node, vm = machine["node"], address(machine)
        assert "powerOff" in granted(credential)
        assert refusal(vms.begin_power_off, *address(new_pool()[0]))[0] == 409  # it is ephemeral

        def taints():
            keys = {taint["key"].rpartition("/")[2] for taint in box.kube.taints(node)}
            return keys & {"shutdown", "out-of-service"}

        def power(of):
            return vms.get_instance_view(*address(of)).statuses[1].code

        vms.begin_power_off(*address(slow), skip_shutdown=True, polling=False)
        box.break_node(node, fixed_by="nothing")
        vms.begin_power_off(*vm, skip_shutdown=True).result()
        assert (power(slow), power(machine)) == ("PowerState/stopping", "PowerState/stopped")
        assert box.running_pods(slow["node"])
        assert not box.running_pods(node)
        box.wait_for(lambda: len(taints()) == 2)

        vms.begin_start(*vm).result()
        assert (power(machine), len(taints())) == ("PowerState/running", 2)
        box.heal(node)
        box.wait_for(lambda: not taints())
        assert [call["operation"] for call in box.arm_calls(node)] == ["power-off", "start"]
        box.remove_pool(slow["pool"])

    def test_a_restart_is_held_until_its_event_is_approved(self, box, vms, credential, new_pool):
        (machine,) = new_pool(pace=Pace(boot=0, restart_hold=900))
        node = machine["node"]

        restart = vms.begin_restart(*address(machine))

        box.wait_for(lambda: box.kube.condition(node, "VMEventScheduled")["status"] == "True")
        message = box.kube.condition(node, "VMEventScheduled")["message"]
        assert "is going to be restarted as requested by authorized user." in message
        event = message.rpartition("EventId: ")[2]
        restart.wait(1)  # which is longer than one that is not held takes
        assert acknowledge(credential, new_pool()[0], event) == 404
        assert box.machines()[node]["events"] == ["Reboot Scheduled"]
        assert acknowledge(credential, machine, event) == 200
        restart.result(30)
        assert [each["status"] for each in box.vm_operations(node)] == ["Succeeded"]
        assert acknowledge(credential, machine, event) == 200

    def test_an_approval_releases_every_vm_that_the_event_names(self, box, credential, new_pool):
        machines = new_pool(3, pace=Pace(boot=0))
        first, second, third = (machine["node"] for machine in machines)
        event = box.event(first, "Reboot", 900, also=[second])
        box.event(third, "Reboot", 900)

        assert acknowledge(credential, machines[0], event["id"]) == 200

        def rebooted():
            now = box.machines()
            return [vm["node"] for vm in machines if now[vm["node"]]["boot_id"] != vm["boot_id"]]

        box.wait_for(lambda: rebooted() == [first, second])
        assert [call["operation"] for call in box.arm_calls(second)] == ["approve"]
        box.cancel_event(third)


def test_a_policy_with_replace_can_delete_a_machine_and_scale_back(box, aks, new_pool):
    (machine,) = new_pool()
    pool = (*SHOP, machine["pool"])
    box.configure(policy={"repair": {"ladder": ["restart", "replace"]}})
    try:
        stale = aks.agent_pools.get(*pool)
        aks.agent_pools.begin_delete_machines(*pool, {"machineNames": [machine["node"]]}).result()
        assert box.kube.node(machine["node"]) is None
        assert [call["operation"] for call in box.arm_calls(machine["node"])] == ["replace"]

        def scale(read):
            read.count = 1
            del read["properties"]["nodeImageVersion"]
            unchanged = {"etag": read.e_tag, "match_condition": MatchConditions.IfNotModified}
            return aks.agent_pools.begin_create_or_update(*pool, read, **unchanged).result()

        assert refusal(scale, stale)[0] == 412
        box.revoke(join := "Microsoft.Network/virtualNetworks/subnets/join/action")
        assert refusal(scale, aks.agent_pools.get(*pool)) == (403, "LinkedAuthorizationFailed")
        box.grant(join)
        as_read = aks.agent_pools.get(*pool)
        assert refusal(aks.agent_pools.begin_create_or_update, *pool, as_read)[0] == 400
        assert scale(aks.agent_pools.get(*pool)).count == 1
        (fresh,) = box.nodes(machine["pool"])
        assert fresh != machine["node"]
        assert box.kube.is_ready(fresh)
    finally:
        box.configure(policy={})
