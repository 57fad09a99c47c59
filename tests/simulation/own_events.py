"""Judges that the app approves only its own event, for one VM, whose node is drained or down.

These are excused:

- A node that was down when that invocation last read it, and a pod that became Ready after that.
- Other VMs in our own event, if Event Grid has not told the app of them. A condition names none.
"""

from tests.simulation.acts import Judge
from tests.simulation.data import could_move
from tests.simulation.violations import OWN_EVENTS, require


class OwnEvents(Judge):
    def __init__(self, world, site, shop, policy, diary, tally):
        self._world, self._shop, self._policy = world, shop, policy
        self._diary, self._tally = diary, tally

    def approval(self, act, event):
        machine, what = event.machine, f"the approval of {event.type} {event.id[-4:]}"
        is_wanted = self._policy["repair"]["approve_own_events"]
        require(is_wanted, OWN_EVENTS, f"{what}, which the policy does not ask for")
        require(event.ours, OWN_EVENTS, f"{what}, which is not ours")
        if len(event.names) > 1:
            require(not self._was_told(event), OWN_EVENTS, f"{what}, which names {event.names}")
            self._tally["excused: only a condition showed the event"] += 1
        if act.looked_down or not (machine.heard and machine.node and machine.node.ready):
            self._tally["checked: approval for a node that is down"] += 1
            return
        self._tally["checked: approval for a drained node"] += 1
        require(act.looked_cordoned, OWN_EVENTS, f"{what}, though {machine} is not cordoned")
        running = self._shop.running_on(machine.name, unheard=False)
        left = [p.label for p in running if p.serves and act.saw_ready(p) and could_move(p)]
        require(not left, OWN_EVENTS, f"{what}, while {machine} still serves {left}")

    def _was_told(self, event):
        began = self._world.host.stack[-1].began
        return any(
            sent.get("EventId") == event.id and at < began
            for at, sent in self._world.grid.delivered
            if not self._diary.was_hindered(self._world, at)
        )
