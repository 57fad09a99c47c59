"""Every field that the sandbox's ARM sends is one that the SDKs' generated models know."""

import enum
import typing
from datetime import datetime

import pytest
from azure.core.rest import HttpRequest
from azure.mgmt.compute import models as compute
from azure.mgmt.containerservice import models as aks

from sandbox import Cluster
from shared.adapters.permissions import Arm
from shared.model.ids import MachineId
from tests.flows.access import services_of


def fields_of(model):
    """By the name on the wire, each field's type."""
    model()  # the first instance has the SDK work its fields out
    names = vars(aks if model.__module__.startswith(aks.__name__) else compute)
    hints = typing.get_type_hints(model, localns={"_models": type("Models", (), dict(names))})
    return {field._rest_name: hints[name] for name, field in model._attr_to_rest_field.items()}


def strays(value, kind, path=""):
    """The paths at which a document departs from its model."""
    parts = [part for part in typing.get_args(kind) if part is not type(None)]
    if typing.get_origin(kind) is typing.Union:
        # The SDK lets any string pass for an enum. Only its list of VM sizes is out of date.
        enums = [p for p in parts if isinstance(p, enum.EnumType) and not path.endswith("vmSize")]
        return strays(value, (enums or parts)[0], path)
    if isinstance(value, list) and typing.get_origin(kind) is list:
        return [found for item in value for found in strays(item, parts[0], f"{path}[]")]
    if isinstance(value, dict) and typing.get_origin(kind) is dict:
        return [found for item in value.values() for found in strays(item, parts[1], f"{path}.*")]
    if isinstance(value, dict) and hasattr(kind, "as_dict"):
        known = fields_of(kind)
        return [
            found
            for key, item in value.items()
            for found in (
                strays(item, known[key], f"{path}.{key}") if key in known else [f"{path}.{key}"]
            )
        ]
    if isinstance(kind, enum.EnumType):
        return [] if value in [member.value for member in kind] else [path]
    if kind is datetime:
        return [] if datetime.fromisoformat(value).tzinfo else [path]
    return [] if type(value) is (str if kind is bytes else kind) else [path]


def test_the_check_finds_an_invented_field_a_wrong_type_and_an_unknown_value():
    pool = {"properties": {"size": 3, "count": "3", "osDiskType": "Local", "mode": "User"}}
    assert strays(pool, aks.AgentPool) == [
        ".properties.size",
        ".properties.count",
        ".properties.osDiskType",
    ]


@pytest.mark.sandbox
def test_every_document_of_every_kind_of_pool(box, cluster, add_nodes):
    nodes = [
        *add_nodes(spot=True, autoscaling=True),
        *add_nodes(os="Windows", os_disk="Managed"),
        *add_nodes(plain_vms=True, system=True),
        *add_nodes(plain_vms=True, autoscaling=True),
        *add_nodes(owner="karpenter"),
    ]
    add_nodes(owner="microsoft")
    operator, found = services_of(box), box.machines()
    machines = [MachineId.parse(found[node]["id"]) for node in nodes]
    pools = [f"{Cluster().id}/agentPools/{found[node]['pool']}" for node in nodes[:4]]
    box.break_node(nodes[0], kind="hung")
    box.fail_arm("restart", nodes[1], poll_error="VMExtensionProvisioningError")
    box.fail_arm("replace", nodes[2], poll_error="PodDrainFailure")
    operator.compute.start(machines[1], "restart", "one")
    operator.aks.delete_machine(cluster, found[nodes[2]]["pool"], nodes[2], "another")
    box.wait_for(lambda: operator.cluster(cluster).pools[found[nodes[2]]["pool"]].failed)
    box.wait_for(lambda: operator.compute.vm(machines[1]).provisioning == "failed")
    box.set_cluster(lockdown=True)
    arm = Arm(operator.settings, operator.credential)
    group = str(machines[0]).partition("/virtualMachine")[0]
    try:
        sent = [(aks.ManagedCluster, arm.get(Cluster().id, "1"))]
    finally:
        box.set_cluster(lockdown=False)
    for pool in pools:
        sent.append((aks.AgentPool, arm.get(pool, "1")))
        sent += [(aks.Machine, each) for each in arm.each(f"{pool}/machines", "1")]
    for each in arm.each(f"{group}/virtualMachineScaleSets", "1"):
        sent.append((compute.VirtualMachineScaleSet, each))
    for machine in machines:
        model = compute.VirtualMachineScaleSetVM if machine.scale_set else compute.VirtualMachine
        sent.append((model, arm.get(str(machine), "1&$expand=instanceView")))
    for model, action, scope in (
        (aks.CredentialResults, "listClusterUserCredential", Cluster().id),
        (compute.RetrieveBootDiagnosticsDataResult, "retrieveBootDiagnosticsData", machines[0]),
    ):
        url = f"{operator.settings.arm_endpoint}{scope}/{action}?api-version=1"
        answer = arm._client.send_request(HttpRequest("POST", url))
        if answer.status_code == 200:  # boot diagnostics may be off
            sent.append((model, answer.json()))

    assert len(sent) >= 17
    assert [(model.__name__, path) for model, each in sent for path in strays(each, model)] == []
