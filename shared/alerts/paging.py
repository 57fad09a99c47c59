"""Keeps one page for each problem: triggers it on the first alert, and resolves it at the end."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from shared import telemetry
from shared.alerts import pagerduty_events, problem_state, routing
from shared.alerts.error_alerts import isolated
from shared.alerts.pacing import Pacing
from shared.alerts.pagerduty_events import ONE_OFF, page_key
from shared.alerts.problem_state import State
from shared.model.alert_rows import OUTBOX, Alert
from shared.model.copying import replace
from shared.model.errors import Refused, Unavailable, Unreadable
from shared.model.ids import ClusterId
from shared.model.open_pages import PAGES, OpenPage
from shared.services import Services
from shared.table.transaction import Transaction

#: These are a channel's limits in one round. PagerDuty takes about 120 events a minute for a key.
MOST_TRIGGERS, _MOST_RESOLVES = 12, 8


def trigger(services: Services, channel: str, alert: Alert) -> None:
    """Opens a page for the alert, unless one at least as severe is open for the same problem."""
    if pagerduty_events.is_good_news(alert):
        return
    cluster, key = ClusterId.parse(alert.cluster), page_key(channel, alert)
    tx = services.begin(cluster)
    page = OpenPage(channel=channel, dedup_key=pagerduty_events.dedup_key(alert), alert=alert)
    try:
        before = tx.get(PAGES, key)
    except Unreadable:  # a page that a person must resolve is better than none
        _post_trigger(services, page)
        return
    if before and _covers(services, tx, before, alert):
        if alert.severity == before.alert.severity and alert.problem.kind not in ONE_OFF:
            tx.write(PAGES, key, replace(before, alert=alert, well_since=None))
        return
    page = replace(page, dedup_key=(before or page).dedup_key)
    tx.write(PAGES, key, page)
    _post_trigger(services, page)
    with isolated(services, cluster, "alert"):
        tx.write(PAGES, key, replace(page, triggered=services.now()))


def resolve_ended(services: Services, pacing: Pacing, cluster: ClusterId) -> None:
    """Resolves the cluster's pages whose problems have ended."""
    tx = services.begin(cluster)
    if not (ended := list(islice(_ended(services, pacing, tx, cluster), _MOST_RESOLVES))):
        return
    # The outbox is read last. A problem's last alert is stored with its end, and is for this page.
    waiting = tx.all(OUTBOX).values()
    for key, page in ended:
        name = routing.destination("pagerduty", page.channel)
        unsent = (alert for alert in waiting if page_key(page.channel, alert) == key)
        if pacing.is_due(name) and not any(
            name in routing.destinations(alert, services.policy, services.settings)
            for alert in unsent
        ):
            _resolve(services, pacing, tx, key, page)


def _covers(services: Services, tx: Transaction, page: OpenPage, alert: Alert) -> bool:
    """Says whether an open page makes a trigger for this alert needless."""
    if not page.triggered or routing.rank(alert.severity) > routing.rank(page.alert.severity):
        return False
    # A page that is about to be resolved must not swallow the alert of a new problem.
    with suppress(Unreadable):
        return (
            alert.problem.kind in ONE_OFF
            or problem_state.state(services, tx, page) is not State.ENDED
        )
    return True


def _ended(
    services: Services, pacing: Pacing, tx: Transaction, cluster: ClusterId
) -> Iterator[tuple[str, OpenPage]]:
    """Yields the pages whose problems have ended, of the channels that can be posted to now."""
    for stored_key, page in tx.all(PAGES).items():
        key = _rekeyed(tx, stored_key, page)
        name = routing.destination("pagerduty", page.channel)
        if page.channel in services.settings.pagerduty and pacing.is_due(name):
            ended = False
            with isolated(services, cluster, "alert", page.alert.node), suppress(Unreadable):
                ended = _has_ended(services, tx, cluster, key, page)
            if ended:
                yield key, page


def _rekeyed(tx: Transaction, key: str, page: OpenPage) -> str:
    """Moves a page to the key that its next alert will look for, and returns the page's key.

    Earlier releases keyed the page of an unreadable row by the text of its alert.
    """
    wanted = page_key(page.channel, page.alert)
    if wanted == key or tx.all(PAGES, wanted):
        return key
    tx.put(PAGES, key, None)
    tx.write(PAGES, wanted, page)
    return wanted


def _has_ended(
    services: Services, tx: Transaction, cluster: ClusterId, key: str, page: OpenPage
) -> bool:
    """Says whether the page's problem has ended, and records since when its node looks well."""
    state, now = problem_state.state(services, tx, page), services.now()
    if state is State.ENDED:
        return True
    since = (page.well_since or now) if state is State.LOOKS_WELL else None
    tx.write(PAGES, key, replace(page, well_since=since))
    ready_for = services.policy.rules(cluster, page.alert.pool).repair.ready_for
    return since is not None and now - since >= ready_for


def _resolve(services: Services, pacing: Pacing, tx: Transaction, key: str, page: OpenPage) -> None:
    name = routing.destination("pagerduty", page.channel)
    log = partial(telemetry.log, cluster=ClusterId.parse(page.alert.cluster), channel=name)
    try:
        services.pagerduty.post(page.channel, pagerduty_events.resolve(page.dedup_key))
    except Unavailable as error:
        log("alert_failed", warning=True, error=error)
        if type(error) is not Refused:  # which no retry would change
            pacing.failed(name, error)
            return
    else:
        log("page_resolved", dedup_key=page.dedup_key, node=page.alert.node)
        pacing.succeeded(name)
    tx.write(PAGES, key, None)


def _post_trigger(services: Services, page: OpenPage) -> None:
    alert = page.alert
    event = pagerduty_events.trigger(alert, page.dedup_key, services.settings.dashboard_url)
    services.pagerduty.post(page.channel, event)
    telemetry.log(
        "page_triggered",
        ClusterId.parse(alert.cluster),
        channel=routing.destination("pagerduty", page.channel),
        dedup_key=page.dedup_key,
        node=alert.node,
    )
