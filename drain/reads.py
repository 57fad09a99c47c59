"""The reads of a drain: its event, its node, its VM, and what may hold it."""

from contextlib import suppress

from drain import decide, rules
from drain.intake import merge
from drain.moves import Observation
from shared.model.copying import replace
from shared.model.errors import Unavailable
from shared.model.incidents import Drain
from shared.model.models import Node
from shared.model.notices import REMOVALS
from shared.model.scheduled_events import VM_EVENTS, VmEvents
from shared.nodes import drain_pass
from shared.nodes.drain_plan_words import Forecast
from shared.nodes.eviction_rules import to_evict
from shared.nodes.lookup import find_node
from shared.services import Services
from shared.table.transaction import Transaction
from shared.threads import within


def known(services: Services, tx: Transaction, drain: Drain, node: Node | None) -> Observation:
    """From the table alone, and a Node that the caller has at hand."""
    events = tx.get(VM_EVENTS, drain.machine.key) or VmEvents()
    event = merge.find(events, drain.event)
    assert event, "a drain is stored with its event, and an open drain's event is never dropped"
    policy = services.policy.rules(drain.cluster_id, drain.pool)
    return Observation(
        event=event, known=events, node=node, vm_gone=False, rules=policy, now=services.now()
    )


def observe(services: Services, tx: Transaction, drain: Drain) -> tuple[Drain, Observation]:
    node = find_node(services.kube(drain.cluster_id), drain.machine, drain.node)
    drain, vm_gone = _read_vm(services, drain, known(services, tx, drain, node))
    if node:
        drain = replace(drain, node=node.name, pool=node.pool)
    return drain, replace(known(services, tx, drain, node), vm_gone=vm_gone)


def still_empty(services: Services, drain: Drain, seen: Observation) -> Drain:
    """A drained node that has lost its cordon, or has pods again, is drained no longer."""
    node, progress = seen.node, drain.evictions
    if not (node and progress and decide.is_kept_empty(drain, seen)):
        return drain
    pods = services.kube(drain.cluster_id).pods
    # The server's cache may still hold a pod that has left, so it only says where to check.
    refilled = to_evict(pods(node.name, cached=True), progress) and to_evict(
        pods(node.name), progress
    )
    return replace(drain, outcome=None) if refilled or node.uid != progress.node_uid else drain


def would_do(services: Services, drain: Drain, seen: Observation) -> Forecast:
    due = seen.now >= rules.start_time(seen.event, seen.rules) and not seen.event.ending
    if seen.rules.mode == "observe" and seen.node and due:
        with suppress(Unavailable):
            options = rules.options_of(drain, seen.event, seen.node, seen.rules, seen.now)
            return drain_pass.would_do(services, drain, seen.node, options)
    return Forecast()


def _is_another_vm(services: Services, drain: Drain, seen: Observation) -> bool:
    """For a requested drain, which has the time to be sure: a failed read is raised."""
    node, progress = seen.node, drain.evictions
    if drain.cancelled or rules.ending(drain, seen.event, node, vm_gone=False, now=seen.now):
        return False
    if node and progress and (node.uid, node.boot_id) == (progress.node_uid, progress.boot_id):
        return False
    vm = services.compute.vm(drain.machine)
    return vm is None or vm.vm_id != drain.vm_id


def _read_vm(services: Services, drain: Drain, seen: Observation) -> tuple[Drain, bool]:
    """Whether the VM is gone. While the node is up and there is time, ARM is left alone."""
    if drain.until:
        return drain, _is_another_vm(services, drain, seen)
    event, policy, now = seen.event, seen.rules, seen.now
    # While a drain waits for its time, the instance id may pass to another VM.
    waited = not drain.evictions and (drain.vm_id or now < rules.start_time(event, policy))
    removed = event.type in REMOVALS and event.ending == "completed"
    # ARM allows 12 reads of a VM a minute, and a repair of the same node needs its share.
    reads = services.caches.vm_reads
    last = reads.get(drain.machine)
    rested = last is None or now - last >= policy.repair.check_every or not drain.vm_id
    if not (waited or removed or (rested and rules.may_be_too_late(event, seen.node, now))):
        return drain, False
    idle = now < rules.start_time(event, policy)
    quiet = services.caches.arm_quiet_until
    if idle and now < quiet.get(drain.cluster_id, now):
        return drain, False  # or many idle drains would fill the slots that urgent ones need
    reads[drain.machine] = now
    pressed = not (idle or drain.outcome) and now < rules.deadline(event)
    try:
        vm = within(1 if pressed else 3, "ARM", lambda: services.compute.vm(drain.machine))
    except Unavailable:  # a failed read is no end
        quiet[drain.cluster_id] = services.now() + policy.drain.idle_check_every
        return drain, False
    if vm and drain.vm_id in (None, vm.vm_id):
        drain = replace(drain, vm_id=vm.vm_id)
        if not (event.type in REMOVALS and vm.stopped):
            return drain, False
    reads.pop(drain.machine, None)  # the activity that closes the drain asks again
    return drain, True
