"""Nodes, VMs and policies for the tables, with everything well unless a test says otherwise."""

from datetime import UTC, datetime, timedelta

import yaml

from shared.model.arm_objects import Cluster, Pool, Vm
from shared.model.ids import ClusterId, MachineId
from shared.model.kube_objects import POOL_LABEL, Condition, Node, Taint
from shared.policy.loader import parse_policy

SUBSCRIPTION = "00000000-1111-2222-3333-444444444444"
GROUP = "MC_rg-shop_aks-shop_westeurope"
CLUSTER_ID = ClusterId.parse(
    f"/subscriptions/{SUBSCRIPTION}/resourceGroups/rg-shop"
    "/providers/Microsoft.ContainerService/managedClusters/aks-shop"
)
CLUSTER = Cluster(subscription=SUBSCRIPTION, node_group=GROUP, pools={"apps": Pool(count=10)})
NOW = datetime(2026, 3, 10, 9, tzinfo=UTC)  # a Tuesday


def ago(minutes):
    return NOW - timedelta(minutes=minutes)


def policy(text="", **document):
    return parse_policy(yaml.safe_load(text) or document)


def rules(text=""):
    return policy(text).rules()


def provider_id(index=0, pool="apps", group=GROUP):
    return (
        f"azure:///subscriptions/{SUBSCRIPTION}/resourceGroups/{group}/providers/Microsoft.Compute"
        f"/virtualMachineScaleSets/aks-{pool}-31415926-vmss/virtualMachines/{index}"
    )


def condition(kind, status, since=None, message="", heartbeat=NOW):
    return Condition(kind, status, "", message, heartbeat, since or ago(600))


def node(index=0, *, ready="True", since=None, heartbeat=NOW, pool="apps", **fields):
    conditions = [condition("Ready", ready, since, heartbeat=heartbeat), *fields.pop("also", ())]
    provider = fields.pop("provider_id", provider_id(index, pool))
    return Node(
        **{
            "name": f"{pool}-{index}",
            "uid": f"uid-{pool}-{index}",
            "boot_id": "boot-1",
            "created": ago(6000),
            "provider_id": provider,
            "machine": MachineId.parse(provider),
            "conditions": {item.type: item for item in conditions},
            **fields,
            "labels": {POOL_LABEL: pool, **fields.get("labels", {})},
            "taints": tuple(
                Taint(taint, "NoSchedule") if isinstance(taint, str) else taint
                for taint in fields.get("taints", ())
            ),
        }
    )


def broken(index=0, minutes=20, **fields):
    return node(index, ready="False", since=ago(minutes), **fields)


def vm(index=0, **fields):
    return Vm(**{"machine": MachineId.parse(provider_id(index)), "vm_id": "vm-1", **fields})
