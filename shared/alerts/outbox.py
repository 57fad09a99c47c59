"""Delivers the stored alerts. No scan, repair or drain waits for this, so none waits for a dead
webhook.

An alert is marked as delivered after its post, so only a crash or a timeout between the two repeats
it. An alert, a cluster or a destination that fails delays no other.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from shared import telemetry
from shared.alerts import card_commands, cards, paging, routing, senders
from shared.alerts.error_alerts import alert_once_a_day, alert_unexpected_error, isolated
from shared.alerts.pacing import Pacing
from shared.alerts.routing import place
from shared.model.alert_rows import OUTBOX, Alert, cluster_alert
from shared.model.copying import replace
from shared.model.errors import Refused, Unavailable
from shared.model.ids import ClusterId
from shared.model.reasons import Finding
from shared.model.times import moment
from shared.services import Services
from shared.table.transaction import Transaction

#: After this many failures in a row, Teams gets an alert that pages are not getting through.
_FAILURES_TO_ALERT = 3
_NEVER_HALVED = (0, "")


class Unsendable(Exception):
    """Is raised for an alert that decodes, but cannot be routed or made into a card."""


@dataclass
class _Progress:
    """Holds how far this instance has got with one alert."""

    #: Destinations that took it or refused it, so that a failed write does not repeat the post.
    done: set[str] = field(default_factory=set)
    #: By destination: how often its batch was halved, and the first key of the half that it is in.
    half: dict[str, tuple[int, str]] = field(default_factory=dict)


#: Holds an instance's progress from one round to the next, by cluster and the alert's key.
type _Memory = dict[ClusterId, dict[str, _Progress]]


@dataclass
class _Unsent:
    """Holds an alert from the outbox, and the destinations that have yet to take it."""

    cluster: ClusterId
    tx: Transaction
    key: str
    alert: Alert
    #: The alert as it is sent, with the cluster in its commands.
    shown: Alert
    to: set[str]
    progress: _Progress


type _Batch = Sequence[_Unsent]


def deliver(services: Services) -> None:
    """Runs one round: sends every alert that is due, then resolves the pages that have ended."""
    memory: _Memory = services.once("outbox progress", dict)
    unsent: list[_Unsent] = []
    for cluster in services.settings.clusters:
        with isolated(services, cluster, "alert"):
            unsent += _read(services, cluster, memory)
    _store_progress(services, unsent)
    unsent = [item for item in unsent if item.to]
    unsent.sort(key=lambda item: (item.alert.time, item.alert.phase != "started"))
    paged = services.settings.clusters if services.settings.pagerduty else ()
    if not (unsent or paged):
        return
    pacing = Pacing(services)
    # Pages go first, because any other destination may take its whole timeout.
    names = {name for item in unsent for name in item.to}
    for destination in sorted(names, key=lambda name: (not routing.is_pager(name), name)):
        own = [item for item in unsent if destination in item.to]
        with isolated(services, own[0].cluster, "alert"):
            _deliver_to(services, pacing, destination, own)
    for cluster in paged:
        with isolated(services, cluster, "alert"):
            paging.resolve_ended(services, pacing, cluster)


def _deliver_to(services: Services, pacing: Pacing, destination: str, unsent: _Batch) -> None:
    """Posts one destination's alerts. New alerts go first, then the halves of refused posts."""
    # A slow destination leaves the rest to the next round, which may have a page to send.
    until = services.now() + services.policy.app.alerts_every
    groups = dict[tuple[int, str], list[Alert]]()
    for item in unsent:
        groups.setdefault(item.progress.half.get(destination, _NEVER_HALVED), []).append(item.shown)
    new, items = groups.pop(_NEVER_HALVED, []), {id(item.shown): item for item in unsent}
    halves = [groups[half] for half in sorted(groups)]
    for group in senders.plan(services, pacing, destination, new, halves):
        if pacing.is_due(destination):
            _send(services, pacing, destination, [items[id(alert)] for alert in group])
        if services.now() >= until:
            return


def _read(services: Services, cluster: ClusterId, memory: _Memory) -> list[_Unsent]:
    """Returns the cluster's alerts with their destinations. One that cannot be sent is left out."""
    tx, known, unsent = services.begin(cluster), memory.get(cluster, {}), []
    alerts = tx.all(OUTBOX)
    progress = memory[cluster] = {key: known.get(key, _Progress()) for key in alerts}
    for key, alert in alerts.items():
        try:
            to = _route(services, cluster, alert) - progress[key].done
            shown = card_commands.with_cluster(alert, services.settings.clusters) if to else alert
        except Exception as cause:
            error = Unsendable(f"Row {OUTBOX.row(key)}: {type(cause).__name__}: {cause}")
            error.__cause__ = cause
            alert_unexpected_error(services, cluster, "alert", error)
        else:
            unsent.append(_Unsent(cluster, tx, key, alert, shown, to, progress[key]))
    return unsent


def _route(services: Services, cluster: ClusterId, alert: Alert) -> set[str]:
    """Returns the alert's remaining destinations, or none if it is too old to send."""
    # The age comes first, so that an alert that cannot be routed is given up too.
    if services.now() - alert.time > services.policy.app.teams.give_up_after:
        telemetry.log("alert_dropped", cluster, warning=True, title=alert.title, node=alert.node)
        return set()
    cards.card(alert, services.settings.dashboard_url)  # fails here alone, not later in a digest
    return routing.destinations(alert, services.policy, services.settings)


def _send(services: Services, pacing: Pacing, destination: str, batch: _Batch) -> None:
    """Posts one batch, and records how the destination answered."""
    cluster = batch[0].cluster
    try:
        senders.send(services, pacing, destination, [item.shown for item in batch])
    except Unavailable as error:
        # Its subclasses, such as Forbidden and Throttled, are no fault of the alert's.
        if type(error) is Refused:
            # This is stored first. Otherwise `doctor --send-test` would see the alert leave the
            # outbox, and take it for delivered.
            pacing.failed(destination, error, back_off=False)
            _skip_refused(services, destination, batch, error)
        else:
            telemetry.log("alert_failed", cluster, warning=True, channel=destination, error=error)
            failures = pacing.failed(destination, error)
            if routing.is_pager(destination) and failures >= _FAILURES_TO_ALERT:
                _alert_pages_failing(services, cluster, destination, error)
    except Exception as error:
        # The message of an error that no adapter has vetted may quote the channel's URL.
        failure = Unavailable(f"Sending to {place(destination)} raised {type(error).__name__}.")
        pacing.failed(destination, failure)
        _split(destination, batch)
        alert_unexpected_error(services, cluster, "alert", failure)
    else:
        _finish(services, destination, batch)
        pacing.succeeded(destination)


def _skip_refused(services: Services, destination: str, batch: _Batch, error: Unavailable) -> None:
    """Halves a refused batch. If it is a single alert, gives that up for the destination."""
    cluster, alert = batch[0].cluster, batch[0].alert
    log = partial(telemetry.log, "alert_failed", cluster, warning=True, channel=destination)
    if len(batch) > 1:
        log(error=error, refused=len(batch))
        _split(destination, batch)
        return
    log(error=error, refused=1, title=alert.title, node=alert.node, incident=alert.incident)
    if alert.reason != Finding.ALERT_REFUSED:
        _alert_refused(services, cluster, destination, alert, error)
    _finish(services, destination, batch)


def _alert_refused(
    services: Services, cluster: ClusterId, destination: str, alert: Alert, error: Unavailable
) -> None:
    """Alerts on a refusal. It quotes no text, which could get it refused too."""
    text = (
        f"An alert from {moment(alert.time)} was refused by {place(destination)}. {error} nodemend "
        "has given up sending it there. For the next day, further refusals there are only logged."
    )
    severity = max("warning", alert.severity, key=routing.rank)
    advice = "Run `nodemend history` to see what you missed. `alert_failed` in the log names it."
    reason, title = Finding.ALERT_REFUSED, "An alert was refused"
    notice = cluster_alert(cluster, services.now(), severity, reason, title, text, advice)
    # The pool picks the same routes.
    alert_once_a_day(services, f"refused/{destination}", replace(notice, pool=alert.pool))


def _alert_pages_failing(
    services: Services, cluster: ClusterId, destination: str, error: Unavailable
) -> None:
    text = f"nodemend cannot send pages to {place(destination)}, and keeps trying. {error}"
    advice = "Run `nodemend doctor --send-test`."
    reason, title = Finding.PAGES_FAILING, "Pages are not getting through"
    notice = cluster_alert(cluster, services.now(), "critical", reason, title, text, advice)
    alert_once_a_day(services, f"failing/{destination}", replace(notice, channels=("default",)))


def _split(destination: str, batch: _Batch) -> None:
    """Marks the two halves of a batch, so that later rounds post them apart."""
    times, _ = batch[0].progress.half.get(destination, _NEVER_HALVED)
    for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
        for item in half:
            item.progress.half[destination] = (times + 1, half[0].key)


def _finish(services: Services, destination: str, batch: _Batch) -> None:
    """Records that the destination is done with these alerts."""
    for item in batch:
        item.to.discard(destination)
        item.progress.done.add(destination)
    _store_progress(services, batch)


def _store_progress(services: Services, unsent: _Batch) -> None:
    """Stores where each alert has been delivered, and deletes those with no destination left."""
    for cluster, tx in {item.cluster: item.tx for item in unsent}.items():
        with isolated(services, cluster, "alert"):
            for item in (item for item in unsent if item.tx is tx):
                before = item.alert.delivered
                delivered = (*before, *sorted(item.progress.done.difference(before)))
                left = replace(item.alert, delivered=delivered) if item.to else None
                tx.put(OUTBOX, item.key, left)
                tx.commit_if_full()
            tx.commit()
