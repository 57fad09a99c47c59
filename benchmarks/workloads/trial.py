"""Puts one shape through one event. Where nodemend is absent, this plays AKS's part."""

import math
import time
from contextlib import suppress

from benchmarks.workloads.arena import Arena
from benchmarks.workloads.cells import Cell, Ending, Event, Outcome
from benchmarks.workloads.subject import Subject
from benchmarks.workloads.times import CONDITION
from sandbox import SandboxError
from sandbox.layout import EventType

#: AKS takes every pod, whatever it loses by that.
_DRAIN_FLAGS = ("--ignore-daemonsets", "--delete-emptydir-data", "--force")
#: kubectl exits at any refusal but a budget's. It is run again at the pace of its own retries.
_RETRY_SECONDS = 5
_HANDED_OVER = "RepairHandedOver"
_WIPES = {"reimage", "redeploy", "replace"}


def run_cell(arena: Arena, cell: Cell) -> Outcome:
    subject = Subject(arena, cell)
    outcome = Trial(arena, cell, subject).run()
    subject.remove()
    return outcome


class Trial:
    def __init__(self, arena: Arena, cell: Cell, subject: Subject) -> None:
        self._arena, self._box, self._times = arena, arena.box, arena.times
        self._event = cell.event
        self._cluster = arena.side(cell.way).cluster
        self._is_alone = not cell.way.has_nodemend
        self._subject, self._node = subject, subject.node
        self._watch = arena.side(cell.way).watch
        self._first_boot = self._watch.nodes[self._node].boot_id
        self._cut_off: tuple[float, float] | None = None

    def run(self) -> Outcome:
        ending = {
            Event.REDEPLOY: self._redeploy,
            Event.PREEMPT: self._preempt,
            Event.REPAIR: self._repair,
            Event.HUNG: self._hang,
            Event.BLIP: self._blip,
            Event.ZONE: self._zone_outage,
        }[self._event]()
        if ending is Ending.DONE:
            self._watch.sees(self._has_settled, self._times.recovery)
        steps = {call["operation"] for call in self._box.arm_calls(self._node)}
        wiped = self._event in (Event.REDEPLOY, Event.PREEMPT) or bool(steps & _WIPES)
        return self._subject.measure(ending, cut_off=self._cut_off, disk_wiped=wiped)

    def _redeploy(self) -> Ending:
        self._announce("Redeploy", self._times.drain)
        return self._until_it_is_back(self._times.pace.boot)

    def _preempt(self) -> Ending:
        self._announce("Preempt", self._times.preempt_notice)
        is_gone = self._watch.sees(
            lambda: self._node not in self._watch.nodes, self._times.recovery
        )
        return Ending.DONE if is_gone else Ending.STUCK

    def _repair(self) -> Ending:
        self._box.break_node(self._node, condition=CONDITION)
        if self._is_alone:
            if not self._kubectl_drain(until=time.monotonic() + self._times.drain):
                return Ending.ASKED
            self._box.event(self._node, "Reboot", self._times.drain, via="condition")
            self._box.start_event(self._node)
        return self._until_it_is_back(self._times.drain + self._times.pace.boot)

    def _hang(self) -> Ending:
        self._arena.leave_to_aks(self._node)  # its repair cannot be switched off, so in every way
        self._box.break_node(self._node, kind="hung")
        began = time.time()
        ending = self._until_it_is_back(self._times.aks_repairs_after + self._times.pace.boot)
        back = self._watch.nodes[self._node].booted if ending is Ending.DONE else math.inf
        self._cut_off = (began, back)
        return ending

    def _blip(self) -> Ending:
        self._box.break_node(self._node, kind="network", fixed_by="nothing")
        began = time.time()
        time.sleep(self._times.blip)
        self._box.heal(self._node)
        self._cut_off = (began, time.time())
        time.sleep(self._times.pace.boot)  # a restart that was asked for may still be to come
        return Ending.DONE

    def _zone_outage(self) -> Ending:
        """Ends the outage early if the workload is whole elsewhere. No repair reaches the zone."""
        subject = self._subject
        self._box.break_zone(subject.zone, self._cluster)
        self._watch.sees(
            lambda: subject.has_left_the_node() and subject.is_whole(), self._times.zone_outage
        )
        self._box.heal_zone(subject.zone, self._cluster)
        return self._until_it_is_back(0)

    def _announce(self, kind: EventType, notice: float) -> None:
        """Returns when the event starts, which is early if the workload has moved away whole."""
        deadline = time.monotonic() + notice
        self._box.event(self._node, kind, notice, via="condition" if self._is_alone else "both")
        if self._is_alone:
            self._kubectl_drain(until=deadline)
        subject = self._subject
        left = deadline - time.monotonic()
        if self._watch.sees(lambda: subject.has_left_the_node() and subject.is_whole(), left):
            with suppress(SandboxError):  # it has just started by itself
                self._box.start_event(self._node)

    def _kubectl_drain(self, until: float) -> bool:
        """Says whether the node was emptied in time."""
        while (left := until - time.monotonic()) >= 1:
            with suppress(SandboxError):
                self._box.kubectl("drain", self._node, *_DRAIN_FLAGS, f"--timeout={left:.0f}s")
                return True
            time.sleep(max(0, min(_RETRY_SECONDS, until - time.monotonic())))
        return False

    def _until_it_is_back(self, expected: float) -> Ending:
        def is_back() -> bool:
            node = self._watch.nodes.get(self._node)
            return node is not None and node.ready and node.boot_id != self._first_boot

        def has_asked() -> bool:
            return any(step.reason == _HANDED_OVER for step in self._watch.steps[self._node])

        self._watch.sees(lambda: is_back() or has_asked(), expected + self._times.recovery)
        if not is_back():
            return Ending.ASKED if has_asked() else Ending.STUCK
        if self._is_alone and self._watch.nodes[self._node].cordoned:
            self._box.kubectl("uncordon", self._node)
        return Ending.DONE

    def _has_settled(self) -> bool:
        node = self._watch.nodes.get(self._node)
        is_over = node.ready and not node.cordoned if node else self._subject.has_left_the_node()
        return is_over and self._subject.is_whole()
