"""Holds what has been read of some workloads, and answers questions about their pods."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from shared.model.kube_objects import Pod
from shared.workloads import operators
from shared.workloads.budgets import Budget
from shared.workloads.controllers import Controller
from shared.workloads.operators import Moves
from shared.workloads.selectors import Selector
from shared.workloads.storage import Loss, Volume


@dataclass(frozen=True, slots=True, kw_only=True)
class Workloads:
    """Workloads holds what one pass has read about some pods' controllers, budgets and volumes."""

    #: Holds all the pods of each workload. A workload that is missing here is not known.
    pods: Mapping[str, Sequence[Pod]] = field(default_factory=dict)
    #: Holds the controllers by name. One that is None is gone; one that is missing was not read.
    controllers: Mapping[str, Controller | None] = field(default_factory=dict)
    #: Holds the budgets that cover each pod, by the pod's UID.
    budgets: Mapping[str, Sequence[Budget]] = field(default_factory=dict)
    #: Holds the volumes by their claims.
    volumes: Mapping[str, Volume] = field(default_factory=dict)
    #: These nodes are cordoned, and so may lose their pods too.
    cordoned: Collection[str] = frozenset()
    #: Holds the selectors of Services and of controllers, by namespace and then by name.
    selectors: Mapping[str, Mapping[str, Selector]] = field(default_factory=dict)
    #: Says, by a Pending pod's UID, whether an autoscaler has said that it adds a node for it.
    scale_ups: Mapping[str, bool] = field(default_factory=dict)
    #: Says whether an autoscaler may still answer for the others.
    autoscaled: bool = False
    #: Names, by a pod's UID, the quota that has no room for both the pod and its replacement.
    beyond_quota: Mapping[str, str] = field(default_factory=dict)
    #: Says why a read was refused, if a person must fix that.
    refusal: str | None = None

    def controller(self, pod: Pod) -> Controller | None:
        """Returns the pod's top controller, or None if that is gone or could not be read."""
        return self.controllers.get(pod.workload or "")

    def wants_no_pods(self, workload: str | None) -> bool:
        """Says whether the workload has been deleted, or scaled to nothing."""
        controller = self.controllers.get(workload or "")
        return workload in self.controllers and not (controller and controller.replicas)

    def peers(self, pod: Pod) -> list[Pod]:
        """Returns the other pods that the pod's controller keeps, on any node or on none yet."""
        return [
            other
            for other in self.pods.get(pod.workload or "", ())
            if other.uid != pod.uid and not (other.terminating or other.finished or other.orphaned)
        ]

    def serving_peers(self, pod: Pod) -> list[Pod]:
        """Returns the peers that go on serving when this pod's node has gone."""
        return [
            peer
            for peer in self.peers(pod)
            if peer.ready and peer.node != pod.node and peer.node not in self.cordoned
        ]

    def is_last(self, pod: Pod) -> bool:
        """Says whether the loss of the pod's node leaves its workload no Ready pod to rely on."""
        return pod.serving and pod.workload in self.pods and not self.serving_peers(pod)

    def leaves_in_turn(self, pod: Pod, on_its_node: int) -> bool:
        """Says whether a budget keeps some of a workload's pods until others have been replaced.

        `on_its_node` counts the workload's Ready pods there.
        """
        return any(0 < budget.allowed < on_its_node for budget in self.budgets.get(pod.uid, ()))

    def stuck_budget(self, pod: Pod) -> Budget | None:
        """Returns a budget that refuses the pod's eviction although all of its pods are Ready."""
        budgets = self.budgets.get(pod.uid, ())
        return next((b for b in budgets if pod.ready and b.is_whole and b.allowed < 1), None)

    def moved_by(self, pod: Pod) -> str | None:
        """Names the operator that will remove the pod's budget, or move the pod in spite of it."""
        operator = operators.operator_of(pod)
        no_successor = operators.moves(pod) is Moves.AFTER_SWITCHOVER and not self.peers(pod)
        return operator.name if operator and not no_successor else None

    def has_own_disk(self, pod: Pod) -> bool:
        """Says whether the pod has a volume that only one node can mount, or an unknown one."""
        volumes = (self.volumes.get(claim) for claim in pod.claims)
        return any(not (volume and volume.shareable) for volume in volumes)

    def local_claim(self, pod: Pod) -> str | None:
        """Returns a claim of the pod whose data is on its node's own disk."""
        volumes = (self.volumes.get(claim) for claim in pod.claims)
        return next((v.claim for v in volumes if v and v.is_local_to(pod.node)), None)

    def losses(self, pod: Pod) -> list[Loss]:
        """Returns all that the pod would lose by its eviction, the worst first."""
        found = [Loss.NO_CONTROLLER] if pod.workload is None else []
        if pod.claims and self.local_claim(pod):
            found.append(Loss.LOCAL_VOLUME)
        return [*found, Loss.EMPTY_DIR] if pod.empty_dir else found


def is_batch(pod: Pod) -> bool:
    """Says whether the pod does a piece of work and ends, as a Job's or a workflow's does."""
    if pod.kind in ("Job", "CronJob"):
        return True
    return pod.runs_to_end and not operators.operator_of(pod)


def is_working(pod: Pod) -> bool:
    """Says whether the pod is in the middle of a piece of work, which an eviction would undo."""
    return pod.phase == "Running" and is_batch(pod)


def serves(pod: Pod) -> bool:
    """Says whether the pod is of a workload that is down for as long as it has no Ready pod."""
    return pod.workload is not None and not (pod.stays or is_batch(pod))
