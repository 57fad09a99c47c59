"""Reads the pauses, and remembers them for a drain that cannot wait for the table."""

from datetime import timedelta

from shared.model.cluster_rows import PAUSES, Pause, scope_in
from shared.model.errors import Unreadable
from shared.model.kinds import APP
from shared.services import Services

_WHY = "the row of a pause cannot be read"


class UnreadablePause(Pause):
    """Stands in for a pause whose row cannot be read. It is renewed until somebody resumes it."""


def read_pauses(services: Services) -> list[Pause]:
    """Returns the pauses. One that cannot be read pauses the repairs that its key names."""
    pauses = []
    for key, pause in services.begin(APP).rows(PAUSES):
        if isinstance(pause, Unreadable):
            cluster, pool, node = scope_in(key)
            until = services.now().replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)
            pause = UnreadablePause(cluster=cluster, pool=pool, node=node, reason=_WHY, until=until)
        pauses.append(pause)
    services.caches.pauses = pauses
    return pauses
