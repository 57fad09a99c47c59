"""Keeps to Teams' rate limit, and backs off from each destination that fails.

The state is in the `delivery` row, and in the instance's memory while that row cannot be used.
"""

from dataclasses import dataclass, field
from datetime import timedelta

from shared.alerts.error_alerts import isolated
from shared.model.alert_rows import DELIVERY, Delivery, DeliveryFailure
from shared.model.copying import replace
from shared.model.errors import Throttled, Unavailable
from shared.model.kinds import APP
from shared.services import Services

_LONGEST_BACKOFF = 5  # doublings


@dataclass
class _Remembered:
    """Holds an instance's copy of the `delivery` row."""

    state: Delivery = field(default_factory=Delivery)
    #: Whether the row lacks something that is known here.
    unsaved: bool = False


class Pacing:
    """Says when each destination may be posted to, during one round of deliveries."""

    def __init__(self, services: Services) -> None:
        self._services, self._limits = services, services.policy.app.teams
        self._memory = services.once("pacing", _Remembered)
        self._tx, self._readable = services.begin(APP), False
        with isolated(services, services.settings.clusters[0], "alert"):
            stored = self._tx.get(DELIVERY)
            self._readable = True
            if not self._memory.unsaved:
                self._memory.state = _comparable(stored or Delivery())

    @property
    def room(self) -> int:
        """Returns how many posts may go to Teams now."""
        return self._limits.posts - len(self._recent().posts)

    def is_due(self, destination: str) -> bool:
        """Says whether the destination's back-off, if it has one, is over."""
        failure = self._memory.state.failing.get(destination)
        return failure is None or self._services.now() >= failure.retry_at

    def count_post(self) -> None:
        """Counts a post to Teams against the rate limit."""
        state = self._recent()
        self._memory.state = replace(state, posts=(*state.posts, self._services.now()))

    def succeeded(self, destination: str) -> None:
        """Ends the destination's back-off."""
        self._save(destination, None)

    def failed(self, destination: str, error: Unavailable, *, back_off: bool = True) -> int:
        """Records a failure and backs off. Returns the number of failures in a row."""
        before = self._memory.state.failing.get(destination)
        failures = before.failures if before else 0
        wait: timedelta = self._limits.retry_after * 2 ** min(failures, _LONGEST_BACKOFF)
        if isinstance(error, Throttled) and error.retry_after:
            wait = max(wait, error.retry_after)
        retry_at = self._services.now() + (wait if back_off else timedelta())
        failure = DeliveryFailure(error=str(error), failures=failures + 1, retry_at=retry_at)
        self._save(destination, failure)
        return failure.failures

    def _recent(self) -> Delivery:
        """Returns the state without the posts that no longer count against the limit."""
        state, now = self._memory.state, self._services.now()
        return replace(state, posts=tuple(at for at in state.posts if now - at < self._limits.per))

    def _save(self, destination: str, failure: DeliveryFailure | None) -> None:
        memory, state = self._memory, self._recent()
        others = {name: each for name, each in state.failing.items() if name != destination}
        memory.state = replace(state, failing=others | ({destination: failure} if failure else {}))
        memory.unsaved = True
        if self._readable:
            with isolated(self._services, self._services.settings.clusters[0], "alert"):
                self._tx.put(DELIVERY, "", memory.state)
                self._tx.commit()
                memory.unsaved = False


def _comparable(state: Delivery) -> Delivery:
    """Drops times that were edited to have no zone. They decode, but would stop every card."""
    return Delivery(
        posts=tuple(at for at in state.posts if at.tzinfo),
        failing={name: each for name, each in state.failing.items() if each.retry_at.tzinfo},
    )
