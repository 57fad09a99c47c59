"""Names the VMs that are powered off as the app loses the right to start them.

The right goes all the same, since whoever takes it away may have good reason to.
"""

from collections.abc import Iterator

from infra.hooks import arm
from infra.hooks.programs import HookError

_VERSION = "2024-11-01"
#: A deallocated VM is not among these: nodemend never deallocates one, and AKS does.
_OFF = {"powerstate/stopping", "powerstate/stopped"}


def warnings(group_id: str) -> list[str]:
    """Returns a line for each VM of a node resource group that is off, with how to start it."""
    lost = f"nodemend may no longer start VMs in {group_id.rpartition('/')[2]}"
    try:
        return [
            f"{lost}, and {vm['name']} is powered off. Unless that is meant, run"
            f' `az resource invoke-action --action start --ids "{vm["id"]}"`.'
            for vm in _vms(group_id)
            if _is_off(vm)
        ]
    except HookError as error:
        return [f"{lost}. Check that none is powered off, since they could not be read: {error}"]


def _vms(group_id: str) -> Iterator[arm.Resource]:
    """Yields the group's VMs of both kinds, each with its instance view."""
    compute = "providers/Microsoft.Compute"
    for scale_set in arm.each(f"{group_id}/{compute}/virtualMachineScaleSets", _VERSION):
        yield from arm.each(f"{scale_set['id']}/virtualMachines", _VERSION, "&$expand=instanceView")
    # Only the list of a whole subscription gives the states of plain VMs.
    everywhere = f"/subscriptions/{arm.subscription_of(group_id)}/{compute}/virtualMachines"
    for vm in arm.each(everywhere, _VERSION, "&statusOnly=true"):
        if vm["id"].lower().startswith(f"{group_id.lower()}/"):
            yield vm


def _is_off(vm: arm.Resource) -> bool:
    view = (vm.get("properties") or {}).get("instanceView") or {}
    return any(status.get("code", "").lower() in _OFF for status in view.get("statuses") or ())
