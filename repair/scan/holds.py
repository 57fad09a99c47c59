"""No silent holds: a node that is due and held gets one alert, and many get one summary. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from repair.scan.assess import Facts
from repair.scan.hold_words import Words, words_for
from repair.workflow.ladder import time_held
from shared.model.alert_rows import Alert, cluster_alert
from shared.model.cluster_rows import WHOLE_CLUSTER, Snapshot
from shared.model.copying import replace
from shared.model.ids import ClusterId, digest
from shared.model.incidents import Repair
from shared.model.node_history import NodeHistory
from shared.model.outages import Downtime, Shortfall
from shared.model.reasons import Finding, Hold, Severity
from shared.model.text import counted, listing
from shared.model.times import moment
from shared.workloads import alert_downtime

#: This many at once are one summary.
MANY = 3
#: In `Snapshot.standing`, the time of the last summary, while any node that one named is unwell.
HELD = "held"
# In `NodeHistory.alerted`, beside the reasons.
_TOLD, _IN_SUMMARY = "held", "held:summary"
#: Also there: all that has been told of the node was less than critical.
_NOT_PAGED = "held:not-paged"
_MOST_NODES, _MOST_WORKLOADS, _MOST_REASONS = 250, 50, 4


@dataclass(frozen=True, slots=True)
class _Held:
    history: NodeHistory
    reason: str
    #: Why, and until when.
    text: str
    #: Whether its repair's own alert has said so.
    said: bool = False

    @property
    def words(self) -> Words:
        return words_for(self.reason)

    @property
    def key(self) -> str:
        condition = self.history.fault and self.history.fault.condition
        return f"{self.reason}:{condition}" if condition else self.reason

    @property
    def hurts(self) -> bool:
        return bool(self.history.outage and self.history.outage.workloads_down)

    @property
    def severity(self) -> Severity:
        if self.hurts:
            return "critical"
        planned = self.history.outage and self.history.outage.planned
        return "info" if planned and self.reason == Hold.VM_STOPPED else self.words.severity

    def has_worsened(self, spoken_for: Collection[str]) -> bool:
        """Says whether, since the node was told of, a workload other than these has gone down."""
        outage = self.history.outage if _NOT_PAGED in self.history.alerted else None
        return bool(outage and any(e.workload not in spoken_for for e in outage.workloads_down))

    @property
    def is_news(self) -> bool:
        told = self.history.alerted
        # Earlier releases stored the bare key, for the holds that have a title of their own.
        again = f"{_TOLD}:{self.key}" in told or self.key in told
        return not (again or (self.words.passes and _TOLD in told))

    def told(self, *more: str, paged: bool = False) -> NodeHistory:
        """Marks the hold as told. `paged` says that a critical alert on its pool speaks for it."""
        marks = (*self.history.alerted, _TOLD, f"{_TOLD}:{self.key}", *more)
        if paged or self.severity == "critical" or self.reason == Hold.HANDED_OVER:
            marks = tuple(each for each in marks if each != _NOT_PAGED)
        elif _TOLD not in self.history.alerted:
            marks += (_NOT_PAGED,)
        return replace(self.history, alerted=tuple(dict.fromkeys(marks)))


@dataclass(frozen=True, slots=True)
class Telling:
    histories: dict[str, NodeHistory]
    snapshot: Snapshot
    #: By node.
    alerts: dict[str, Alert]
    summaries: list[Alert]


def tell(
    histories: Mapping[str, NodeHistory], snapshot: Snapshot, facts: Facts, cluster: ClusterId
) -> Telling:
    after, alerts, summaries = dict(histories), dict[str, Alert](), []
    repairs = {repair.node: repair for repair in facts.repairs.values()}
    groups: dict[tuple[str, str], list[_Held]] = defaultdict(list)
    # A workload that went down with a further node is named by that node's own alert.
    spoken_for = {
        each.workload
        for history in histories.values()
        if history.outage and _NOT_PAGED not in history.alerted
        for each in history.outage.workloads_down
    }
    for name, history in sorted(histories.items()):
        held = _held(history, repairs.get(name), facts)
        if held and ((worse := held.has_worsened(spoken_for)) or held.is_news):
            if not worse and (held.said or _is_covered(held, snapshot, facts)):
                after[name] = held.told(paged=not held.said and held.reason != Hold.UNREADABLE)
            else:
                # A foreign VM must not be lost among nodes that wait for a window.
                groups[_audience(history.pool, facts), held.words.title].append(held)

    last = facts.before.standing.get(HELD) if facts.before else None
    # Those that follow a summary are gathered for the next, unless a workload waits for them.
    gathering = last and facts.now - last < facts.rules().health.repair_after
    for group in groups.values():
        if gathering and not any(held.severity == "critical" for held in group):
            continue
        if len(group) >= MANY:
            summaries.append(_summary(group, cluster, facts.now))
            after |= {held.history.name: held.told(_IN_SUMMARY) for held in group}
        else:
            alerts |= {held.history.name: _alert(held, cluster, facts.now) for held in group}
            after |= {held.history.name: held.told() for held in group}
    if any(_IN_SUMMARY in history.alerted and history.verdict for history in after.values()):
        at = facts.now if summaries else last or facts.now
        snapshot = replace(snapshot, standing={**snapshot.standing, HELD: at})
    return Telling(after, snapshot, alerts, summaries)


def _held(history: NodeHistory, repair: Repair | None, facts: Facts) -> _Held | None:
    verdict, rules = history.verdict, facts.rules(history.pool)
    if verdict and verdict.reason == Finding.REPAIR_RUNNING:
        return _held_running(history, repair, facts) if repair else None
    if not (verdict and verdict.action == "hold"):
        return None
    if verdict.reason == Hold.AWAITING_REPORTS:
        assert history.fault
        if facts.now - history.fault.due <= 2 * rules.health.report_within:
            return None  # it may be well, and about to say so
    text = verdict.message
    if not verdict.look_again or verdict.reason == Hold.UNREADABLE:
        text += f" It is held until {words_for(verdict.reason).until}."
    elif moment(verdict.look_again) not in text:
        text += f" It is held until {moment(verdict.look_again)}."
    if rules.mode == "observe":
        text += " Its mode is observe, so no repair follows."
    return _Held(history, verdict.reason, text, said=verdict.reason == Hold.HANDED_OVER)


def _held_running(history: NodeHistory, repair: Repair, facts: Facts) -> _Held | None:
    rules = facts.rules(repair.pool)
    if not (repair.hold and repair.held_since and repair.hold_message):
        return None
    # Its run checks more often than scans do, and meets holds that last only a moment.
    patience = facts.policy.app.scan_every
    if repair.hold == Hold.AWAITING_REPORTS:
        patience = 2 * rules.health.report_within + rules.repair.recover_within
    if facts.now - repair.held_since < patience:
        return None
    limit = facts.now + rules.guards.max_hold - time_held(repair, facts.now)
    text = (
        f"{repair.cause} Its repair has begun, and is on hold. {repair.hold_message} "
        f"If it is still held at {moment(limit)}, it goes to a person (guards.max_hold)."
    )
    return _Held(history, repair.hold, text, said=repair.hold_alerted)


def _is_covered(held: _Held, snapshot: Snapshot, facts: Facts) -> bool:
    """Whether the alert on a whole pool or cluster speaks for it."""
    troubles: dict[str, tuple[str, ...]] = {
        Hold.BREAKER_OPEN: (f"breaker:{held.history.pool}", f"breaker:{WHOLE_CLUSTER}"),
        Hold.NETWORK_FAULT: ("network",),
        Hold.MAX_IN_FLIGHT: ("many",),
        Hold.MAX_RATE: ("many",),
        Hold.UNREADABLE: ("unreadable",),
    }
    times = [
        snapshot.standing[key] for key in troubles.get(held.reason, ()) if key in snapshot.standing
    ]
    if not (times and (fault := held.history.fault)):
        return False
    # A failure that spreads is still one, but that alert could not name a later node's workloads.
    spreading = fault.since <= min(times) + facts.rules().guards.settle_for
    return fault.since <= min(times) or (spreading and not held.hurts)


def _audience(pool: str, facts: Facts) -> str:
    """A pool with routes of its own gets a summary of its own."""
    return pool if facts.rules(pool).alerts != facts.rules().alerts else ""


def _alert(held: _Held, cluster: ClusterId, now: datetime) -> Alert:
    history, words = held.history, held.words
    alert = cluster_alert(cluster, now, held.severity, held.reason, words.title, held.text)
    return replace(
        with_workloads(replace(alert, advice=words.advice), [history]),
        id=digest(alert.id + history.name),
        node=history.name,
        pool=history.pool,
        machine=history.provider_id.removeprefix("azure://"),
    )


def _summary(group: Sequence[_Held], cluster: ClusterId, now: datetime) -> Alert:
    rank = get_args(Severity).index
    gravest_first = sorted(group, key=lambda held: -rank(held.severity))
    by_reason: dict[str, list[_Held]] = defaultdict(list)
    for held in gravest_first:
        by_reason[held.reason].append(held)
    parts = [f"{len(group)} nodes are due for a repair, and held."]
    for index, (reason, own) in enumerate(by_reason.items()):
        names = [held.history.name for held in own]
        parts.append(f"{len(own)} for {reason}: {listing(names)}.")
        parts += [f"Of {names[0]}: {own[0].text}"] * (index < _MOST_REASONS)
    worst, pools = gravest_first[0], {held.history.pool for held in group}
    alert = cluster_alert(
        cluster, now, worst.severity, Finding.NODES_HELD, "Nodes are held back", " ".join(parts)
    )
    return replace(
        with_workloads(alert, [held.history for held in group]),
        advice="`nodemend status` lists them all.",
        pool=pools.pop() if len(pools) == 1 else "",
        nodes=tuple(held.history.name for held in gravest_first[:_MOST_NODES]),
    )


def with_workloads(alert: Alert, histories: Iterable[NodeHistory]) -> Alert:
    """Adds those of the nodes that are out, and says so if none is down or some are not known."""
    outages = [each.outage for each in histories if each.outage and not each.outage.ended]
    records = [each for outage in outages for each in outage.downtimes or ()]
    text = alert.text
    if unread := sum(not outage.is_fully_counted for outage in outages):
        whose = f"The pods of {counted(unread, 'node')}" if len(outages) > 1 else "Its pods"
        some = any(outage.downtimes for outage in outages if not outage.is_fully_counted)
        text += f" {whose} were not {'all ' * some}read, so other workloads may be down."
    elif outages and not any(each.was_down for each in records):
        text += " No workload has lost its last Ready pod."
    named = sorted({each.workload for each in records})[:_MOST_WORKLOADS]
    return alert_downtime.with_downtime(
        replace(alert, text=text, workloads=tuple(named)), _once(records)
    )


def _once(records: Iterable[Downtime]) -> list[Downtime]:
    """Joins what several nodes have recorded of one workload, so that it is told of once."""
    down: dict[str, Downtime] = {}
    short: dict[str, dict[str, Shortfall]] = defaultdict(dict)
    # The one that still lasts and began first comes last, and so is kept.
    for each in sorted(records, key=lambda e: (e.was_down, e.is_down, -_began(e.since))):
        down[each.workload] = each
        for new in each.shortfalls or ():
            old = short[each.workload].get(new.budget, new)
            short[each.workload][new.budget] = min(old, new, key=lambda s: (bool(s.until), s.since))
    return [replace(down[name], shortfalls=tuple(short[name].values())) for name in sorted(down)]


def _began(since: datetime | None) -> float:
    return since.timestamp() if since else 0


def for_stopped_cluster(
    repairs: Iterable[Repair], cluster: ClusterId, now: datetime
) -> Alert | None:
    """Its nodes are off on purpose, and none is due. But a repair that had begun is held."""
    if not (names := sorted(repair.node for repair in repairs)):
        return None
    words = words_for(Hold.CLUSTER_STOPPED)
    text = (
        f"The cluster is stopped, and all its workloads with it. The repair of {listing(names)} "
        f"is held until {words.until}."
    )
    alert = cluster_alert(cluster, now, words.severity, Hold.CLUSTER_STOPPED, words.title, text)
    return replace(alert, advice=words.advice, nodes=tuple(names[:_MOST_NODES]))
