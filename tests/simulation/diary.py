"""What people and chance have done in a seed. The judges find their excuses here."""

from dataclasses import dataclass
from datetime import datetime

from tests.world.clock import START, span


@dataclass(eq=False)
class BadRow:
    partition: str
    key: str
    #: The machines whose repairs it may hold, and whether it may hold their drains too.
    holds: list
    holds_drains: bool
    began: datetime
    ended: datetime | None = None
    #: The JSON of the real row whose place it took, if it took one's.
    original: str | None = None
    #: Whether a person then deleted that real row, and did not restore it.
    deleted: bool = False
    #: When the table first gave it to the app.
    met: datetime | None = None
    #: Whether it is about its whole cluster, and so also holds machines that are added later.
    of_a_cluster: bool = False


class Diary:
    def __init__(self, clock):
        self._clock = clock
        #: Of single calls: from when, until when, and whose API server it was, if anybody's.
        self.accidents = []
        #: These accidents stopped only the timer that watches the nodes, so the sweep still ran.
        self.lost_watches = []
        self.bad_rows = []
        #: The rows of the pauses that a person has ended, which goes for unreadable ones too.
        self.resumed = set()
        #: Each is called with a stored row that a person has just deleted.
        self.on_deletion = []
        self._deeds, self._pauses = [], []
        #: From when and until when the mode was switched to observe.
        self.observed = []

    def note(self, deed, machine):
        self._deeds.append((deed, machine.name, self._clock.now))

    def did(self, deed, machine, since=START):
        return any(each[:2] == (deed, machine.name) and each[2] >= since for each in self._deeds)

    def note_deletion(self, row):
        row.deleted = True
        for listener in self.on_deletion:
            listener(row)

    def has_deleted(self, site, key, since=START):
        rows = (row for row in self.bad_rows if row.deleted and row.ended >= since)
        return any((row.partition, row.key) == (site.id.key, key) for row in rows)

    def note_pause(self, length, scope, *, drains):
        self._pauses.append((self._clock.now, self._clock.now + span(length), scope, drains))

    def is_paused(self, machine, start, end, *, drains=False):
        """At some time between the two. A pause that cannot be read holds what it may cover."""
        own = {"pool": machine.pool.name, "node": machine.name}
        return any(
            began <= end and until >= start and scope.items() <= own.items() and too >= drains
            for began, until, scope, too in self._pauses
        ) or any(row.holds_drains for row in self._rows_about(machine, start))

    def paused_since(self, machine, *, drains):
        """Gives the start of the pause that covers the machine now. A later one replaces it."""
        own = {"pool": machine.pool.name, "node": machine.name}
        latest = {str(pause[2]): pause for pause in self._pauses}
        covering = (
            began
            for began, until, scope, too in latest.values()
            if until > self._clock.now and scope.items() <= own.items() and too >= drains
        )
        return min(covering, default=None)

    def was_hindered(self, world, since):
        """Says whether a service was out, a call failed or a row was unreadable since then."""
        now = self._clock.now
        ends = (
            *(outage.ended or now for outage in world.outages.all),
            *(ended for _, ended, _ in self.accidents),
            *(crashed for crashed, _ in world.host.crashes),
            *(row.ended or now for row in self.bad_rows),
        )
        return any(end >= since for end in ends)

    def was_observing(self, since):
        return any((until or since) >= since for _, until in self.observed)

    def has_bad_row(self, machine, since):
        return any(self._rows_about(machine, since))

    def _rows_about(self, machine, since):
        for row in self.bad_rows:
            everywhere = row.of_a_cluster and row.partition == machine.world.id.key
            if (everywhere or machine.id in row.holds) and (row.ended or since) >= since:
                yield row
