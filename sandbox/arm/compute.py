"""Microsoft.Compute: scale sets, their VMs and plain VMs."""

from functools import partial

from aiohttp import web

from sandbox.arm import documents
from sandbox.arm.access import Access
from sandbox.arm.calls import GROUP, ArmError, Call, Route, page
from sandbox.arm.operations import Operations
from sandbox.cloud.fleet import Fleet
from sandbox.cloud.maintenance import Maintenance
from sandbox.cloud.model import AgentPool, Machine, Operation
from sandbox.cloud.power import Power
from sandbox.cloud.serial_log import SerialLogs
from sandbox.folder import Json
from sandbox.layout import ArmOperation, PowerAction, Step

_COMPUTE = rf"{GROUP}/providers/microsoft\.compute"
_SETS = "Microsoft.Compute/virtualMachineScaleSets"
_IN_A_SET = f"{_SETS}/virtualMachines"
_PLAIN = "Microsoft.Compute/virtualMachines"
_IN_NODE_GROUP = ("aks", "karpenter")


class Compute:
    def __init__(
        self,
        fleet: Fleet,
        maintenance: Maintenance,
        power: Power,
        access: Access,
        operations: Operations,
        serial_logs: SerialLogs,
    ) -> None:
        self._fleet = fleet
        self._maintenance = maintenance
        self._power = power
        self._access = access
        self._operations = operations
        self._serial_logs = serial_logs

    def routes(self) -> list[Route]:
        sets = f"{_COMPUTE}/virtualmachinescalesets"
        return [
            Route("GET", sets, "list_scale_sets", f"{_SETS}/read", self._list_scale_sets),
            *self._vm_routes(f"{sets}/(?P<set>[^/]+)/virtualmachines", _IN_A_SET),
            *self._vm_routes(f"{_COMPUTE}/virtualmachines", _PLAIN),
        ]

    def _vm_routes(self, vms: str, kind: str) -> list[Route]:
        vm = f"(?P<id>{vms}/(?P<vm>[^/]+))"
        route = partial(Route, nodes=self._nodes)
        steps: tuple[tuple[Step, ArmOperation], ...] = (
            ("restart", "restart"),
            ("reimage", "reimage"),
            ("redeploy", "redeploy"),
        )
        switches: tuple[tuple[str, PowerAction], ...] = (
            ("powerOff", "power-off"),
            ("start", "start"),
        )
        return [
            Route("GET", vms, "list_vms", f"{kind}/read", self._list_vms),
            route("GET", vm, "get_vm", f"{kind}/read", self._get),
            route("GET", f"{vm}/instanceview", "get_vm", f"{kind}/instanceView/read", self._view),
            route(
                "POST",
                f"{vm}/retrievebootdiagnosticsdata",
                "boot_diagnostics",
                f"{kind}/retrieveBootDiagnosticsData/action",
                self._boot_diagnostics,
            ),
            *(
                route(
                    "POST", f"{vm}/{step}", name, f"{kind}/{step}/action", partial(self._act, step)
                )
                for step, name in steps
            ),
            *(
                route(
                    "POST",
                    f"{vm}/{verb.lower()}",
                    action,
                    f"{kind}/{verb}/action",
                    partial(self._switch, verb, action),
                )
                for verb, action in switches
            ),
        ]

    def _nodes(self, parts: dict[str, str], _: Json) -> list[str]:
        return [self._fleet.names.get(parts["id"], parts["id"])]

    def _list_scale_sets(self, call: Call) -> web.Response:
        pools = [pool for pool in self._pools(call) if not pool.layout.plain_vms]
        return page(call, pools, documents.scale_set)

    def _list_vms(self, call: Call) -> web.Response:
        expand = self._expands(call)
        if "set" in call.parts:
            pools = [self._scale_set(call)]
        elif expand:
            raise ArmError(400, "BadRequest", "$expand needs a $filter on a scale set's id.")
        else:
            pools = [pool for pool in self._pools(call) if pool.layout.plain_vms]
        machines = [vm for pool in pools for vm in pool.machines.values()]
        return page(call, machines, partial(documents.virtual_machine, expand=expand))

    def _get(self, call: Call) -> web.Response:
        expand = self._expands(call)
        return web.json_response(documents.virtual_machine(self._machine(call), expand=expand))

    def _view(self, call: Call) -> web.Response:
        return web.json_response(documents.instance_view(self._machine(call)))

    def _boot_diagnostics(self, call: Call) -> web.Response:
        return web.json_response(
            {"serialConsoleLogBlobUri": self._serial_logs.link(self._machine(call))}
        )

    def _act(self, step: Step, call: Call) -> web.Response:
        vm = self._machine(call)
        _refuse_unless_free(vm, step, allowed=vm.power == "running")
        layout = vm.pool.layout
        if step == "reimage" and layout.plain_vms and layout.os_disk == "Managed":
            # Only AKS has the custom data, so no body that a caller can send will do.
            message = "A reimage of this OS disk needs the custom data that the VM was made with."
            raise ArmError(400, "BadRequest", message)
        operation = self._maintenance.operate(
            vm, step, hang=call.fault.hang, error=call.fault.poll_error
        )
        return self._accepted(call, vm, operation)

    def _switch(self, verb: str, action: PowerAction, call: Call) -> web.Response:
        vm = self._machine(call)
        if vm.pool.layout.os_disk == "Ephemeral":
            message = f"Operation '{verb}' is not supported for a VM with an ephemeral OS disk."
            raise ArmError(409, "OperationNotAllowed", message)
        _refuse_unless_free(vm, verb, allowed=action == "start" or vm.power != "deallocated")
        fault = call.fault
        operation = self._power.operate(vm, action, hang=fault.hang, error=fault.poll_error)
        return self._accepted(call, vm, operation)

    def _accepted(self, call: Call, vm: Machine, operation: Operation) -> web.Response:
        action = "Microsoft.Compute/locations/operations/read"
        headers = self._operations.headers(call, operation, action, vm.pool.cluster.node_group_id)
        return web.Response(status=202, headers=headers)

    def _expands(self, call: Call) -> bool:
        if call.request.query.get("$expand", "").lower() != "instanceview":
            return False
        kind = _IN_A_SET if "set" in call.parts else _PLAIN
        self._access.check(call.principal, f"{kind}/instanceView/read", call.request.path)
        return True

    def _pools(self, call: Call) -> list[AgentPool]:
        for cluster in self._fleet.clusters.values():
            if cluster.node_group.lower() == call.parts["group"]:
                return [p for p in cluster.pools.values() if p.layout.owner in _IN_NODE_GROUP]
        message = f"Resource group '{call.parts['group']}' could not be found."
        raise ArmError(404, "ResourceGroupNotFound", message)

    def _scale_set(self, call: Call) -> AgentPool:
        for pool in self._pools(call):
            if pool.layout.prefix == call.parts["set"] and not pool.layout.plain_vms:
                return pool
        message = f"The parent resource '{call.parts['set']}' could not be found."
        raise ArmError(404, "ParentResourceNotFound", message)

    def _machine(self, call: Call) -> Machine:
        """Azure has several ways to say that a VM is gone."""
        name = call.parts["vm"]
        vm = self._fleet.machines.get(self._fleet.names.get(call.parts["id"], ""))
        if vm and vm.pool.layout.owner in _IN_NODE_GROUP:
            return vm
        if "set" not in call.parts:
            message = f"The Resource '{_PLAIN}/{name}' was not found."
            raise ArmError(404, "ResourceNotFound", message)
        self._scale_set(call)
        if call.request.method == "GET":
            raise ArmError(404, "NotFound", "The entity was not found in this Azure location.")
        raise ArmError(
            400,
            "InvalidParameter",
            f"The provided instanceId {name} is not an active "
            "Virtual Machine Scale Set VM instanceId.",
        )


def _refuse_unless_free(vm: Machine, verb: str, *, allowed: bool) -> None:
    """Raises ARM's error for a VM that is going, busy, or in a power state that is not allowed."""
    refused = f"Operation '{verb}' is not allowed on VM '{vm.vm_name}' since the VM is"
    if vm.provisioning == "Deleting":
        raise ArmError(409, "OperationNotAllowed", f"{refused} marked for deletion.")
    if not allowed:
        raise ArmError(409, "OperationNotAllowed", f"{refused} {vm.power}.")
    if vm.operation or vm.provisioning in ("Creating", "Updating"):
        raise ArmError(409, "Conflict", "The request conflicts with a concurrent request.")
