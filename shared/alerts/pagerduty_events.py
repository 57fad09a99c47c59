"""Which trouble an alert is about, and the alert as an event of PagerDuty's Events API v2. Pure."""

import json
from enum import StrEnum
from typing import NamedTuple

from shared.alerts import cards
from shared.model.alert_rows import Alert
from shared.model.ids import ClusterId, digest
from shared.model.reasons import Finding, Hold, Outcome, Reason
from shared.model.text import listing, plain

#: The reason of `doctor --send-test`'s alert.
TEST = "test"
_MOST_SUMMARY = 1024


class About(StrEnum):
    NODE = "node"
    DRAIN = "drain"
    CORDON = "cordon"
    MASS_FAILURE = "mass-failure"
    HELD_NODES = "held-nodes"
    STOPPED = "stopped"
    SIGHT = "sight"
    GUARDS = "guards"
    ROW = "row"
    #: Something that happened, or whose end nodemend cannot see.
    NEWS = "news"


class Trouble(NamedTuple):
    """Alerts with the same one share a page."""

    about: About
    which: str = ""

    @property
    def key(self) -> str:
        return f"{self.about}-{digest(self.which, 12)}"


_OF_THE_CLUSTER: dict[str, About] = {
    Finding.SCAN_FAILED: About.SIGHT,
    Finding.BLIND_SPELL: About.SIGHT,
    Finding.NODES_HELD: About.HELD_NODES,
    Hold.UNREADABLE: About.GUARDS,
    Hold.CLUSTER_STOPPED: About.STOPPED,
}


def trouble_of(alert: Alert) -> Trouble:
    match alert.reason:
        case Reason.UNCORDON_FAILED:
            return Trouble(About.CORDON, alert.node)
        case Finding.UNREADABLE_ROW:
            return Trouble(About.ROW, alert.text)
        case Finding.INTERNAL_ERROR | Finding.REQUEST_DROPPED | Reason.POD_LEFT_RELEASED:
            return Trouble(About.NEWS, alert.id)
        case _ if alert.kind == "drain":
            return Trouble(About.DRAIN, alert.incident)
        case _ if alert.node:
            return Trouble(About.NODE, alert.node)
        case Hold.BREAKER_OPEN | Hold.NETWORK_FAULT | Finding.MANY_UNHEALTHY:
            return Trouble(About.MASS_FAILURE, alert.pool)
        case reason if reason in _OF_THE_CLUSTER:
            return Trouble(_OF_THE_CLUSTER[reason])
        case _:
            return Trouble(About.NEWS, alert.id)


def is_good_news(alert: Alert) -> bool:
    """It wakes nobody, whatever the route's severity."""
    ended = alert.outcome is not None or alert.reason == Finding.BREAKER_CLEARED
    return ended and alert.severity == "info"


def is_past(alert: Alert) -> bool:
    """It tells of what is over, so it gives an open page no longer life."""
    if alert.reason in (Finding.BLIND_SPELL, Reason.UNCORDON_FAILED):
        return alert.reason == Finding.BLIND_SPELL
    goes_on = alert.outcome in (Outcome.HANDED_OVER, Outcome.OBSERVED) and alert.kind != "drain"
    return alert.incident_phase == "ended" and not goes_on


def dedup_key(alert: Alert) -> str:
    """From a trouble's first alert: the same at each retry, and new when the trouble returns."""
    return f"nodemend/{ClusterId.parse(alert.cluster).key}/{trouble_of(alert).about}/{alert.id}"


def trigger(alert: Alert, key: str, dashboard: str | None) -> bytes:
    cluster, node = ClusterId.parse(alert.cluster), plain(alert.node, 253)
    # The summary is all that a call or a text message gives.
    where = f"{node} in {cluster.name}" if node else cluster.name
    details = {
        "what_happened": plain(alert.text, 4000),
        "likely_cause": plain(alert.clue, 1000),
        "no_ready_pod": [plain(line) for line in alert.downtime[:20]],
        "below_budget": [plain(line) for line in alert.below_budget[:20]],
        "workloads": plain(listing(alert.workloads, 20), 4000),
        "tried": [plain(line) for line in alert.tried[-12:]],
        "what_to_do": plain(alert.advice, 4000),
        "cluster": alert.cluster,
        "pool": plain(alert.pool),
        "incident": plain(alert.incident),
    }
    payload = {
        "summary": plain(f"{plain(alert.title)}: {where}. {alert.text}", _MOST_SUMMARY),
        "source": node or cluster.name,
        "severity": alert.severity,
        "timestamp": alert.time.isoformat(),
        "component": plain(alert.pool),
        "group": cluster.name,
        "class": alert.reason,
        "custom_details": {name: value for name, value in details.items() if value},
    }
    event = {
        "event_action": "trigger",
        "dedup_key": key,
        "client": "nodemend",
        "payload": {name: value for name, value in payload.items() if value},
        "links": [{"href": url, "text": text} for text, url in cards.links(alert, dashboard)],
    }
    return json.dumps(event).encode()


def resolve(key: str) -> bytes:
    return json.dumps({"event_action": "resolve", "dedup_key": key}).encode()
