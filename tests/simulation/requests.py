"""Judges requests and cancellations, from the app's calls and from rows as plain JSON.

These are excused:

- A healthy node gets the one step that a person asked for, and its cordon.
- A cordon or an eviction after a cancellation, if a service was out, a call failed or a row was
  unreadable from 5 min before it.
- The eviction of a released pod, which ends its surge. The judge of budgets still sees it.
- Failover's evictions from a node of which only a drain was cancelled, or whose hand-over is over.
- A new incident for a cancelled fault or event, if a person has deleted the row that held it.
- A second drain for a cancelled event whose condition gave no EventId, if Event Grid first
  announces it after it has moved. It then passes for another event.
"""

import json
from collections import Counter
from datetime import datetime

from shared.model.kube_objects import MARK
from tests.simulation.invariants import Witness, incident_of
from tests.simulation.violations import ANSWERED, AS_ASKED, CANCELLED, require
from tests.simulation.well import WellVms
from tests.world.clock import span

_WAITING = ("confirmed", "held")
#: The longest that chaos or a slow service keeps an invocation between its read and its write.
_UNDER_WAY = span("5m")


class Requests:
    def __init__(self, world, site, diary, tally, typed_requests):
        self._world, self._site, self._diary, self._tally = world, site, diary, tally
        self._typed_requests = typed_requests
        #: By key, the rows of open incidents and the last of each request.
        self.open, self._requests = {}, {}
        #: By incident: its last row; and for one that a request opened, the typed and the request.
        self._rows, self._asked = {}, {}
        self._acted, self._was_held = Counter(), set()
        #: By incident, when it was cancelled and the attempts that were stored by then.
        self._cancelled = {}
        #: By machine, when its fault was cancelled.
        self._left_alone = {}
        self._local_data, self._by_the_app = set(), set()
        world.wire.hooks.append(self._see)

    def give_local_data(self, machine):
        if not self._rows_of(machine.name):
            self._site.kube.volumes[machine.name] = ["data"]
            self._local_data.add(machine)

    def forget(self, deleted):
        """Takes note of a row that a person has deleted."""
        if deleted.partition != self._site.id.key:
            return
        self.open.pop(deleted.key, None)
        for machine in self._site.machines:
            if deleted.key == f"handover|{machine.id.key}":
                self._left_alone.pop(machine, None)

    def waiting(self):
        return [row for row in self._requests.values() if row["state"] in _WAITING]

    def allows(self, machine, step=None):
        """Whether a person has asked for this step on the well machine, or for its cordon."""
        run = self._world.host.stack[-1].run
        # A turn of a drain that follows a failed write belongs to no run.
        open_drains = [row["id"] for row in self.open.values() if step is None and row.get("until")]
        incidents = [incident_of(run)] if run else open_drains
        return any(
            machine in typed.seen and step in (None, *request["shown"]["steps"][:1])
            for typed, request in filter(None, map(self._asked.get, incidents))
        )

    def check_the_end(self):
        alerted = {alert.id for alert in self._world.alerts("request_dropped")}
        for row in self._requests.values():
            self._tally[f"request: {row['state']}"] += 1
            answered = row["id"] in alerted or "withdrew" in row["message"]
            lost = row["state"] in _WAITING or (row["state"] == "dropped" and not answered)
            require(not lost, ANSWERED, f"no alert names the {row['action']} of {row['node']}")

    def _see(self, effect):
        site, name = self._site, effect.name
        if name == "table.commit" and effect.done and effect.args[0] == site.id.key:
            self._after_commit(effect.args[1])
        elif name in ("compute.start", "aks.delete_machine") and effect.done:
            for call in site.arm.calls:
                if call.request_id in effect.args:
                    self._after_call(call)
        elif name == "kube.patch_node" and effect.done and effect.site is site:
            self._after_patch(site.kube.patches[-1])
        elif name == "kube.evict" and effect.done and effect.site is site:
            for node in {pod.node for pod, _ in effect.args[0] if not pod.released}:
                self._check_quiet(node, "an eviction from")

    def _after_commit(self, changes):
        rows = [(c, c.key.partition("|")[0], json.loads(c.body or "null")) for c in changes]
        for change, kind, row in rows:
            if kind == "request" and row:
                self._requests[change.key] = row
                self._was_held |= {row["id"]} if row["state"] == "held" else set()
            elif kind == "handover" and self._world.host.stack[-1].function != "background":
                self._by_the_app.add(id(change))
            elif kind in ("repair", "drain") and not row:
                self.open.pop(change.key, None)
        for change, kind, row in rows:
            if kind in ("repair", "drain", "closed-repair", "closed-drain") and row:
                if not row["closed"]:
                    self.open[change.key] = row
                if row["id"] not in self._rows:
                    self._opened(kind, row)
                self._rows[row["id"]] = row
                self._note_cancellation(kind, row)

    def _opened(self, kind, row):
        what, now = f"a {kind} of {row['node']}", self._world.now
        if not (asked := row["requested"]):
            self._check_not_reopened(kind, row)
            return
        self._acted[asked["at"]] += 1
        require(self._acted[asked["at"]] == 1, AS_ASKED, f"{what} for a request that had one")
        request = next(each for each in self._requests.values() if each["asked"] == asked)
        asked_at = datetime.fromisoformat(asked["at"])
        typed = max(
            (each for each in self._typed_requests if each.at <= asked_at),
            key=lambda typed: typed.at,
        )
        require(typed.agreed, AS_ASKED, f"{what} without a yes")
        limit = span("1h" if request["id"] in self._was_held else "10m") + _UNDER_WAY
        require(now - typed.shown <= limit, AS_ASKED, f"{what}, asked for {now - typed.shown} ago")
        self._asked[row["id"]] = typed, request

    def _note_cancellation(self, kind, row):
        if not row["cancelled"] or row["id"] in self._cancelled:
            return
        self._tally[f"cancelled: {kind}"] += 1
        intents = {attempt["request_id"] for attempt in row.get("attempts", ())}
        self._cancelled[row["id"]] = self._world.now, intents
        for machine in self._machines(row["node"]):
            if kind == "drain":
                self._diary.note("terminate", machine)  # which excuses its event
                self._diary.note(f"cancel {row['event_type']}", machine)
            elif machine.vm_id == row["vm_id"]:
                self._left_alone[machine] = self._world.now

    def _check_not_reopened(self, kind, row):
        for machine in self._machines(row["node"]):
            if kind == "repair" and (since := self._left_alone.get(machine)):
                node = machine.node
                blipped = node and any(drop >= since.replace(microsecond=0) for drop in node.drops)
                was_well = any((end or self._world.now) > since for _, end in machine.well_times)
                same = machine.vm_id == row["vm_id"] and not (was_well or blipped)
                # Its Node shows a fault only some time after the VM has it.
                unseen = len(machine.kinds) > 1 or machine.kind in ("silent", "flapping")
                asked = any(r["requested"] for r in self._rows_of(machine.name))
                excused = unseen or asked or self._was_resumed(machine)
                require(excused or not same, CANCELLED, f"the fault of {machine} is repaired again")
        events = [e for m in self._machines(row["node"]) for e in m.events]
        alike = [event for event in events if kind == "drain" and event.type == row["event_type"]]
        if len(alike) == 1 and not self._passes_for_another(alike[0]):
            earlier = (r for r in self._rows_of(row["node"]) if r["id"] in self._cancelled)
            again = any(each.get("event_type") == row["event_type"] for each in earlier)
            own_row = f"events|{alike[0].machine.id.key}"
            again = again and not self._diary.has_deleted(self._site, own_row)
            require(not again, CANCELLED, f"the drain of {row['node']} is opened again")

    def _passes_for_another(self, event):
        """Says whether Event Grid first told of it at a new time, and no EventId links the two."""
        sent = [each for _, each in self._world.grid.delivered if each.get("EventId") == event.id]
        return not event.ids and bool(sent) and sent[0]["NotBefore"] != event.first_date

    def _was_resumed(self, machine):
        return any(
            change.key == f"handover|{machine.id.key}" and not change.body
            for change in self._world.table.changes
            if id(change) not in self._by_the_app
        )

    def _is_taken_back(self, machine):
        """Says whether its hand-over has ended. `_check_not_reopened` judges that it was time."""
        key = f"handover|{machine.id.key}"
        bodies = [change.body for change in self._world.table.changes if change.key == key]
        return bool(bodies) and not bodies[-1]

    def _after_call(self, call):
        incident, what = (
            incident_of(self._world.host.stack[-1].run),
            f"a {call.step} of {call.machine}",
        )
        if call.step == "start":  # it only undoes a power-off
            return
        if incident in self._cancelled:
            intended = call.request_id in self._cancelled[incident][1]
            require(intended, CANCELLED, f"{what} after its repair was cancelled")
        if incident in self._asked:
            self._tally["checked: step on request"] += 1
            seen = self._asked[incident][0].seen
            require(call.machine in seen, AS_ASKED, f"{what}, which nobody had seen")
        if call.machine in self._local_data and call.step not in ("restart", "power-off"):
            consent = self._rows[incident]["consent"] or {}
            approved = (consent.get("step"), consent.get("answer")) == (call.step, "approved")
            require(approved, AS_ASKED, f"{what} without an approval for its local data")

    def _after_patch(self, patch):
        node, mark = patch.node, patch.annotations.get(MARK)
        incident = incident_of(self._world.host.stack[-1].run or "")
        holds = bool(mark and incident in json.loads(mark)["holders"])
        if holds and patch.spec.get("unschedulable"):
            self._check_quiet(node.name, "a cordon of")
        if incident not in self._asked:
            return
        typed, row = self._asked[incident][0], self._rows[incident]
        if holds and typed.action == "drain":
            self._tally["checked: drain on request"] += 1
            own = any(node in machine.nodes for machine in typed.seen)
            require(own, AS_ASKED, f"a cordon of {node}, whose VM nobody had seen")
        elif typed.action == "drain" and patch.cordoned_by and "unschedulable" in patch.spec:
            early = self._world.now < datetime.fromisoformat(row["until"])
            gone = not any(machine.exists for machine in typed.seen)
            ended = row["cancelled"] or gone or self._diary.did("uncordon", next(iter(typed.seen)))
            require(ended or not early, AS_ASKED, f"{node} is uncordoned before {row['until']}")

    def _check_quiet(self, node, what):
        """A node whose only incidents were cancelled, for one event at most."""
        rows, now = self._rows_of(node), self._world.now
        if not rows or any(row["id"] not in self._cancelled for row in rows):
            return
        by_failover = self._world.host.stack[-1].function == "scan"
        only_drains = all("event_type" in row for row in rows)
        if by_failover and (only_drains or any(map(self._is_taken_back, self._machines(node)))):
            return
        since = max(self._cancelled[row["id"]][0] for row in rows)
        lately = since - _UNDER_WAY
        hindered = (
            any((each.ended or now) > lately for each in self._world.outages.all)
            or any(ended > lately for _, ended, _ in self._diary.accidents)
            or any(self._diary.has_bad_row(machine, lately) for machine in self._machines(node))
        )
        if now - since > span("2s") and not hindered:
            require(False, CANCELLED, f"{what} {node}, {now - since} after the cancellation")

    def _rows_of(self, node):
        return [row for row in self._rows.values() if row["node"] == node]

    def _machines(self, node):
        return [machine for machine in self._site.machines if machine.name == node]


class AskedWitness(Witness):
    """A healthy node may get the one step that a person asked for, and its cordon."""

    def __init__(self, world, site, policy, requests):
        super().__init__(world, site, policy)
        self._requests = requests

    def _is_protected(self, machine, step, protection):
        asked = protection == "healthy" and self._requests.allows(machine, step)
        return protection and not asked

    def _has_had_cause(self, node):
        own = next(machine for machine in self._site.machines if node in machine.nodes)
        return self._requests.allows(own) or super()._has_had_cause(node)


class AskedWellVms(WellVms):
    def __init__(self, world, site, policy, requests):
        super().__init__(world, site, policy)
        self._requests = requests

    def _check(self, machine, what, step=None):
        if not self._requests.allows(machine, step):
            super()._check(machine, what, step)
