"""Decides what one pass of a drain does with each pod: evict it, surge it, or wait.

Every wait ends at the pod's last moment, which still leaves the pod its whole grace period. The
plan of an optional drain then goes through `optional_drains.py`, which holds back what that drain
must not do yet. Nothing here does I/O.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from shared.model.copying import replace
from shared.model.eviction_progress import EvictionProgress, PodLeft
from shared.model.kube_objects import Pod
from shared.nodes.actions import Do, Plan, PodAction, Why, plan_in_turn, wait
from shared.nodes.eviction_rules import EvictionOptions
from shared.workloads import copies, operators, surge
from shared.workloads.known import Workloads, is_working
from shared.workloads.names import HASH_LABELS
from shared.workloads.operators import Moves
from shared.workloads.storage import Loss

_SPARED = {
    Loss.NO_CONTROLLER: Why.NO_CONTROLLER,
    Loss.EMPTY_DIR: Why.EMPTY_DIR,
    Loss.LOCAL_VOLUME: Why.LOCAL_VOLUME,
}
#: A forced drain keeps a pod at most this long for the sake of a read that fails.
_LONGEST_READ = timedelta(seconds=30)
_NOTHING_KNOWN = Workloads()


@dataclass(frozen=True)
class Planner:
    """A Planner makes the plan for one pass, from the drain's options and its progress so far."""

    options: EvictionOptions
    #: This is None before the first pass.
    progress: EvictionProgress | None
    now: datetime

    @property
    def began(self) -> datetime:
        """Returns the time of the drain's first pass."""
        return self.progress.began if self.progress else self.now

    @property
    def end(self) -> datetime:
        """Returns the drain's deadline, or the end of its timeout if it has no deadline."""
        return self.options.deadline or self.began + self.options.timeout

    def last_moment(self, pod: Pod) -> datetime:
        """Returns the latest time at which the pod's eviction still leaves it its grace period."""
        needed = timedelta(seconds=pod.grace) + self.options.margin
        if self.options.deadline:
            return self.options.deadline - needed
        # Without a deadline nothing cuts its grace short, and each surge has the whole timeout.
        start = pod.released.at if pod.released else self.began
        return start + max(self.options.timeout - needed, self.options.timeout / 2)

    def has_time(self, pod: Pod) -> bool:
        """Says whether the pod's last moment is still to come."""
        return self.now < self.last_moment(pod)

    def may_retry(self, pod: Pod) -> bool:
        """Says whether the pod may still wait for a failed call to be tried again.

        That ends early, since a budget may need the rest of the time to move its pods in turn.
        """
        return self.now < self.began + min(_LONGEST_READ, (self.last_moment(pod) - self.began) / 4)

    def has_tried_enough(self, pod: Pod) -> bool:
        """Says whether a release that has just failed is not to be tried again."""
        before = self.before.get(pod.uid)
        return before is not None and before.reason == "replacing" and not self.may_retry(pod)

    def needs_workload(self, pod: Pod) -> bool:
        """Says, from the pod alone, whether the pod's action depends on its workload."""
        if pod.terminating:
            return False
        if not self.options.forced or pod.orphaned:
            return True
        may_wait = pod.critical or is_working(pod) or pod.is_protected(self.now)
        return self.has_time(pod) and (may_wait or self._depends_on_workload(pod))

    def plan(self, pods: Sequence[Pod], known: Workloads | None) -> Plan:
        """Returns each pod's action. `known` is None if the workloads were not read."""
        plan = plan_in_turn(pods, lambda pod, releasing: self._decide(pod, known, releasing))
        ordinary = any(not (each.pod.critical or each.stays) for each in plan.values())
        for pod in pods if ordinary and self.now < self._halfway else ():
            if pod.critical and plan[pod.uid].do is Do.EVICT and self._can_wait(pod, known):
                plan[pod.uid] = wait(pod, Why.CRITICAL)
        return plan

    @cached_property
    def before(self) -> dict[str, PodLeft]:
        """Returns, by UID, why the last pass left each pod."""
        return {each.uid: each for each in self.progress.left} if self.progress else {}

    @property
    def _halfway(self) -> datetime:
        """Returns the time halfway between the drain's first pass and its end."""
        return self.began + (self.end - self.began) / 2

    def _decide(self, pod: Pod, known: Workloads | None, releasing: int) -> PodAction:
        """Returns one pod's action. `releasing` counts the peers that this pass releases."""
        if kept := self._kept(pod, known or _NOTHING_KNOWN):
            return kept
        if known is None and self._waits_for_a_read(pod):
            return wait(pod, Why.UNREAD)
        action = self._surged(pod, known, releasing)
        if action.do is not Do.EVICT:
            return action
        before = self.before.get(pod.uid)
        if before and before.retry_at and self.now < before.retry_at:
            return PodAction(pod, Do.WAIT, refusal=before)
        later = self._postponed(pod, known)
        return replace(later, not_surged=action.not_surged) if later else action

    def _kept(self, pod: Pod, known: Workloads) -> PodAction | None:
        """Returns the action for a pod that gets no eviction at all, or None for any other pod."""
        protected = not self.options.forced and pod.is_protected(self.now)
        if pod.terminating:
            if protected and pod.stops_by and self.now < pod.stops_by:
                return wait(pod, Why.FINISHING, pod.protected_by or "")
            return wait(pod, Why.TERMINATING)
        loss = next((each for each in known.losses(pod) if each in self.options.spares), None)
        # A reboot ends the work of a pod that stays, just as an eviction would.
        if protected and (loss is None or self.options.reboots):
            return wait(pod, Why.PROTECTED, pod.protected_by or "")
        if loss and self.options.reboots and self._may_finish(pod):
            return wait(pod, Why.JOB)
        return wait(pod, _SPARED[loss], known.local_claim(pod) or "") if loss else None

    def _may_finish(self, pod: Pod) -> bool:
        """Says whether an optional drain still waits for this pod to finish its work."""
        return (
            is_working(pod) and self.now - self.began < self.options.job_wait and self.has_time(pod)
        )

    def _depends_on_workload(self, pod: Pod) -> bool:
        """Says whether surge, an operator or a local volume may change the pod's action."""
        return (
            (self.options.surge and surge.can_be_released(pod))
            or operators.moves(pod) is Moves.AFTER_SWITCHOVER
            or (bool(pod.claims) and Loss.LOCAL_VOLUME in self.options.spares)
        )

    def _waits_for_a_read(self, pod: Pod) -> bool:
        """Says whether the pod waits for a later pass, because its workload was not read."""
        if not self.options.forced:
            return True
        if pod.orphaned:
            return self.has_time(pod)
        return self._depends_on_workload(pod) and self.may_retry(pod)

    def _surged(self, pod: Pod, known: Workloads | None, releasing: int) -> PodAction:
        """Returns the next step of the pod's surge, which in the end is its eviction."""
        if pod.orphaned:
            return self._while_released(pod, known)
        if not self.options.surge or pod.released:
            return PodAction(pod, Do.EVICT)
        if why := self._why_not_surged(pod, known, releasing):
            return PodAction(pod, Do.EVICT, not_surged=why)
        return PodAction(pod, Do.RELEASE, Why.REPLACING)

    def _why_not_surged(self, pod: Pod, known: Workloads | None, releasing: int) -> str | None:
        """Says why the pod is evicted with no replacement first, or None if it can be surged."""
        if pod.kind not in HASH_LABELS:
            return copies.why_not_twice(pod, _NOTHING_KNOWN)
        if not surge.can_be_released(pod):
            return "it has no hash label" if pod.ready else "it is not Ready"
        if self.options.deadline and not self.has_time(pod):
            return f"its grace period of {pod.grace}s takes all the time that is left"
        if known is None:
            return "its workload could not be read in time"
        if not surge.is_wanted(pod, known):
            return "its workload has a Ready pod on another node"
        if known.refusal:
            return "the API server refused a call that surge needs"
        if not self.options.forced and len(known.budgets.get(pod.uid, ())) > 1:
            return "its budgets overlap, so it could never be evicted"
        if why := surge.why_not_released(pod, known):
            return why
        if releasing >= surge.room_for_more(pod, known):
            return "as many of its workload's pods are surged as its maxSurge allows"
        return None

    def _while_released(self, pod: Pod, known: Workloads | None) -> PodAction:
        """Returns the action for a released pod, by how far its replacement has got."""
        if known and surge.is_replaced(pod, known, self.now):
            return PodAction(pod, Do.EVICT)
        if known and (why := surge.why_none_comes(pod, known, self.now)):
            # A budget with maxUnavailable or a percentage counts only pods that have an owner.
            worthwhile = self.has_time(pod) or pod.uid in known.budgets
            if worthwhile and surge.can_be_given_back(pod, known):
                return PodAction(pod, Do.GIVE_BACK, Why.GIVEN_BACK, not_surged=why)
            return PodAction(pod, Do.EVICT, not_surged=why)
        if self.has_time(pod):
            return wait(pod, Why.REPLACING)
        return PodAction(pod, Do.EVICT, not_surged="its replacement was not Ready in time")

    def _postponed(self, pod: Pod, known: Workloads | None) -> PodAction | None:
        """Returns the action that postpones the pod's eviction, or None if it is evicted now."""
        if not self.has_time(pod):
            return None
        options, waited = self.options, self.now - self.began
        switches = pod.ready and operators.moves(pod) is Moves.AFTER_SWITCHOVER
        if switches and known and self.now < self._halfway and (operator := known.moved_by(pod)):
            return wait(pod, Why.SWITCHOVER, operator)
        if pod.is_protected(self.now) and self._can_wait(pod, known):
            return wait(pod, Why.GIVEN_TIME, pod.protected_by or "")
        if (
            (is_working(pod) and self._can_wait(pod, known))
            if options.forced
            else self._may_finish(pod)
        ):
            return wait(pod, Why.JOB)
        if options.load_balancer_wait and waited < options.load_balancer_wait:
            return wait(pod, Why.LOAD_BALANCERS)
        return None

    def _can_wait(self, pod: Pod, known: Workloads | None) -> bool:
        """Says whether the pod's budget is sure to allow its eviction later.

        If that is not sure, the pods' evictions are sent at once, and succeed in turn as
        replacements become Ready. The last of them may then wait again.
        """
        if not self.has_time(pod):
            return False
        if known is None:
            return self.now < self._halfway
        leaving = {pod.node, *known.cordoned}
        budgets = known.budgets.get(pod.uid, ()) if pod.ready else ()
        return all(each.spare_without(leaving) >= 0 for each in budgets)
