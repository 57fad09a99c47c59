"""Where an alert goes.

A destination's name is stored with each alert that it has taken. It is KIND:CHANNEL, but for
Teams, where it is the channel alone, and the Event Grid topic.
"""

from typing import get_args

from shared.alerts.cards import SEVERITIES
from shared.model.alert_rows import Alert
from shared.model.ids import ClusterId
from shared.model.reasons import Severity
from shared.policy.schema import Policy, RouteKind
from shared.settings import Settings

#: No channel's name can start so.
TOPIC = "_topic"
ROUTE_KINDS: tuple[RouteKind, ...] = get_args(RouteKind)
_NOUNS = {"teams": "channel", "pagerduty": "PagerDuty channel", "webhook": "webhook"}


def destination(kind: RouteKind, channel: str) -> str:
    return channel if kind == "teams" else f"{kind}:{channel}"


def parts(name: str) -> tuple[RouteKind, str]:
    prefix, _, channel = name.rpartition(":")
    return next((kind for kind in ROUTE_KINDS if kind == prefix), "teams"), channel


def place(name: str) -> str:
    if name == TOPIC:
        return "the Event Grid topic"
    kind, channel = parts(name)
    return f"{_NOUNS[kind]} {channel}"


def is_pager(name: str) -> bool:
    return parts(name)[0] == "pagerduty"


def configured(settings: Settings) -> list[str]:
    """The channels that have a setting."""
    return [destination(kind, name) for kind in ROUTE_KINDS for name in settings.channels(kind)]


def fallback(name: str, settings: Settings) -> str | None:
    """The channel itself, or else a default one: one that is not set up must not swallow alerts."""
    choices = (name, destination(parts(name)[0], "default"), "default")
    known = configured(settings)
    return next((choice for choice in choices if choice in known), None)


def destinations(alert: Alert, policy: Policy, settings: Settings) -> set[str]:
    """Those that have yet to take it."""
    routes = policy.rules(ClusterId.parse(alert.cluster), alert.pool).alerts.routes
    wanted = alert.channels or [
        destination(route.kind, route.channel)
        for route in routes
        if rank(alert.severity) >= rank(route.severity)
    ]
    found = {each for name in wanted if (each := fallback(name, settings))}
    if settings.events_endpoint:
        found.add(TOPIC)
    return found - set(alert.delivered)


def rank(severity: Severity) -> int:
    return SEVERITIES.index(severity)
