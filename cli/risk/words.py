"""Words each reason that a workload is at risk, with its fix."""

from collections.abc import Sequence
from dataclasses import dataclass

from cli.risk.scheduling_specs import PORT
from shared.model.text import counted, listing
from shared.workloads.budgets import Budget


@dataclass(frozen=True, slots=True)
class Cause:
    """A cause is one reason that a workload is at risk."""

    reason: str
    #: Says what to change, in the workload's own manifest or in its cluster.
    fix: str = ""


NO_CONTROLLER = Cause(
    "It has no controller, so nothing will start it again.", "Run it from a Deployment or a Job."
)
NOT_READY = Cause("It has no Ready pod now.")
ONE_REPLICA = Cause("It has one replica.", "Run two replicas, on different nodes.")
ONE_NODE = Cause(
    "All of its Ready pods are on one node.",
    "Spread them, with topologySpreadConstraints on kubernetes.io/hostname.",
)
NO_OTHER_READY_POD = Cause(
    "Its other pods are not Ready, or are on nodes that are cordoned or down.",
    "Get a second pod Ready on a healthy, schedulable node.",
)
JOB = Cause("Its Job would start the pod's work again.")
EMPTY_DIR = Cause(
    "The data in its emptyDir is lost when it moves, so a repair keeps it there through a restart."
)
PINNED = Cause(
    "Its template names its node, so it can start on no other.",
    "Use a node selector or affinity in place of nodeName.",
)
STAYS = Cause(
    "It tolerates an unreachable node for ever, so it is never moved off one.",
    "Give its toleration of node.kubernetes.io/unreachable a tolerationSeconds.",
)
NO_TIME = Cause(
    "Its grace period takes up the whole notice, so no replacement can start first.",
    "Shorten terminationGracePeriodSeconds.",
)
SURGE = "Set workloads.surge: true in nodemend's policy."
FAILOVER = "Set workloads.failover: true in nodemend's policy."

_NO_PLACE = {
    "nodes": Cause("no other node is Ready and schedulable", "Add a node."),
    "selector": Cause(
        "no other node matches its node selector or affinity", "Add such a node, or loosen that."
    ),
    "volume": Cause(
        "no other node that suits it is in the zone of its volume {}",
        "Add a node in that zone, or use a zone-redundant disk.",
    ),
    "taint": Cause(
        "the other nodes that suit it have the taint {}", "Tolerate that, or add a node without it."
    ),
    "apart": Cause(
        "its anti-affinity rules out every other node", "Add a node, or make that a preference."
    ),
    "itself": Cause(
        "its anti-affinity rules out every other node while the old pod exists",
        "Add a zone, or make the anti-affinity a preference.",
    ),
    "room": Cause(
        "no other node that suits it has {}",
        "Keep a node's worth of room, or let the autoscaler add one.",
    ),
}


def no_place(rule: str, detail: str = "") -> Cause:
    """Says which scheduling rule leaves a pod no other node."""
    if rule == "room":
        special = f"{detail} free" if detail.startswith(PORT) else None
        detail = special or ("room for a pod" if detail == "pods" else f"enough {detail} free")
    cause = _NO_PLACE[rule]
    return Cause(f"It has no other node to go to: {cause.reason.format(detail)}.", cause.fix)


def local_data(claim: str) -> Cause:
    """Says that a volume is lost with its node."""
    return Cause(
        f"Its volume {claim} is local data, on the node's own disk.",
        "Use a managed disk, or keep a copy of the data on another node.",
    )


def awaited(kind: str, *, for_its_disk: bool) -> Cause:
    """Says why Kubernetes starts no new pod while the old one is on a dead node."""
    if kind == "StatefulSet" or for_its_disk:
        what = (
            "A StatefulSet's pod" if kind == "StatefulSet" else "A pod with a ReadWriteOnce volume"
        )
        return Cause(f"{what} may run only once, so Kubernetes never moves it off a dead node.")
    return Cause(
        f"Its {kind} starts no new pod until the old one ends, and on a dead node it never does."
    )


def moved_by(operator: str, *, switches: bool) -> Cause:
    """Says how a pod's operator moves it in a drain."""
    if switches:
        return Cause(
            f"{operator} first makes another pod the primary, which pauses writes briefly."
        )
    return Cause(f"Its budget refuses an eviction, and the drain waits for {operator} to move it.")


def no_proof(why: str) -> Cause:
    """Says why failover cannot prove that the node has stopped."""
    return Cause(f"Failover cannot prove that its node has stopped: {why}.")


def not_surged(why: str) -> Cause:
    """Says why a pod cannot be surged."""
    return Cause(f"No replacement can start before it stops: {why}.")


def protected(annotation: str, *, for_a_time: bool) -> Cause:
    """Says which drains an annotation against disruption holds."""
    holds = "holds a repair's drain" + " for a time after the pod's start" * for_a_time
    return Cause(f"It has {annotation}, which {holds}, but not a forced drain.")


def overlapping(budgets: Sequence[Budget], *, is_an_operators: bool) -> Cause:
    """Says that a pod has several budgets, and so can never be evicted."""
    names = listing(sorted(each.name for each in budgets))
    which = "only its operator's" if is_an_operators else "one"
    return Cause(
        f"Its budgets overlap ({names}), and Kubernetes evicts no pod that has two.",
        f"Keep {which} PodDisruptionBudget for it.",
    )


def refusing(one: Budget, owner: str | None) -> Cause:
    """Says why a budget refuses. The operator that `owner` names would undo any edit of it."""
    cause = _refusing(one)
    if not (owner and cause.fix):
        return cause
    if one.is_whole or one.never_allows or one.failing:
        return Cause(cause.reason, f"Run more instances, or allow a disruption, through {owner}.")
    return Cause(cause.reason, "Get its pods Ready.")


def _refusing(one: Budget) -> Cause:
    name = f"Its budget {one.name}"
    if one.failing:
        return Cause(
            f"{name} allows nothing, since Kubernetes cannot count its pods (SyncFailed).",
            "Give the budget a whole number as minAvailable.",
        )
    if one.never_allows:
        return Cause(
            f"{name} ({one.setting}, {counted(one.wanted, 'pod')}) can never allow an eviction.",
            "Give the budget maxUnavailable: 1, with two replicas or more.",
        )
    if one.allowed < 1:
        return Cause(
            f"{name} allows no eviction now: {one.healthy} of {one.wanted} pods are Ready.",
            "Get its pods Ready, or set unhealthyPodEvictionPolicy: AlwaysAllow.",
        )
    return Cause(f"{name} waits for replacements that have no node to start on.")
