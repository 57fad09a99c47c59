"""Judges one node's pods in a drain and when the node dies, by the app's own rules."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from cli.risk import words
from cli.risk.placement import Placement
from cli.risk.words import Cause
from drain import drain_rules
from repair.failover import failover_plan as failover
from shared.model.copying import replace
from shared.model.kube_objects import SKIP, Node, Pod
from shared.model.scheduled_events import VmEvent
from shared.nodes.actions import Do, pods_to
from shared.nodes.drain_plan import Planner
from shared.policy.schema import Rules
from shared.workloads import operators, surge
from shared.workloads.budgets import Budget
from shared.workloads.copies import why_not_twice
from shared.workloads.known import Workloads, is_batch
from shared.workloads.operators import Moves
from shared.workloads.storage import Loss

type RiskVerdict = Literal["ok", "down", "blocked", "stuck", "lost"]
ORDER: tuple[RiskVerdict, ...] = ("ok", "down", "blocked", "stuck", "lost")

#: Azure's least notice of each event.
_NOTICE = {"Redeploy": timedelta(minutes=10), "Preempt": timedelta(seconds=30)}
#: Any time will do, and no time in a dump matters.
_NOW = datetime(2000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Fate:
    """A fate is one pod's verdict, with its causes."""

    verdict: RiskVerdict
    causes: tuple[Cause, ...] = ()


OK = Fate("ok")


@dataclass(frozen=True, kw_only=True)
class NodeAtRisk:
    """Holds one node's pods, and all that is needed to judge its loss."""

    node: Node
    #: Lists the pods that a drain would move.
    pods: Sequence[Pod]
    known: Workloads
    #: Says where each pod could go, by its UID.
    places: Mapping[str, Placement]
    #: By workload, why it would have no Ready pod without this node.
    why_alone: Mapping[str, Cause]
    #: By NAMESPACE/NAME, the object that each budget of an operator's belongs to.
    budget_owners: Mapping[str, str]

    def on_drain(self, rules: Rules) -> dict[str, Fate]:
        """Judges the drain that Azure forces: a Preempt's on a spot node, or else a Redeploy's."""
        kind = "Preempt" if self.node.spot else "Redeploy"
        event = VmEvent(
            key="",
            type=kind,
            event_id=None,
            status="scheduled",
            not_before=_NOW + min(_NOTICE[kind], rules.drain.lead_time),
            announced=_NOW,
        )
        planner = Planner(drain_rules.options("", event, self.node, rules, _NOW), None, _NOW)
        drain = _Drain(self, planner)
        return {pod.uid: self._lost(pod) or drain.fate(pod) for pod in self.pods}

    def on_node_loss(self, rules: Rules) -> dict[str, Fate]:
        """Judges the node's stopping for good, with no notice."""
        # Any toleration but an endless one runs out, and the pod is then terminating.
        in_the_end = {
            pod.uid: failover.action_for(replace(pod, terminating=True), self.known)
            for pod in self.pods
            if pod.chosen_toleration != math.inf
        }
        awaited = {
            uid for uid, each in in_the_end.items() if each.why is failover.FailoverReason.AWAITED
        }
        no_proof = self._why_no_proof() if rules.workloads.failover else None
        # Only such a pod is sure to bring the out-of-service taint, which then clears the node.
        freed = bool(rules.workloads.failover and not no_proof and awaited)
        fates = {}
        for pod in self.pods:
            place, stays = self.places[pod.uid], pod.uid not in in_the_end
            obstacles = [
                words.STAYS if stays else None,
                words.PINNED if pod.pinned else None,
                place.after if freed and not stays else place.beside,
            ]
            if pod.uid in awaited and not freed:
                for_its_disk = self.known.has_own_disk(pod)
                obstacles += [words.awaited(pod.kind, for_its_disk=for_its_disk), no_proof]
            stuck = tuple(filter(None, obstacles))
            fates[pod.uid] = self._lost(pod) or (Fate("stuck", stuck) if stuck else self.gap(pod))
        return fates

    def gap(self, pod: Pod) -> Fate:
        """Judges a pod that will start again elsewhere."""
        if is_batch(pod):
            return Fate("ok", (words.JOB,))
        if self.known.serving_peers(pod):
            return OK
        return Fate("down", (self.why_alone[pod.workload or ""],))

    def _lost(self, pod: Pod) -> Fate | None:
        losses = self.known.losses(pod)
        causes = [words.NO_CONTROLLER] if Loss.NO_CONTROLLER in losses else []
        if Loss.LOCAL_VOLUME in losses:
            causes.append(words.local_data(self.known.local_claim(pod) or ""))
        return Fate("lost", tuple(causes)) if causes else None

    def _why_no_proof(self) -> Cause | None:
        if self.node.is_flagged(SKIP):
            return words.no_proof(f"the node has {SKIP}")
        return (
            None
            if self.node.machine
            else words.no_proof("the node names no VM that nodemend can read")
        )


class _Drain:
    """Judges one drain of a node, with the counts that span the node's pods."""

    def __init__(self, at_risk: NodeAtRisk, planner: Planner) -> None:
        self._at_risk, self._planner = at_risk, planner
        self._known, self._places = at_risk.known, at_risk.places
        self._plan = planner.plan(at_risk.pods, self._known) if planner.options.surge else {}
        surged = [p for p in pods_to(Do.RELEASE, self._plan) if not self._places[p.uid].beside]
        serving = [pod for pod in at_risk.pods if pod.serving]
        self._surged_workloads = {pod.workload for pod in surged}
        self._serving = Counter(pod.workload for pod in serving)
        #: By budget: its Ready pods here, those that are surged, and those with nowhere to go.
        self._leaving, self._surged = self._by_budget(serving), self._by_budget(surged)
        self._homeless = self._by_budget(pod for pod in serving if self._places[pod.uid].after)

    def fate(self, pod: Pod) -> Fate:
        """Judges one pod in this drain."""
        noted = (*filter(None, [self._places[pod.uid].after]), *_worth_knowing(pod))
        refusal, moved = self._refusal(pod), None
        if refusal and (moved := self._moved(pod)):
            refusal = None
        if refusal and self._planner.options.delete_margin is None:
            return Fate("blocked", (refusal, *self._why_no_surge(pod), *noted))
        here = self._serving[pod.workload]
        in_turn = not refusal and (self._known.leaves_in_turn(pod, here) or (moved and here > 1))
        gap = OK if in_turn or pod.workload in self._surged_workloads else self._at_risk.gap(pod)
        hindered = self._why_no_surge(pod) if gap.verdict != "ok" else ()
        return Fate(gap.verdict, (*gap.causes, *filter(None, [refusal, moved]), *hindered, *noted))

    def _by_budget(self, pods: Iterable[Pod]) -> Counter[Budget]:
        return Counter(each for pod in pods for each in self._known.budgets.get(pod.uid, ()))

    def _refusal(self, pod: Pod) -> Cause | None:
        budgets = self._known.budgets.get(pod.uid, [])
        if not budgets or pod.phase == "Pending":
            return None
        owner = self._owner_of(budgets, pod)
        if len(budgets) > 1:
            return words.overlapping(budgets, is_an_operators=owner is not None)
        (one,) = budgets
        if not pod.ready:
            return None if one.lets_unready_go else words.refusing(one, owner)
        # An eviction is given back to the budget when its replacement is Ready.
        spare = one.spare + self._surged[one]
        refuses = self._homeless[one] >= spare and self._leaving[one] > spare
        return words.refusing(one, owner) if refuses else None

    def _owner_of(self, budgets: Iterable[Budget], pod: Pod) -> str | None:
        """Names the object through which an operator keeps one of these budgets."""
        owners = (self._at_risk.budget_owners.get(f"{b.namespace}/{b.name}") for b in budgets)
        operator = operators.operator_of(pod)
        return next(filter(None, owners), f"{operator.name}'s own settings" if operator else None)

    def _moved(self, pod: Pod) -> Cause | None:
        """Says how the pod's operator gets it past a budget that would refuse for ever."""
        stuck = len(self._known.budgets[pod.uid]) == 1 and self._known.stuck_budget(pod)
        if not (stuck and (operator := self._known.moved_by(pod))):
            return None
        return words.moved_by(operator, switches=operators.moves(pod) is Moves.AFTER_SWITCHOVER)

    def _why_no_surge(self, pod: Pod) -> tuple[Cause, ...]:
        action = self._plan.get(pod.uid)
        if not (action and surge.can_be_released(pod) and surge.is_wanted(pod, self._known)):
            return ()
        if not (self._planner.has_time(pod) or why_not_twice(pod, self._known)):
            return (words.NO_TIME,)
        if why := why_not_twice(pod, self._known) or action.not_surged:
            return (words.not_surged(why),)
        return tuple(filter(None, [self._places[pod.uid].beside]))


def _worth_knowing(pod: Pod) -> Iterator[Cause]:
    if pod.empty_dir:
        yield words.EMPTY_DIR
    if pod.protected_by:
        yield words.protected(pod.protected_by, for_a_time=pod.protected_until is not None)
