"""Holds a sender for each kind of destination, which groups alerts and posts a group.

The outbox does the rest for all of them: retries, back-off, and the search for a refused alert.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Protocol

from shared.alerts import cards, paging, routing
from shared.alerts.pacing import Pacing
from shared.model.alert_rows import Alert
from shared.model.cloud_events import cloud_event
from shared.services import Services

_MOST_EVENTS = 100

type Groups = Sequence[Sequence[Alert]]


class Sender(Protocol):
    """A sender posts alerts to one destination."""

    def plan(self, new: Sequence[Alert], halves: Groups) -> Groups:
        """Returns the groups to post in this round.

        `new` has the oldest alert first. `halves` are the halves of groups that were refused.
        """

    def send(self, alerts: Sequence[Alert]) -> None:
        """Posts one group. Raises Unavailable if the destination does not take it."""


def sender(services: Services, pacing: Pacing, destination: str) -> Sender:
    """Returns the sender for a destination."""
    if destination == routing.TOPIC:
        return _Topic(services)
    match routing.parts(destination):
        case "pagerduty", channel:
            return _PagerDuty(services, channel)
        case "webhook", channel:
            return _Webhook(services, channel)
        case _:
            return _Teams(services, destination, pacing)


@dataclass(frozen=True)
class _Teams:
    """Posts cards, or a digest if there are many, within Teams' rate limit."""

    services: Services
    channel: str
    pacing: Pacing

    def plan(self, new: Sequence[Alert], halves: Groups) -> Groups:
        posts = self._posts(new) if new else []
        # The search for a refused card leaves a quarter of the limit to new alerts on any channel.
        spare = self.pacing.room - len(posts) - self.services.policy.app.teams.posts // 4
        return [*posts, *halves[: max(0, spare)]]

    def _posts(self, alerts: Sequence[Alert]) -> Groups:
        """Groups new alerts into posts, or returns none while more alerts are still coming."""
        app, now, room = self.services.policy.app, self.services.now(), self.pacing.room
        still_coming = now - alerts[-1].time < app.alerts_every
        if room < 1 or (still_coming and now - alerts[0].time < app.teams.gather_for):
            return []
        if len(alerts) > min(app.teams.digest_over, room):
            return [alerts]
        return [[alert] for alert in alerts]

    def send(self, alerts: Sequence[Alert]) -> None:
        settings = self.services.settings
        if len(alerts) == 1:
            message = cards.card(alerts[0], settings.dashboard_url)
        else:
            message = cards.digest(alerts, settings.dashboard_url, settings.clusters)
        self.pacing.count_post()
        self.services.teams.post(self.channel, message)


@dataclass(frozen=True)
class _PagerDuty:
    """Triggers pages, one alert at a time."""

    services: Services
    channel: str

    def plan(self, new: Sequence[Alert], halves: Groups) -> Groups:
        """Puts the most severe first, so that a flood of warnings delays no critical alert."""
        ordered = sorted(new, key=lambda alert: -routing.rank(alert.severity))
        return [*([alert] for alert in ordered), *halves][: paging.MOST_TRIGGERS]

    def send(self, alerts: Sequence[Alert]) -> None:
        (alert,) = alerts
        paging.trigger(self.services, self.channel, alert)


@dataclass(frozen=True)
class _Webhook:
    """Posts each alert as one CloudEvent."""

    services: Services
    channel: str

    def plan(self, new: Sequence[Alert], halves: Groups) -> Groups:
        return [*([alert] for alert in new), *halves]

    def send(self, alerts: Sequence[Alert]) -> None:
        (alert,) = alerts
        self.services.webhook.post(self.channel, json.dumps(cloud_event(alert)).encode())


@dataclass(frozen=True)
class _Topic:
    """Publishes alerts to the Event Grid topic in batches."""

    services: Services

    def plan(self, new: Sequence[Alert], halves: Groups) -> Groups:
        return [*batched(new, _MOST_EVENTS, strict=False), *halves]

    def send(self, alerts: Sequence[Alert]) -> None:
        self.services.topic.publish(alerts)
