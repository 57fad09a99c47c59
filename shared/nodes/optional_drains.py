"""Holds back what an optional drain must not do yet. It does no I/O.

An optional drain never takes a workload below its budget, by an eviction or by a reboot under pods
that stay. It evicts at once the pods whose eviction costs nothing, because an operator may be
waiting for just that. A pod whose eviction costs service or data waits until the drain is known to
finish.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from shared.model.copying import replace
from shared.model.eviction_progress import PodLeft
from shared.model.kube_objects import Pod
from shared.model.text import counted, listing
from shared.nodes.actions import Do, Plan, PodAction, Why, pods_to, wait
from shared.workloads import operators
from shared.workloads.budgets import Budget
from shared.workloads.known import Workloads, is_working
from shared.workloads.operators import Moves

#: A pod with more grace left than this may outlast the drain, so it is not counted on to leave.
_LONG_GRACE = timedelta(minutes=10)
_HOLDS_THE_DRAIN = (
    *(Why.PROTECTED, Why.FINISHING, Why.OVER_BUDGET, Why.NO_SPARE),
    *(Why.REBOOT_IN_TURN, Why.EVICT_IN_TURN),
)


@dataclass(frozen=True, slots=True)
class OtherNodes:
    """OtherNodes names the nodes that are down or going, whose pods a budget counts as Ready."""

    #: A repair has sent a step to these nodes, or Azure takes them down now or soon. Their pods
    #: look Ready for a minute more, and those that are being drained need the budget's turns.
    going: Collection[str] = frozenset()
    #: The repairs of these nodes began before this one, and so have the first claim on a budget.
    ahead: Collection[str] = frozenset()
    #: The drains of these began before this one. A pod that an operator has been asked to move
    #: from there stays Ready until the operator gets to it.
    drained_first: Collection[str] = frozenset()
    #: The last scan found these down or silent. A silent node's pods go on looking Ready.
    quiet: Collection[str] = frozenset()

    @property
    def down(self) -> set[str]:
        """Returns the nodes whose pods must not be relied on."""
        return {*self.going, *self.quiet}


def to_try(plan: Plan) -> list[Pod]:
    """Returns the pods that must all be evicted in the end, for a dry run."""
    return [
        each.pod
        for each in plan.values()
        if not (each.stays or each.pod.terminating or each.why is Why.PROTECTED)
    ]


def asking_an_operator(plan: Plan, refusals: Mapping[str, PodLeft]) -> set[str]:
    """Returns the UIDs of the refused pods whose real eviction may have an operator move them.

    A webhook that denies a dry run may answer a real eviction in that way.
    """
    return {
        uid
        for uid, left in refusals.items()
        if left.reason == "denied" or operators.moves(plan[uid].pod) is Moves.ON_EVICTION
    }


def with_reboot(
    plan: Plan, pods: Sequence[Pod], known: Workloads | None, others: OtherNodes
) -> Plan:
    """Returns the plan with a hold on the pods that would break a budget by being rebooted.

    `pods` are all that are on the node. Those that a drain never evicts, such as a DaemonSet's, go
    down with the node too.
    """
    staying = [p for p in pods if p.serving and (p.uid not in plan or plan[p.uid].stays)]
    if known is None:
        return plan | {pod.uid: wait(pod, Why.UNKNOWN_BUDGET) for pod in staying}
    held: Plan = {}
    leaving = {*others.down, *others.ahead}
    for budget, own in _by_budget(staying, known).items():
        # Kubernetes cannot count a DaemonSet's pods against maxUnavailable or a percentage.
        uncountable = budget.failing and all(pod.stays for pod in own)
        spare = budget.spare_without(leaving)
        if len(own) > spare and not uncountable:
            why = Why.OVER_BUDGET
            about = f"{_named(budget)}, which can spare {counted(max(0, spare), 'pod')}"
            if len(own) <= budget.allowed:
                why, about = Why.REBOOT_IN_TURN, _turn(budget, leaving)
            held |= {pod.uid: wait(pod, why, about) for pod in own}
    return plan | held


def held_back(
    plan: Plan, known: Workloads, refusals: Mapping[str, PodLeft], others: OtherNodes, now: datetime
) -> Plan:
    """Returns the plan without the evictions that must wait.

    `refusals` are the refusals of a dry run, by the pod's UID.
    """
    refused = {
        uid: left
        for uid, left in refusals.items()
        if operators.moves(plan[uid].pod) is not Moves.AFTER_THE_OTHERS
    }
    asking = asking_an_operator(plan, refused)
    plan = _within_budgets(plan, known, asking, others)
    costly = _costly(plan, known, refused)
    obstacles = [
        each.pod
        for uid, each in plan.items()
        if uid not in asking
        and (uid in refused or each.why in _HOLDS_THE_DRAIN or _lingers(each.pod, now))
    ]
    undecided = [*(plan[uid].pod for uid in sorted(asking)), *_taking_turns(plan, known, costly)]
    held = {}
    for pod in costly:
        blockers = obstacles if pod.uid in asking else [*obstacles, *undecided]
        blockers = [each for each in blockers if not _waits_for(each, pod)]
        if blockers and pod.uid in refused and pod.uid not in asking:
            held[pod.uid] = PodAction(pod, Do.WAIT, refusal=refused[pod.uid])
        elif blockers:
            held[pod.uid] = wait(pod, Why.UNSURE, listing([each.label for each in blockers], 2))
    # A pod that waits for something else is reported with its refusal, which a person can act on.
    reported = {
        uid: replace(plan[uid], refusal=left)
        for uid, left in refused.items()
        if plan[uid].why in (None, Why.JOB, Why.CRITICAL, Why.LOAD_BALANCERS)
    }
    return plan | reported | held


def _within_budgets(
    plan: Plan, known: Workloads, asking: Collection[str], others: OtherNodes
) -> Plan:
    """Holds back evictions by their budgets, where the Eviction API would get that wrong.

    A webhook answers before any budget is asked, and a budget counts the pods of a rebooting node.
    `asking` are the UIDs of the pods whose eviction asks an operator to move them.
    """
    taken: Counter[Budget] = Counter()
    held = {}
    for pod in (pod for pod in pods_to(Do.EVICT, plan) if pod.ready):
        for budget in known.budgets.get(pod.uid, ()):
            leaving = {*others.down, *(others.drained_first if pod.uid in asking else ())}
            spare, misled = budget.spare_without(leaving), budget.ready_among(leaving)
            # Such an operator may keep a budget that allows nothing, so as to move pods itself.
            its_own = operators.moves(pod) is Moves.ON_EVICTION and budget.never_allows
            if its_own and budget.healthy >= budget.desired and not misled:
                spare = 1
            if (misled or pod.uid in asking) and taken[budget] >= spare:
                held[pod.uid] = (
                    wait(pod, Why.EVICT_IN_TURN, _turn(budget, leaving))
                    if misled
                    else wait(pod, Why.NO_SPARE, _named(budget))
                )
            taken[budget] += 1
    return plan | held


def _lingers(pod: Pod, now: datetime) -> bool:
    """Says whether a terminating pod has so much grace left that it may outlast the drain."""
    return pod.stops_by is not None and pod.stops_by - now > _LONG_GRACE


def _waits_for(primary: Pod, replica: Pod) -> bool:
    """Says whether the first pod's operator moves it only when the second has left the node."""
    peers = primary.workload == replica.workload and primary.uid != replica.uid
    return peers and operators.moves(primary) is Moves.AFTER_SWITCHOVER


def _costly(plan: Plan, known: Workloads, refused: Collection[str]) -> list[Pod]:
    """Returns the pods that are to be evicted, and whose eviction costs service, work or data."""
    costly, last_ones = [], defaultdict(list)
    for pod in pods_to(Do.EVICT, plan):
        if known.losses(pod) or is_working(pod):
            costly.append(pod)
        elif known.is_last(pod):
            last_ones[pod.workload].append(pod)
    still_serving = {
        each.pod.workload for each in plan.values() if each.do is not Do.EVICT and each.pod.serving
    }
    # Of a workload whose Ready pods are all here, any but one can go: best one that would stay.
    return costly + [
        max(pods, key=lambda pod: (pod.uid in refused, pod.orphaned, pod.name))
        for workload, pods in last_ones.items()
        if workload not in still_serving
    ]


def _taking_turns(plan: Plan, known: Workloads, costly: Collection[Pod]) -> list[Pod]:
    """Returns the pods whose budget allows the next eviction only when they are replaced.

    A dry run tries each pod alone, and so does not show that. Pods that stay need their turn too.
    """
    leaving = [each.pod for each in plan.values() if each.pod.serving]
    waiting = {pod.uid for pod in costly}
    return [
        pod
        for budget, own in _by_budget(leaving, known).items()
        if 0 < budget.allowed < len(own)
        for pod in own
        if plan[pod.uid].do is Do.EVICT and pod.uid not in waiting
    ]


def _by_budget(pods: Sequence[Pod], known: Workloads) -> dict[Budget, list[Pod]]:
    found = defaultdict(list)
    for pod in pods:
        for budget in known.budgets.get(pod.uid, ()):
            found[budget].append(pod)
    return found


def _turn(budget: Budget, nodes: Collection[str]) -> str:
    """Names the budget, and the other nodes that have the first claim on its spare pods."""
    first = sorted(node for node in nodes if budget.ready_on.get(node))
    return f"{_named(budget)} must cover the loss of {listing(first, 2)} first"


def _named(budget: Budget) -> str:
    return f"{budget.namespace}/{budget.name} ({budget.setting})"
