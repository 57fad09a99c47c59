"""The controller is the way in to every drain: it puts a key on the queue, which reconciles it.

Event Grid and the node watch hand it notices, and a drain's run asks it for a check. Each instance
of the app has one.
"""

from concurrent.futures import wait

from drain import claims, drain_rules
from drain.drain_reads import VmReader
from drain.moves import Decision
from drain.optional_limit import OptionalLimit
from drain.queue import Priority, Turn, WorkQueue
from drain.rebase import Received
from drain.reconcile import Message, NewNotice, Reconcile, Result, RunCheck
from drain.store import DrainKey, DrainStore, Receipt
from shared import telemetry
from shared.alerts.error_alerts import alert_unexpected_error, alert_unreadable_rows
from shared.durable.runs import Engine
from shared.model.errors import Conflict, TimedOut, Unavailable
from shared.model.ids import ClusterId
from shared.model.models import MarkedEvent, Node
from shared.model.notices import Notice
from shared.services import Services

#: In seconds, how long the instance that marked a node gets to go on alone.
_MARKER_FIRST = 1.0
#: In seconds, how long a run waits for its check. One pass may take a minute.
_LONGEST_CHECK = 180.0


class DrainController:
    """Holds one instance's queue and store."""

    def __init__(self, services: Services, engine: Engine) -> None:
        self.services, self.engine = services, engine
        self.store = DrainStore(services)
        self._vms, self._limit = VmReader(services), OptionalLimit(services)
        self._queue = WorkQueue[DrainKey, Message, Result](services, self._reconcile)

    def receive(self, cluster: ClusterId, notice: Notice, node: Node | None = None) -> Receipt:
        """Queues a notice, and returns at once. `node` is its Node, if the caller has it."""
        rules = self.services.policy.rules(cluster, node.pool if node else None)
        urgent = drain_rules.is_urgent(notice, rules, self.services.now())
        return self._queue_notice(
            cluster, notice, node, Priority.CORDON if urgent else Priority.CHECK
        )

    def receive_mark(self, cluster: ClusterId, node: Node, marked: MarkedEvent) -> None:
        """Takes up the drain that a node's mark names, in case the instance that set it is lost."""
        notice = claims.notice_of(node, marked)
        self._queue_notice(cluster, notice, node, Priority.WRITE, marked.incident, _MARKER_FIRST)

    def follow_open_drains(self, cluster: ClusterId) -> None:
        """Takes up the cluster's stored forced drains, so that they go on if the table fails."""
        self.store.read_pauses()
        queued = self._queue.results()
        for drain in self.store.open_drains(cluster):
            key = DrainKey(cluster, drain.machine.key, drain.event_type)
            if drain.event_type in drain_rules.FORCED_EVENTS and key not in queued:
                self._queue.add(key, Priority.WRITE)

    def notice_new_nodes(self, cluster: ClusterId, nodes: list[Node]) -> None:
        """Queues each drain whose Node has registered again, and so has lost its cordon."""
        uids = {node.name: node.uid for node in nodes if not node.mark}
        for key, result in self._queue.results().items() if uids else ():
            drains = [each.drain for each in result.decisions.values()] if result else []
            if key.cluster == cluster and any(
                drain.evictions and uids.get(drain.node) not in (None, drain.evictions.node_uid)
                for drain in drains
            ):
                self._queue.add(key, Priority.CORDON)

    def check(self, key: DrainKey, event_key: str) -> Decision | None:
        """Reconciles a drain for its run, and waits. Returns None if the drain is not open."""
        turn = self._queue.add(key, Priority.CHECK, RunCheck())
        wait([turn], timeout=_LONGEST_CHECK)
        if not turn.done():
            raise TimedOut("The drain's check did not end in time.")
        result = turn.result()
        decision = result.decisions.get(event_key)
        if decision and not decision.drain.closed:
            return decision
        if result.unsaved:
            raise result.unsaved
        return None

    def _queue_notice(
        self,
        cluster: ClusterId,
        notice: Notice,
        node: Node | None,
        priority: Priority,
        marked_by: str | None = None,
        delay: float = 0,
    ) -> Receipt:
        assert notice.machine
        rules = self.services.policy.rules(cluster, node.pool if node else None)
        received = Received(notice, self.services.now(), rules.drain.own_event_within, marked_by)
        key, receipt = DrainKey(cluster, notice.machine.key, notice.type), Receipt(received)
        self._queue.add(key, priority, NewNotice(receipt, node), delay=delay)
        return receipt

    def _reconcile(self, turn: Turn[DrainKey, Message]) -> Result:
        """Makes one turn. An error is reported here, since nobody may be waiting for the result."""
        services, cluster = self.services, turn.key.cluster
        turn.afterwards.append(lambda: alert_unreadable_rows(services))
        try:
            return Reconcile(services, self.engine, self.store, self._vms, self._limit, turn).run()
        except Unavailable as error:
            if not isinstance(error, Conflict):
                telemetry.log("drain_failed", cluster, warning=True, error=error)
            return Result(unsaved=error)
        except Exception as error:
            nodes = (m.node.name for m in turn.messages if isinstance(m, NewNotice) and m.node)
            drains = self.store.record(turn.key).rows.drains.values()
            node = next(nodes, None) or next((drain.node for drain in drains), "")
            alert_unexpected_error(services, cluster, "drain", error, node)
            raise


def controller(services: Services, engine: Engine) -> DrainController:
    """Returns the instance's controller. It goes on with the newest Durable client."""
    drains = services.once(DrainController, lambda: DrainController(services, engine))
    drains.engine = engine
    return drains
