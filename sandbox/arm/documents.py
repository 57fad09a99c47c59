"""Clusters, pools and VMs as ARM describes them."""

import math

from sandbox.cloud.identity import TENANT
from sandbox.cloud.model import AgentPool, Machine, ManagedCluster, now
from sandbox.folder import Json
from sandbox.layout import KUBERNETES, LOCATION, SUBSCRIPTION


def managed_cluster(cluster: ManagedCluster) -> Json:
    owners = {pool.layout.owner for pool in cluster.pools.values()}
    automatic = cluster.layout.automatic
    properties = {
        "provisioningState": cluster.provisioning,
        "powerState": {"code": cluster.power},
        "kubernetesVersion": KUBERNETES,
        "fqdn": cluster.api_url.removeprefix("https://"),
        "nodeResourceGroup": cluster.node_group,
        "enableRBAC": True,
        "nodeProvisioningProfile": {
            "mode": "Auto" if automatic or "karpenter" in owners else "Manual"
        },
    }
    if pools := cluster.agent_pools:
        properties["agentPoolProfiles"] = [
            {"name": name, **_pool_properties(pool)} for name, pool in pools.items()
        ]
    if "microsoft" in owners:
        properties["hostedSystemProfile"] = {"enabled": True}
    if cluster.entra:
        properties["aadProfile"] = {"managed": True, "enableAzureRBAC": False, "tenantID": TENANT}
    if cluster.lockdown:
        properties["nodeResourceGroupProfile"] = {"restrictionLevel": "ReadOnly"}
    return {
        "id": cluster.layout.id.replace("resourceGroups", "resourcegroups"),
        "name": cluster.layout.name,
        "type": "Microsoft.ContainerService/ManagedClusters",
        "location": LOCATION,
        "sku": {"name": "Automatic" if automatic else "Base", "tier": "Standard"},
        "properties": properties,
    }


def agent_pool(pool: AgentPool) -> Json:
    return {
        "id": f"{pool.cluster.layout.id}/agentPools/{pool.layout.name}",
        "name": pool.layout.name,
        "type": "Microsoft.ContainerService/managedClusters/agentPools",
        "properties": _pool_properties(pool),
    }


def machine(vm: Machine) -> Json:
    """A VM as its agent pool lists it."""
    pool = vm.pool
    document: Json = {
        "id": f"{pool.cluster.layout.id}/agentPools/{pool.layout.name}/machines/{vm.name}",
        "name": vm.name,
        "type": "Microsoft.ContainerService/managedClusters/agentPools/machines",
        "properties": {
            "network": {"ipAddresses": [{"family": "IPv4", "ip": vm.address}]},
            "resourceId": vm.id,
        },
    }
    return document | ({"zones": [vm.zone]} if vm.zone else {})


def subnet_id(pool: AgentPool) -> str:
    return (
        f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{pool.cluster.layout.group}"
        f"/providers/Microsoft.Network/virtualNetworks/vnet/subnets/{pool.layout.subnet}"
    )


def _pool_properties(pool: AgentPool) -> Json:
    layout = pool.layout
    properties = {
        "eTag": pool.etag,
        **(_scale_profiles(pool) if layout.plain_vms else _scale_set_size(pool)),
        "maxPods": 250,
        "nodeImageVersion": pool.node_image,
        "osDiskType": layout.os_disk,
        "osType": layout.os,
        "mode": "System" if layout.system else "User",
        "type": "VirtualMachines" if layout.plain_vms else "VirtualMachineScaleSets",
        "orchestratorVersion": KUBERNETES,
        "currentOrchestratorVersion": KUBERNETES,
        "upgradeSettings": {
            "maxSurge": pool.upgrade_settings.max_surge,
            "drainTimeoutInMinutes": math.ceil(pool.upgrade_settings.drain_timeout / 60),
        },
        "provisioningState": pool.provisioning,
        "powerState": {"code": pool.power},
        "availabilityZones": layout.zones,
        "vnetSubnetID": subnet_id(pool),
    }
    if pool.error and pool.provisioning == "Failed":
        message = pool.error_message or f"The operation ended with {pool.error}."
        properties["status"] = {"provisioningError": {"code": pool.error, "message": message}}
    if layout.spot:
        properties |= {"scaleSetPriority": "Spot", "scaleSetEvictionPolicy": "Delete"}
    return properties


def _scale_set_size(pool: AgentPool) -> Json:
    size = {"count": len(pool.machines), "vmSize": pool.layout.vm_sizes[0]}
    limits = {"minCount": 0, "maxCount": 1000} if pool.autoscaling else {}
    return {**size, "enableAutoScaling": pool.autoscaling, **limits}


def _scale_profiles(pool: AgentPool) -> Json:
    """A VirtualMachines pool has no count, vmSize or enableAutoScaling."""
    sizes = pool.layout.vm_sizes
    counts = [{"size": size, "count": len(pool.of_size(size))} for size in sizes]
    ranges = [{"size": size, "minCount": 0, "maxCount": 1000} for size in sizes]
    scale = {"autoscale": ranges} if pool.autoscaling else {"manual": counts}
    return {"virtualMachinesProfile": {"scale": scale}, "virtualMachineNodesStatus": counts}


def scale_set(pool: AgentPool) -> Json:
    return {
        "id": pool.scale_set_id,
        "name": pool.layout.prefix,
        "type": "Microsoft.Compute/virtualMachineScaleSets",
        "location": LOCATION,
        "tags": _tags(pool),
        "sku": {
            "name": pool.layout.vm_sizes[0],
            "tier": "Standard",
            "capacity": len(pool.machines),
        },
        "properties": {
            "provisioningState": "Succeeded",
            "orchestrationMode": "Uniform",
            "scheduledEventsPolicy": {
                "scheduledEventsAdditionalPublishingTargets": {
                    "eventGridAndResourceGraph": {"enable": True}
                }
            },
        },
    }


def virtual_machine(vm: Machine, *, expand: bool) -> Json:
    properties = {
        "vmId": vm.vm_id,
        "provisioningState": vm.provisioning,
        "timeCreated": vm.created.isoformat(),
        "hardwareProfile": {"vmSize": vm.size},
        "osProfile": {"computerName": vm.computer_name, "adminUsername": "azureuser"},
        "storageProfile": {"osDisk": _os_disk(vm)},
        "diagnosticsProfile": {"bootDiagnostics": {"enabled": True}},
    }
    if expand:
        properties["instanceView"] = instance_view(vm)
    document = {
        "id": vm.id,
        "name": vm.vm_name,
        "type": "Microsoft.Compute/virtualMachines",
        "location": LOCATION,
        "tags": _tags(vm.pool),
        "properties": properties,
    }
    if vm.zone:
        document["zones"] = [vm.zone]
    if not vm.pool.layout.plain_vms:
        document["type"] = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines"
        document["instanceId"] = vm.instance
    return document


def _os_disk(vm: Machine) -> Json:
    """An ephemeral disk has `managedDisk` too. Only `diffDiskSettings` tells them apart."""
    disk: Json = {
        "osType": vm.pool.layout.os,
        "createOption": "FromImage",
        "managedDisk": {"storageAccountType": "Standard_LRS"},
    }
    if vm.pool.layout.os_disk == "Ephemeral":
        disk["diffDiskSettings"] = {"option": "Local", "placement": "ResourceDisk"}
    return disk


def instance_view(vm: Machine) -> Json:
    state = vm.provisioning.lower()
    error = f"/{vm.provisioning_error}" if vm.provisioning_error else ""
    provisioning = {
        "code": f"ProvisioningState/{state}{error}",
        "level": "Error" if error else "Info",
        "displayStatus": f"Provisioning {state}",
    }
    if state in ("succeeded", "failed"):  # a state in progress has no time
        provisioning["time"] = vm.provisioned.isoformat()
    shown = vm.changing_power or vm.power
    power = {"code": f"PowerState/{shown}", "level": "Info", "displayStatus": f"VM {shown}"}
    view: Json = {"computerName": vm.computer_name, "statuses": [provisioning, power]}
    if vm.power == "running":
        answers = vm.booted and vm.fault_kind not in ("hung", "host-failure")
        agent = {
            "code": f"ProvisioningState/{'succeeded' if answers else 'Unavailable'}",
            "level": "Info" if answers else "Warning",
            "displayStatus": "Ready" if answers else "Not Ready",
            "message": "Guest Agent is running" if answers else "VM Agent is unresponsive.",
            "time": now().isoformat(),
        }
        view["vmAgent"] = {"vmAgentVersion": "2.14.0.1", "statuses": [agent]}
    return view


def _tags(pool: AgentPool) -> dict[str, str]:
    if pool.layout.owner == "karpenter":
        return {"karpenter.sh_nodepool": pool.layout.name}
    return {
        "aks-managed-poolName": pool.layout.name,
        "aks-managed-orchestrator": f"Kubernetes:{KUBERNETES}",
    }
