"""Makes the reads that only some checks of a drain need: its node's pods, and its VM."""

from contextlib import suppress
from datetime import datetime
from threading import Lock

from cachetools import LRUCache

from drain import decide, drain_rules, outcomes
from drain.moves import DrainObservation
from shared.model.copying import replace
from shared.model.errors import Unavailable
from shared.model.ids import MachineId
from shared.model.incidents import Drain
from shared.model.notices import FORCED_EVENTS, REMOVALS
from shared.nodes import drain_pass
from shared.nodes.drain_plan_words import Forecast
from shared.nodes.eviction_rules import to_evict
from shared.services import Services
from shared.threads import within

#: In seconds, how long ARM may take while a forced drain's VM is still to go, and otherwise.
_BRIEFLY, _AT_MOST = 1.0, 3.0


def with_pods_now(services: Services, drain: Drain, seen: DrainObservation) -> Drain:
    """Lists the node's pods again where the drain's result may have changed since the last pass.

    The last evicted pods may have left just before the event ended. And a drained node that has
    lost its cordon, or has pods again, is drained no longer.
    """
    node, progress, pods = seen.node, drain.evictions, services.kube(drain.cluster_id).pods
    if drain_rules.ending(drain, seen) not in (None, "canceled") and outcomes.needs_recount(
        drain, seen
    ):
        return outcomes.recounted(drain, {pod.uid for pod in pods(drain.node)})
    if not (node and progress and decide.is_kept_empty(drain, seen)):
        return drain
    # The server's cache may still hold a pod that has left, so it only says where to check.
    refilled = to_evict(pods(node.name, cached=True), progress) and to_evict(
        pods(node.name), progress
    )
    return replace(drain, outcome=None) if refilled or node.uid != progress.node_uid else drain


def would_do(services: Services, drain: Drain, seen: DrainObservation) -> Forecast:
    """Returns what would be done with each pod, for a drain that is due in observe mode."""
    due = seen.now >= drain_rules.start_time(seen.event, seen.rules) and not seen.event.ending
    if seen.rules.mode == "observe" and seen.node and due and drain.action != "cordon":
        with suppress(Unavailable):
            options = drain_rules.options_of(drain, seen.event, seen.node, seen.rules, seen.now)
            return drain_pass.would_do(services, drain, seen.node, options)
    return Forecast()


class VmReader:
    """Asks ARM whether a drain's VM is gone, as seldom as that can be done safely.

    ARM allows 12 reads of a VM a minute, and a repair of the same node needs its share.
    """

    def __init__(self, services: Services) -> None:
        self._services, self._lock = services, Lock()
        #: When each VM was last read.
        self._read_at = LRUCache[MachineId, datetime](maxsize=5000)
        #: Until when the drains that are not due leave ARM alone, after it has failed one of them.
        self._quiet_until = services.now()

    def read(
        self, drain: Drain, seen: DrainObservation, turn_began: datetime
    ) -> tuple[Drain, DrainObservation]:
        """Returns the drain with its VM's id, and the observation with whether the VM is gone."""
        if drain.action:  # it ends with its Node, whatever becomes of the VM
            return drain, seen
        if drain.until:
            return drain, replace(seen, vm_gone=self._is_another_vm(drain, seen))
        if not (seconds := self._patience(drain, seen, turn_began)):
            return drain, seen
        with self._lock:
            self._read_at[drain.machine] = seen.now
        try:
            vm = within(seconds, "ARM", lambda: self._services.compute.vm(drain.machine))
        except Unavailable:  # a failed read does not mean that the VM is gone
            self._quiet_until = self._services.now() + seen.rules.drain.idle_check_every
            return drain, seen
        if not (vm and drain.vm_id in (None, vm.vm_id)):
            return drain, replace(seen, vm_gone=True)
        stopped = seen.event.type in REMOVALS and vm.stopped
        return replace(drain, vm_id=vm.vm_id), replace(seen, vm_gone=stopped)

    def _patience(self, drain: Drain, seen: DrainObservation, turn_began: datetime) -> float:
        """Returns the seconds that ARM may take, or 0 if it is not to be asked now."""
        event, rules, now = seen.event, seen.rules, seen.now
        with self._lock:
            last = self._read_at.get(drain.machine)
        rested = last is None or now - last >= rules.repair.check_every or not drain.vm_id
        if waits := now < drain_rules.start_time(event, rules):
            # Many drains that wait on ARM would fill the activity slots that urgent ones need.
            wanted = rested and now >= self._quiet_until
        elif not drain.evictions and seen.node and seen.node.ready:
            # The first pass does not wait for ARM, unless the drain has waited for its time: the
            # instance id may have passed to another VM meanwhile.
            wanted = bool(drain.vm_id)
        else:
            wanted = rested and drain_rules.may_be_too_late(event, seen.node, now)
        if not (wanted or (event.type in REMOVALS and event.ending == "completed")):
            return 0
        if event.type not in FORCED_EVENTS or now >= drain_rules.deadline(event):
            return _AT_MOST
        # What the turn has spent already counts, so that a cordon waits one second in all.
        return _BRIEFLY if waits else max(0, _BRIEFLY - (now - turn_began).total_seconds())

    def _is_another_vm(self, drain: Drain, seen: DrainObservation) -> bool:
        """Says whether a requested drain's VM is gone. It can wait, so a failed read is raised."""
        node, progress = seen.node, drain.evictions
        if drain.cancelled or drain_rules.ending(drain, seen):
            return False
        if node and progress and (node.uid, node.boot_id) == (progress.node_uid, progress.boot_id):
            return False
        vm = self._services.compute.vm(drain.machine)
        return vm is None or vm.vm_id != drain.vm_id
