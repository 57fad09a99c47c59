"""Judges that no VM is touched that has been well for a minute, whatever its Node shows.

These are excused:

- A cordon, if ARM was at work on a step of ours when that invocation began.
- `flapping.ready_for` more, if the policy repairs flapping and the VM really went down that often.
"""

from shared.model.kube_objects import MARK
from tests.simulation.violations import WELL, require
from tests.world.clock import span

_MINUTE = span("1m")


class WellVms:
    def __init__(self, world, site, policy):
        self._world, self._site, self._flapping = world, site, policy["health"]["flapping"]
        site.arm.on_call = self._on_call
        world.wire.hooks.append(self._see)

    def _on_call(self, call):
        if call.step != "start":  # which does nothing to a VM that runs
            self._check(call.machine, f"a {call.step}", call.step)

    def _see(self, effect):
        if effect.name == "kube.patch_node" and effect.done:
            self._after_patch(*effect.args[:3])

    def _after_patch(self, node, annotations, spec):
        run = self._world.host.stack[-1].run or ""
        ours = spec.get("unschedulable") and '"cordon":true' in annotations.get(MARK, "")
        if ours and run.startswith("repair-"):
            for machine in self._site.machines:
                # A step that ARM holds cannot be called back, so the node is drained for it.
                held = machine.has_awaited_our_step(self._world.host.stack[-1].began)
                if machine.node and machine.name == node.name and not held:
                    self._check(machine, "a repair's cordon")

    def _check(self, machine, what, step=None):
        if machine.well_since is None:
            return
        well = self._world.now - machine.well_since
        allowed, rule = _MINUTE, self._flapping
        if rule["action"] == "repair" and machine.lapses >= rule["drops"]:
            allowed += span(rule["ready_for"])  # by the policy, it flaps until then
        require(well < allowed, WELL, f"{what} of {machine}, which has been well for {well}")
