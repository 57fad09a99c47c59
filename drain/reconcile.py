"""Reconciles one key: it reads the present state, decides, acts, saves, and says when to return.

This is the one path of every drain, whoever asked for it. A turn is safe to repeat, and safe to
run on several instances at once: the table's ETags and the Node's resourceVersion settle races.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

from drain import claims, decide, drain_reads, drain_rules, event_matching, schedule
from drain.drain_reads import VmReader
from drain.moves import Close, Decision, DrainObservation, Evict
from drain.optional_limit import OptionalLimit
from drain.queue import Priority, Turn
from drain.store import DrainKey, DrainStore, Receipt, VmRecord
from shared import telemetry
from shared.durable import runs
from shared.durable.runs import Engine
from shared.model.copying import replace
from shared.model.errors import Conflict, Forbidden, Gone, Unavailable
from shared.model.incidents import Drain
from shared.model.models import Node
from shared.model.scheduled_events import VmEvent
from shared.nodes import cleanup, cordon, drain_pass, marks
from shared.nodes.lookup import find_node
from shared.services import Services

_TRIES = 3
#: A pass waits this much longer for its evictions for each other node that shares the API server.
_SECONDS_PER_NODE = 0.2


@dataclass(frozen=True, slots=True)
class NewNotice:
    """This message hands a notice to its key's next turn."""

    receipt: Receipt
    #: The Node, if the sender has just seen it. That saves a read before the cordon.
    node: Node | None = None


@dataclass(frozen=True, slots=True)
class RunCheck:
    """This message says that a drain's run is waiting for the turn's result."""


type Message = NewNotice | RunCheck


@dataclass(frozen=True, slots=True)
class Result:
    """Holds what one turn has decided."""

    #: By the key of each drain's event.
    decisions: dict[str, Decision] = field(default_factory=dict)
    #: Why the table does not have all of it yet. None if it has.
    unsaved: Unavailable | None = None


class Reconcile:
    """Makes one turn for one key. `run` is the whole of it."""

    def __init__(
        self,
        services: Services,
        engine: Engine,
        store: DrainStore,
        vms: VmReader,
        limit: OptionalLimit,
        turn: Turn[DrainKey, Message],
    ) -> None:
        self._services, self._engine, self._vms, self._limit = services, engine, vms, limit
        self._turn, self._key = turn, turn.key
        self._record: VmRecord = store.record(turn.key)
        self._kube = services.kube(turn.key.cluster)
        self._began, self._is_evicting = services.now(), False
        self._by_run = any(isinstance(message, RunCheck) for message in turn.messages)
        self._notices = [each for each in turn.messages if isinstance(each, NewNotice)]
        #: The Node as a notice brought it. It serves the first try only.
        self._sent_node = next((each.node for each in reversed(self._notices) if each.node), None)

    def run(self) -> Result:
        """Brings the key's drains as far as they can get now."""
        record, decisions = self._record, {}
        record.is_followed |= bool(self._notices) or not self._by_run
        for notice in self._notices:
            record.add(notice.receipt)
        try:
            for tries_left in reversed(range(_TRIES)):
                try:
                    decisions = self._once(may_retry=bool(tries_left))
                    break
                except (Conflict, Gone):  # a row or the Node has changed, so both are read again
                    self._sent_node = None
                    if not tries_left:
                        raise
        finally:
            for drain in record.end_turn():
                self._turn.afterwards.append(partial(runs.wake_or_start, self._engine, drain))
            for at, priority in schedule.next_turns(self._services, record, decisions):
                self._turn.come_back(at, priority)
        return Result(decisions, record.why_unsaved)

    def _once(self, *, may_retry: bool) -> dict[str, Decision]:
        self._record.load()
        at_hand = self._open_drains()
        decisions = {}
        for key in self._record.open_drains():
            try:
                decisions[key] = self._advance(key, at_hand.get(key))
            except Unavailable as error:
                if isinstance(error, Conflict | Gone) and may_retry:
                    raise
                decisions[key] = self._failed(key, error)
        self._record.flush(may_write=self._may_write, patiently=True)
        return decisions

    def _open_drains(self) -> dict[str, Node | Unavailable]:
        """Opens a drain for each event that needs one. Returns what was read of each one's Node."""
        at_hand: dict[str, Node | Unavailable] = {}
        cluster, record, now = self._key.cluster, self._record, self._services.now()
        for machine, event in record.events_without_drain():
            node, error = self._sent_node, None
            if claims.may_need_drain(event) and not node:
                try:
                    node = find_node(self._kube, machine)
                except Unavailable as failure:  # the drain opens all the same, and keeps trying
                    error = failure
            rules = self._services.policy.rules(cluster, node.pool if node else None)
            verdict = drain_rules.judge(event, rules, now)
            if claims.may_need_drain(event) and verdict.action != "none":
                drain = claims.new_drain(cluster, machine, event, node, verdict, now)
                record.change(self._adopting_mark(drain, event, node), event)
                # A mark in a Node that was sent may be out of date, and no patch would show that.
                if found := error or (
                    None if node is self._sent_node and node and node.mark else node
                ):
                    at_hand[event.key] = found
            elif error and not isinstance(error, Forbidden):
                record.refuse_notices(event, error)  # its pool may have rules of its own
            elif record.is_news(event):
                why = f"It is over: {event.ending}." if event.ending else verdict.message
                telemetry.log(
                    "event_recorded", cluster, vm=machine.label, type=event.type, message=why
                )
        return at_hand

    def _advance(self, event_key: str, node: Node | Unavailable | None) -> Decision:
        """Reads, decides and acts for one drain."""
        if isinstance(node, Unavailable):
            raise node
        drain, event = self._record.drain(event_key)
        node = node or find_node(self._kube, drain.machine, drain.node)
        drain = self._adopting_mark(drain, event, node)
        if node:
            drain = replace(drain, node=node.name, pool=node.pool)
            node = self._taking_over_mark(drain, event, node)
        seen = self._observation(drain, event, node)
        drain, seen = self._vms.read(drain, seen, self._record, self._began)
        decision = self._decide(drain, seen)
        match decision.move:
            case Evict(node):
                decision = self._evict(decision.drain, replace(seen, node=node))
            case Close(closed, uncordon):
                decision = replace(decision, drain=self._close(closed, uncordon))
        return replace(decision, drain=self._save(decision.drain, decision.event))

    def _decide(self, drain: Drain, seen: DrainObservation) -> Decision:
        """Asks the pure rules for the next move, with the further reads that each answer needs."""
        services, record, before = self._services, self._record, drain
        drain = drain_reads.with_pods_now(services, decide.noting_new_boot(drain, seen), seen)
        drain = decide.noting_stops(drain, seen)
        forecast = drain_reads.would_do(services, drain, seen)
        decision = decide.next_move(drain, replace(seen, would_do=forecast))
        acts, is_stored = isinstance(decision.move, Evict | Close), record.has_row(drain)
        if not record.is_current and not decide.is_safe_unconfirmed(decision, seen, is_stored):
            return decide.put_off(before, seen, "Waiting for Table Storage to answer.")
        if acts and is_stored and not self._by_run and runs.is_halted(self._engine, drain):
            return decide.put_off(before, seen, "Its run is suspended or terminated.")
        if not isinstance(decision.move, Evict):
            return self._with_downtime(decision)
        hold = decide.paused(drain, record.pauses(), seen)
        if not hold and decide.needs_a_place(drain):
            self._turn.begin(Priority.ADMIT)
            hold = self._limit.admit(record.transaction, drain, seen)
        return decide.held_or_admitted(drain, decision.move, hold, seen)

    def _evict(self, drain: Drain, seen: DrainObservation) -> Decision:
        """Makes one pass: it cordons the node, waits for the other nodes' cordons, and evicts."""
        services, event, node = self._services, seen.event, seen.node
        assert node
        self._is_evicting = True
        if self._record.is_forced:
            drain = self._record.change(drain, event)
        else:  # its place under drain.max_optional is stored before its cordon
            drain = self._save(drain, event)
        options = drain_rules.options_of(drain, event, node, seen.rules, services.now())
        if not marks.holds(node, drain.id):
            self._turn.begin(Priority.CORDON)
        node = drain_pass.cordon_for(self._kube, drain, node, options)
        self._record.note_mark(event)
        others = self._turn.begin(Priority.EVICT, options.deadline) - 1

        before = drain
        drain = drain_pass.evict(
            services,
            lambda _, after: self._save(after, event),
            before,
            node,
            options,
            extra_seconds=others * _SECONDS_PER_NODE,
        )
        self._turn.begin(Priority.CHECK)
        if before.evictions is None and not drain.requested:
            _measure(drain, seen)
        decision = decide.after_evicting(before, drain, replace(seen, now=services.now()))
        has_result = decision.drain.outcome != drain.outcome
        return self._with_downtime(decision) if has_result else decision

    def _close(self, drain: Drain, uncordon: Node | None) -> Drain:
        """Gives back the pods that surge released, uncordons the node, and closes the drain."""
        drain = cleanup.settle_pods(self._services, drain)
        if uncordon:
            drain = replace(cleanup.uncordon(self._services, drain, uncordon), uncordoned=True)
        return replace(drain, closed=self._services.now(), hold=None)

    def _failed(self, event_key: str, error: Unavailable) -> Decision:
        """Decides for a drain whose node could not be read or changed."""
        drain, event = self._record.drain(event_key)
        if not (self._record.is_current or self._record.is_forced):
            raise error
        seen = self._observation(drain, event, None)
        telemetry.log(
            "drain_failed", drain.cluster_id, warning=True, incident=drain.id, error=error
        )
        if self._notices or not self._record.is_current:  # one more try comes before any alert
            return decide.put_off(drain, seen, str(error), "failing")
        decision = decide.after_failure(drain, seen, str(error))
        if isinstance(decision.move, Close):
            decision = replace(decision, drain=self._close(decision.move.drain, None))
        return replace(decision, drain=self._save(decision.drain, decision.event))

    def _adopting_mark(self, drain: Drain, event: VmEvent, node: Node | None) -> Drain:
        """Gives a drain that is not stored yet the id that the node's mark has for its event."""
        marked = claims.unknown_mark(node, event, self._record.rows.events)
        if node and marked and not (drain.evictions or self._record.has_row(drain)):
            return claims.adopted(drain, node, marked, self._services.now())
        return drain

    def _taking_over_mark(self, drain: Drain, event: VmEvent, node: Node) -> Node:
        """Moves a cordon that was set without the table to the drain that the table has."""
        record = self._record
        marked = claims.unknown_mark(node, event, record.rows.events)
        if marked and node.unschedulable and record.is_current and record.has_row(drain):
            ours = drain_rules.marked(drain.id, event, marked.boot_id)
            node = cordon.cordon(self._kube, node, drain.id, taint=False, event=ours)
            with suppress(Unavailable):  # then the sweep removes it
                node = cordon.uncordon(self._kube, node, marked.incident)
        return node

    def _observation(self, drain: Drain, event: VmEvent, node: Node | None) -> DrainObservation:
        return DrainObservation(
            event=event,
            known=event_matching.put(self._record.rows.events, event),
            node=node,
            vm_gone=False,
            rules=self._services.policy.rules(drain.cluster_id, drain.pool),
            now=self._services.now(),
        )

    def _with_downtime(self, decision: Decision) -> Decision:
        drain, move = cleanup.count_downtime(self._services, decision.drain), decision.move
        if isinstance(move, Close):
            move = replace(move, drain=replace(move.drain, downtimes=drain.downtimes))
        return replace(decision, drain=drain, move=move)

    def _save(self, drain: Drain, event: VmEvent) -> Drain:
        return self._record.save(drain, event, may_write=self._may_write)

    def _may_write(self) -> bool:
        """Says whether to write now. Only the writes of a pass give way to other nodes."""
        return not self._is_evicting or self._turn.may_write()


def _measure(drain: Drain, seen: DrainObservation) -> None:
    """Records how long the drain took to begin once it was due."""
    assert drain.evictions
    due = max(drain.opened, drain_rules.start_time(seen.event, seen.rules))
    delay = max(drain.evictions.began - due, timedelta())
    labels = {"cluster": drain.cluster_id.name, "type": seen.event.type, "via": drain.via}
    telemetry.NOTICE_TO_CORDON.record(delay.total_seconds(), labels)
