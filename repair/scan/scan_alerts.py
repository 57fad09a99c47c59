"""Which alerts a scan sends: each trouble once, and one summary for a mass failure. Pure."""

from collections import Counter
from datetime import datetime, timedelta

from repair.guards import breaker
from repair.guards.checks import SKIP
from repair.health import monitoring_gaps
from repair.health.node_health import STALE_TAINT, changed_at
from repair.scan import holds
from repair.scan.assess import Assessment, Facts
from shared.model.alert_rows import Alert, cluster_alert
from shared.model.cluster_rows import WHOLE_CLUSTER, MonitoringGap, Snapshot
from shared.model.copying import replace
from shared.model.ids import ClusterId, digest
from shared.model.models import REMEDIATOR_TAINT
from shared.model.node_history import NodeHistory
from shared.model.reasons import Finding, Hold
from shared.model.text import counted, listing
from shared.model.times import moment
from shared.policy.schema import Rules

DOCTOR = "Run `nodemend doctor`."
_ONE_CAUSE = "Look for one cause: a firewall rule, a route, DNS, a bad rollout."
#: A Node outlives its VM by no more than this.
_NODE_GOES_WITHIN = timedelta(minutes=10)

#: Holds that wait long for somebody else. A mark that was left behind looks the same.
_OPEN_ENDED = (
    Hold.EXEMPT_TAINT,
    Hold.UPGRADING,
    Hold.QUARANTINED,
    Hold.OTHER_ACTOR,
    Hold.NODE_DELETING,
    Hold.CLUSTER_BUSY,
)


def for_node(
    history: NodeHistory, cluster: ClusterId, rules: Rules, now: datetime
) -> tuple[NodeHistory, Alert | None]:
    """A reminder of a hold that has gone on for long, or word of a taint that was left."""
    verdict, taint = history.verdict, history.symptoms.get(STALE_TAINT)
    if verdict and verdict.reason in _OPEN_ENDED and _is_overdue(history, rules, now):
        title = "Node has long been left broken"
        found = cluster_alert(cluster, now, "warning", verdict.reason, title, verdict.message)
        found = replace(found, advice="Check that whatever it waits for is still going on.")
    elif taint and now - taint.since >= rules.drain.stale_taint_after:
        text = (
            f"The node is Ready and has no scheduled event, but has had AKS's taint "
            f"{REMEDIATOR_TAINT} since {moment(taint.since)}. It is not ours, so it stays."
        )
        found = replace(
            cluster_alert(cluster, now, "warning", STALE_TAINT, "AKS's taint is still there", text),
            advice=f"If nothing needs it: `kubectl taint node {history.name} {REMEDIATOR_TAINT}-`",
        )
    else:
        return history, None
    condition = history.fault and history.fault.condition
    told = f"{found.reason}:{condition}" if condition else found.reason
    if told in history.alerted:
        return history, None
    about = replace(
        found,
        id=digest(found.id + history.name),
        node=history.name,
        pool=history.pool,
        machine=history.provider_id.removeprefix("azure://"),
    )
    return replace(history, alerted=(*history.alerted, told)), about


def _is_overdue(history: NodeHistory, rules: Rules, now: datetime) -> bool:
    if not (fault := history.fault):
        return False
    # Each drop makes a flapping node due anew, so its time never adds up.
    return fault.kind == "flapping" or now - fault.due >= rules.guards.max_hold


def for_cluster(
    found: Assessment, facts: Facts, cluster: ClusterId
) -> tuple[Snapshot, list[Alert]]:
    snapshot, now = found.snapshot, facts.now
    tripped = [scope for scope, state in snapshot.breakers.items() if state.opened]
    places = Counter(place for shared in snapshot.shared_faults.values() for place in shared)
    unchecked = [
        history.verdict.message
        for history in found.histories.values()
        if history.verdict and history.verdict.reason == Hold.UNREADABLE
    ]
    troubles = [f"breaker:{scope}" for scope in tripped]
    unhealthy = snapshot.breakers[WHOLE_CLUSTER].unhealthy
    # Once told, it stands until half are back, so that a count at the limit is not told again.
    many = facts.rules().guards.many_unhealthy / (2 if "many" in snapshot.standing else 1)
    troubles += ["many"] * (unhealthy >= many)
    troubles += ["network"] * bool(places) + ["unreadable"] * bool(unchecked)
    standing = {key: snapshot.standing.get(key, now) for key in troubles}
    new = standing.keys() - snapshot.standing.keys()
    old_breakers = [at for key, at in snapshot.standing.items() if key.startswith("breaker:")]
    # A failure that spreads from a pool to the next, and to the cluster, is still one failure.
    spreading = any(now - at < facts.rules().guards.settle_for for at in old_breakers)

    alerts: list[Alert] = []
    new_breaker = any(key.startswith("breaker:") for key in new) and not spreading
    if new_breaker or ("network" in new and not spreading):
        alerts.append(_mass_failure(found, tripped, places, cluster, now))
    elif "many" in new and not (tripped or places):
        alerts.append(_many_unhealthy(found, cluster, now))
    if "unreadable" in new:
        text = f"Repairs are on hold for {counted(len(unchecked), 'node')} until all can be read. "
        text += f"One of them: {unchecked[0]}"
        held = cluster_alert(cluster, now, "warning", Hold.UNREADABLE, "Repairs are on hold", text)
        alerts.append(replace(held, advice=DOCTOR))
    alerts = [holds.with_workloads(alert, found.histories.values()) for alert in alerts]
    if old_breakers and not tripped:
        text = "Repairs resume after guards.settle_for, one at a time."
        alerts.append(
            cluster_alert(cluster, now, "info", Finding.BREAKER_CLEARED, "Breaker cleared", text)
        )
    unreported_gap, told = _blind_spell(facts, snapshot, cluster)
    return replace(snapshot, standing=standing, unreported_gap=unreported_gap), alerts + told


def _many_unhealthy(found: Assessment, cluster: ClusterId, now: datetime) -> Alert:
    whole = found.snapshot.breakers[WHOLE_CLUSTER]
    broken = [
        h for h in found.histories.values() if h.fault and h.fault.confirmed and h.fault.repairable
    ]
    pools = [
        f"{count} in {breaker.scope_name(pool)}"
        for pool, count in Counter(h.pool for h in broken).most_common()
    ]
    text = (
        f"{whole.unhealthy} of {whole.nodes} nodes are unhealthy: {listing(pools)}. "
        "That is under the breaker, so repairs go on, within guards.rate and guards.max_in_flight. "
        f"Among them: {listing([history.name for history in broken])}."
    )
    summary = cluster_alert(
        cluster, now, "critical", Finding.MANY_UNHEALTHY, "Many nodes are unhealthy", text
    )
    return replace(summary, advice=_ONE_CAUSE)


def _blind_spell(
    facts: Facts, snapshot: Snapshot, cluster: ClusterId
) -> tuple[MonitoringGap | None, list[Alert]]:
    """A VM can come and go unseen. Gives a spell that is not told of yet, and the alerts."""
    before, now = facts.before, facts.now
    if before is None or before.stopped:
        return None, []
    new = monitoring_gaps.since_last_scan(before, facts.policy, now)
    gap = new or before.unreported_gap
    if gap is None or now - gap.end > _NODE_GOES_WITHIN:
        return None, []
    # A new Node may have taken the place of one that went.
    since = before.at or now
    born = sum(bool(n.registered and n.created and n.created > since) for n in facts.nodes)
    lost = before.nodes + born - snapshot.nodes
    # A VM that was deallocated or redeployed keeps its Node, which only leaves Ready.
    until = gap.end + facts.rules().health.report_within
    changes = (changed_at(node, "Ready") for node in facts.nodes)
    dropped = any(at and gap.start < at <= until for at in changes)
    if (
        lost <= 0
        and not dropped
        and not (
            new
            and (
                new.end - new.start > monitoring_gaps.longest_gap(facts.policy)
                or "blind" in before.standing
            )
        )
    ):
        return gap, []
    text = f"The cluster could not be seen from {moment(gap.start)} to {moment(gap.end)}."
    text += f" {before.error}" if before.error else ""
    text += f" It has lost {counted(lost, 'node')} since." if lost > 0 else ""
    text += " A VM that Azure took in that time may not have been drained."
    told = cluster_alert(
        cluster, now, "warning", Finding.BLIND_SPELL, "The cluster can be seen again", text
    )
    return None, [replace(told, advice="Check the workloads of any node that went meanwhile.")]


def _mass_failure(
    found: Assessment, tripped: list[str], places: Counter[str], cluster: ClusterId, now: datetime
) -> Alert:
    snapshot = found.snapshot
    parts = [breaker.describe(scope, snapshot.breakers[scope]) + "." for scope in tripped[:10]]
    advice = _ONE_CAUSE
    if tripped:
        unhealthy = [
            name
            for name, history in found.histories.items()
            if history.fault
            and history.fault.repairable
            and {history.pool, WHOLE_CLUSTER} & {*tripped}
        ]
        parts.append(f"No repair starts there until fewer are. Unhealthy: {listing(unhealthy)}.")
        advice += " Skipping the known-dead nodes clears the breaker: "
        advice += f"`kubectl label node NODE {SKIP}=true`."
    if places:
        shared = listing([f"{place} ({count} nodes)" for place, count in places.most_common()])
        parts.append(
            f"{len(snapshot.shared_faults)} VMs run but cannot reach the API server: "
            f"{listing(sorted(snapshot.shared_faults))}. They share {shared}. None is reimaged "
            "until the others are back."
        )
    reason, title = (
        (Hold.BREAKER_OPEN, "Breaker open: too many nodes are unhealthy")
        if tripped
        else (Hold.NETWORK_FAULT, "Network fault")
    )
    pools = [scope for scope in tripped if scope != WHOLE_CLUSTER]
    summary = cluster_alert(cluster, now, "critical", reason, title, " ".join(parts))
    return replace(summary, advice=advice, pool=pools[0] if len(pools) == 1 else "")


def for_failure(
    before: Snapshot | None, error: str, cluster: ClusterId, rules: Rules, now: datetime
) -> tuple[Snapshot, list[Alert]]:
    snapshot = before or Snapshot(tried=now, mode=rules.mode)
    snapshot = replace(snapshot, tried=now, error=error, failures=snapshot.failures + 1)
    if snapshot.failures < rules.health.checks or "blind" in snapshot.standing:
        return snapshot, []
    text = f"No node is repaired until it can. {error}"
    failed = cluster_alert(
        cluster, now, "critical", Finding.SCAN_FAILED, "Cannot see the cluster", text
    )
    standing = {**snapshot.standing, "blind": now}
    return replace(snapshot, standing=standing), [replace(failed, advice=DOCTOR)]
