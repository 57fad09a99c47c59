"""What becomes of one node's pods in a drain and when the node dies, by the app's own rules."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from cli.risk import words
from cli.risk.placement import Place
from cli.risk.words import Cause
from drain import rules as drain_rules
from repair.guards.checks import SKIP
from shared.model.models import Node, Pod
from shared.model.records import VmEvent
from shared.nodes.plan import Planner
from shared.policy.schema import Rules
from shared.workloads.budgets import Budget
from shared.workloads.copies import waits_for_old_pod, why_not_twice
from shared.workloads.known import Workloads, is_batch

type Verdict = Literal["ok", "down", "blocked", "stuck", "lost"]
ORDER: tuple[Verdict, ...] = ("ok", "down", "blocked", "stuck", "lost")

#: Azure's least notice of each event.
_NOTICE = {"Redeploy": timedelta(minutes=10), "Preempt": timedelta(seconds=30)}
#: Any time will do, and no time in a dump matters.
_NOW = datetime(2000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Fate:
    verdict: Verdict
    causes: tuple[Cause, ...] = ()


OK = Fate("ok")


@dataclass(frozen=True, kw_only=True)
class NodeAtRisk:
    node: Node
    #: Those that a drain would move.
    pods: Sequence[Pod]
    around: Workloads
    #: By the pod's UID.
    places: Mapping[str, Place]
    #: By workload, why it would have no Ready pod without this node.
    why_alone: Mapping[str, Cause]

    def on_drain(self, rules: Rules) -> dict[str, Fate]:
        """The drain that Azure forces on it: for a Preempt if it is spot, or else a Redeploy."""
        kind = "Preempt" if self.node.spot else "Redeploy"
        event = VmEvent(
            key="",
            type=kind,
            event_id=None,
            status="scheduled",
            not_before=_NOW + min(_NOTICE[kind], rules.drain.lead_time),
            announced=_NOW,
        )
        planner = Planner(drain_rules.terms("", event, self.node, rules, _NOW), None, _NOW)
        released = planner.to_release(self.pods, self.around) if planner.terms.surge else ()
        surged = {pod.uid for pod in released if not self.places[pod.uid].beside}
        guarded: dict[Budget, list[Pod]] = defaultdict(list)
        for pod in self.pods:
            for each in self.around.budgets.get(pod.uid, ()) if pod.serving else ():
                guarded[each].append(pod)
        return {pod.uid: self._drained(pod, planner, surged, guarded) for pod in self.pods}

    def on_node_loss(self, rules: Rules) -> dict[str, Fate]:
        """It stops for good, with no notice."""
        moving = [pod for pod in self.pods if pod.chosen_toleration != math.inf]
        only_once = {pod.uid for pod in moving if self._is_awaited(pod)}
        no_proof = self._why_no_proof() if rules.workloads.failover else None
        # Only such a pod is sure to bring the out-of-service taint, which then clears the node.
        freed = bool(rules.workloads.failover and not no_proof and only_once)
        fates = {}
        for pod in self.pods:
            place, stays = self.places[pod.uid], pod.chosen_toleration == math.inf
            obstacles = [
                words.STAYS if stays else None,
                place.after if freed and not stays else place.beside,
            ]
            if pod.uid in only_once and not freed:
                obstacles += [words.at_most_one(pod.kind), no_proof]
            stuck = tuple(filter(None, obstacles))
            fates[pod.uid] = self._lost(pod) or (Fate("stuck", stuck) if stuck else self._gap(pod))
        return fates

    def _is_awaited(self, pod: Pod) -> bool:
        """Says whether its workload waits for it. A Job that the dump lacks is taken not to."""
        if is_batch(pod) and (pod.owner or "") not in self.around.controllers:
            return self.around.has_own_disk(pod)
        return waits_for_old_pod(pod, self.around)

    def _drained(
        self, pod: Pod, planner: Planner, surged: set[str], guarded: Mapping[Budget, list[Pod]]
    ) -> Fate:
        if lost := self._lost(pod):
            return lost
        place = self.places[pod.uid]
        noted = (*filter(None, [place.after]), *_worth_knowing(pod))
        refusal = self._refusal(pod, surged, guarded)
        if refusal and planner.terms.delete_margin is None:
            return Fate("blocked", (refusal, *self._why_no_surge(pod, planner), *noted))
        # A budget that keeps some of them until the first have been replaced leaves no gap.
        here = sum(other.workload == pod.workload and other.serving for other in self.pods)
        in_turn = not refusal and self.around.leaves_in_turn(pod, here)
        spared = any(each.workload == pod.workload for each in self.pods if each.uid in surged)
        gap = OK if spared or in_turn else self._gap(pod)
        hindered = self._why_no_surge(pod, planner) if gap.verdict != "ok" else ()
        return Fate(gap.verdict, (*filter(None, [refusal]), *gap.causes, *hindered, *noted))

    def _refusal(
        self, pod: Pod, surged: set[str], guarded: Mapping[Budget, list[Pod]]
    ) -> Cause | None:
        budgets = self.around.budgets.get(pod.uid, [])
        if not budgets or pod.phase == "Pending":
            return None
        if len(budgets) > 1:
            return words.overlapping(budgets)
        (one,) = budgets
        if not pod.ready:
            return None if one.lets_unready_go else words.refusing(one)
        # An eviction is given back to the budget when its replacement is Ready.
        pods = guarded[one]
        spare = one.spare + sum(each.uid in surged for each in pods)
        kept = sum(self.places[each.uid].after is not None for each in pods)
        return words.refusing(one) if kept >= spare and len(pods) > spare else None

    def _why_no_surge(self, pod: Pod, planner: Planner) -> tuple[Cause, ...]:
        if not (planner.terms.surge and pod.kind == "Deployment" and pod.serving):
            return ()
        if why := why_not_twice(pod, self.around):
            return (words.not_twice(why),)
        beside = self.places[pod.uid].beside
        return (words.NO_TIME,) if not planner.has_time(pod) else (beside,) if beside else ()

    def _lost(self, pod: Pod) -> Fate | None:
        causes = [] if pod.workload else [words.NO_CONTROLLER]
        if claim := self.around.local_claim(pod):
            causes.append(words.local_data(claim))
        return Fate("lost", tuple(causes)) if causes else None

    def _gap(self, pod: Pod) -> Fate:
        """For a pod that will start again elsewhere."""
        if is_batch(pod):
            return Fate("ok", (words.JOB,))
        if self.around.cover(pod):
            return OK
        return Fate("down", (self.why_alone[pod.workload or ""],))

    def _why_no_proof(self) -> Cause | None:
        if self.node.is_flagged(SKIP):
            return words.no_proof(f"the node has {SKIP}")
        return None if self.node.machine else words.no_proof("the node names no VM that it may ask")


def _worth_knowing(pod: Pod) -> Iterator[Cause]:
    if pod.empty_dir:
        yield words.EMPTY_DIR
    if pod.protected_by:
        yield words.protected(pod.protected_by)
