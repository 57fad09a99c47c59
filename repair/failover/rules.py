"""Which pods of a dead node are freed, and when. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from repair.detect import blind, health
from repair.failover import silence
from repair.workflow import ladder
from shared.model.incidents import Failover
from shared.model.models import Node, Pod, Taint
from shared.model.records import Fault, NodeHistory, Spell
from shared.model.steps import STEPS
from shared.policy.schema import Rules
from shared.workloads.copies import why_not_twice
from shared.workloads.known import Workloads

OUT_OF_SERVICE = Taint("node.kubernetes.io/out-of-service", "NoExecute", "nodeshutdown")
#: Our annotation on a node, which says that the taint is ours. AKS adds the same one.
OURS = "nodemend/out-of-service"
#: From a node's last heartbeat until Kubernetes says that it is Unknown.
_GRACE = timedelta(seconds=50)
#: For a node that is back to stop its old pods and let go of their disks.
_TO_CLEAN_UP = timedelta(minutes=5)
#: For the freed pods to become Ready elsewhere, so that the end of their downtime is recorded.
_TO_START_ELSEWHERE = timedelta(minutes=10)


@dataclass(frozen=True, slots=True, kw_only=True)
class DeadNode:
    node: Node
    since: datetime
    #: When workloads.failover_after has passed, in our sight.
    due: datetime
    #: Without those that stay on a node.
    pods: Sequence[Pod]
    around: Workloads

    @property
    def is_emptied(self) -> bool:
        """Says whether all of its pods are going, and nothing waits for them to have gone."""
        return not any(not p.terminating or p.kind != "Deployment" or p.claims for p in self.pods)

    def movable(self, now: datetime) -> list[Pod]:
        """A pod stays for as long as its author chose to tolerate an unreachable node."""
        dead_for = (now - self.since - _GRACE).total_seconds()
        return [
            p for p in self.pods if p.chosen_toleration is None or dead_for >= p.chosen_toleration
        ]

    def at_most_one(self, now: datetime) -> list[Pod]:
        """Those that Kubernetes will not start elsewhere while the node is there."""
        return [
            p for p in self.movable(now) if p.kind == "StatefulSet" or self.around.has_own_disk(p)
        ]

    def replaceable(self, now: datetime) -> list[Pod]:
        """Those that may run twice, should the node only be cut off."""
        waiting = (
            pod for pod in self.pods if pod.chosen_toleration is None and not pod.terminating
        )
        return [pod for pod in waiting if now >= self.due and not why_not_twice(pod, self.around)]

    def needs_taint(self, now: datetime) -> list[Pod]:
        if now < self.due or self.node.has_taint(OUT_OF_SERVICE.key):
            return []
        stuck = self.at_most_one(now)
        return [pod for pod in self.movable(now) if pod in stuck or not pod.terminating]

    def in_words(self, pod: Pod, now: datetime) -> str:
        """What would be done with it, for observe mode."""
        if pod in self.replaceable(now):
            return "have it replaced now"
        if pod in self.at_most_one(now):
            return "restart the VM, and free it once that proves it off"
        if pod.chosen_toleration is not None:
            return "leave it for as long as its toleration says"
        why = why_not_twice(pod, self.around) or "it is terminating"
        return f"leave it to Kubernetes, since {why}"


def dead_since(node: Node, fault: Fault | None) -> datetime | None:
    """Gives the time of a node's last heartbeat, once enough scans have seen its fault."""
    return silence.last_heartbeat(node, fault) if fault and fault.confirmed else None


def due(since: datetime, spells: Sequence[Spell], rules: Rules) -> datetime:
    return blind.seen_for(since, rules.workloads.failover_after, spells)


def brought_forward(fault: Fault, dead: DeadNode, rules: Rules, now: datetime) -> Fault:
    """Only a restart is: its end proves that the pods are off, and it destroys nothing."""
    first = next(iter(ladder.steps(rules, fault, dead.node, None)), None)
    if (
        first is None
        or STEPS[first].wipes_disk
        or dead.due >= fault.due
        or not dead.at_most_one(now)
    ):
        return fault
    return replace(fault, due=dead.due, wipe_due=fault.due)


def is_back(node: Node, history: NodeHistory | None) -> bool:
    """Says whether the node reports again. No time that it gives itself is asked."""
    return not (node.problem or health.is_quiet(node, history.sightings if history else ()))


def is_clean(node: Node, pods: Sequence[Pod], back_for: timedelta) -> bool:
    """Says whether a node that is back has let go of its old pods, or has had time enough."""
    leaving = any(pod.terminating for pod in pods if not pod.stays)
    attached = node.volumes and not any(pod.claims for pod in pods)
    return not (leaving or attached) or back_for >= _TO_CLEAN_UP


def ending(failover: Failover, node: Node | None, now: datetime, *, tainted: bool) -> str | None:
    """Says why the failover is over, if it is."""
    if node is None:
        return "The Node is gone."
    if failover.back_since and not tainted:
        return "The node reports again."
    if failover.idle_since and now - failover.idle_since >= _TO_START_ELSEWHERE:
        taint = " Our out-of-service taint is lifted if the node comes back." * tainted
        return f"Its VM is off, and no pod is left to free.{taint}"
    return None
