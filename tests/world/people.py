"""What a person does with the command line: it all comes down to rows in the table."""

from repair.guards import approval
from shared.model.cluster_rows import PAUSES, Pause
from shared.model.incidents import REPAIRS
from shared.model.kinds import APP
from shared.model.repair_rows import HANDOVERS
from shared.storage import journal
from shared.table.transaction import Transaction
from tests.world.clock import span


class Operator:
    def __init__(self, clock, table):
        self._clock, self._table = clock, table
        #: Each machine and step that they have approved.
        self.approved = set()

    def pause(self, length="24h", **scope):
        """Takes `cluster`, `pool`, `node` and `drains`."""
        self._clock.note("operator", f"pauses {scope or 'repairs'} for {length}")
        pause = Pause(reason="change freeze", until=self._clock.now + span(length), **scope)
        self._put(APP, PAUSES, pause.key, pause)

    def resume(self):
        self._clock.note("operator", "ends every pause")
        for key in Transaction(self._table, APP).all(PAUSES):
            self._put(APP, PAUSES, key, None)

    def hand_back(self, machine):
        self._clock.note("operator", f"hands {machine} back")
        self._put(machine.world.id.key, HANDOVERS, machine.id.key, None)

    def answer(self, machine, *, approved):
        """False if the machine's repair is not waiting for an answer."""
        tx = Transaction(self._table, machine.world.id.key)
        repair = tx.get(REPAIRS, machine.id.key)
        if not (repair and approval.is_awaited(repair)):
            return False
        answered = approval.answer(repair, approved=approved, by="ada", now=self._clock.now)
        journal.stage(tx, repair, answered)
        tx.commit()
        if approved:
            self.approved.add((machine, repair.approval.step))
        return True

    def _put(self, partition, kind, key, value):
        tx = Transaction(self._table, partition)
        tx.get(kind, key)
        tx.put(kind, key, value)
        tx.commit()
