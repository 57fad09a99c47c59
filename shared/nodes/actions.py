"""Defines what one pass of a drain can do with one pod, and why.

Words are made from these values last, and nothing reads the words back.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from shared.model.copying import replace
from shared.model.eviction_progress import PodLeft, WhyLeft
from shared.model.kube_objects import Eviction, Pod


class Do(Enum):
    """Do lists what a pass can do with a pod."""

    EVICT = auto()
    #: Release the pod from its ReplicaSet, which then starts a replacement.
    RELEASE = auto()
    #: Give the pod back to its ReplicaSet, because its replacement cannot start.
    GIVE_BACK = auto()
    WAIT = auto()


class Why(Enum):
    """Why lists the reasons for which a pod is not evicted in this pass.

    Each has the code that is stored, and the words for people. `{}` in the words stands for the
    action's `about`.
    """

    TERMINATING = "terminating", ""
    NO_CONTROLLER = "spared", "no controller would start it again"
    EMPTY_DIR = (
        "spared",
        "its emptyDir data would be lost; drain.delete_emptydir_data allows that",
    )
    LOCAL_VOLUME = "spared", "its volume {} is on this node, so it can start nowhere else"
    PROTECTED = "protected", "it has {}"
    FINISHING = "protected", "it has {}, and is still within its grace period"
    GIVEN_TIME = "deferred", "it has {}, so it is evicted as late as possible"
    JOB = "deferred", "its Job is given time to finish"
    SWITCHOVER = "deferred", "{} is to make another pod the primary first"
    REPLACING = "replacing", "its replacement is starting"
    GIVEN_BACK = "queued", "it goes back to its ReplicaSet first"
    UNREAD = "queued", "its workload and its budgets could not be read"
    LOAD_BALANCERS = "queued", "the node is leaving its load balancers"
    CRITICAL = "queued", "it is system-critical, so it is evicted last"
    UNSURE = "queued", "evicting it causes downtime or loses data, so it waits until {} can go"
    NO_SPARE = "budget", "the budget {} has no pod to spare"
    EVICT_IN_TURN = "queued", "the budget {}"
    REBOOT_IN_TURN = "holds_reboot", "it would stay through the reboot, and the budget {}"
    UNKNOWN_BUDGET = (
        "holds_reboot",
        "it would stay through the reboot, and its budgets could not be read",
    )
    OVER_BUDGET = "holds_reboot", "it stays, and a reboot would break the budget {}"

    def __init__(self, code: WhyLeft, words: str) -> None:
        self.code, self.words = code, words


@dataclass(frozen=True, slots=True)
class PodAction:
    """A PodAction is what one pass does with one pod, and why."""

    pod: Pod
    do: Do
    #: This is set for all but an eviction, unless the API server's refusal is the reason.
    why: Why | None = None
    about: str = ""
    #: This is the API server's last answer. On an eviction, it is that of a dry run.
    refusal: PodLeft | None = None
    #: Where surge is on, this says why the pod's replacement is not started first.
    not_surged: str | None = None

    @property
    def stays(self) -> bool:
        """Says whether the pod is left on the node for good."""
        return self.why is not None and self.why.code in ("spared", "holds_reboot")

    def left(self) -> PodLeft:
        """Returns the record that is stored for a pod that is not evicted."""
        if self.refusal:
            return self.refusal
        assert self.why
        detail = self.why.words.format(self.about)
        left = PodLeft(pod=self.pod.label, uid=self.pod.uid, reason=self.why.code, detail=detail)
        return replace(left, stops_by=self.pod.stops_by) if self.why is Why.TERMINATING else left


#: A Plan holds each pod's action, by the pod's UID.
type Plan = dict[str, PodAction]


def plan_in_turn(pods: Iterable[Pod], decide: Callable[[Pod, int], PodAction]) -> Plan:
    """Asks for each pod's action, and gives `decide` how many of its peers the plan releases."""
    plan: Plan = {}
    releasing: Counter[str | None] = Counter()
    for pod in pods:
        plan[pod.uid] = action = decide(pod, releasing[pod.workload])
        releasing[pod.workload] += action.do is Do.RELEASE
    return plan


def wait(pod: Pod, why: Why, about: str = "") -> PodAction:
    """Returns the action that leaves the pod alone in this pass."""
    return PodAction(pod, Do.WAIT, why, about)


def pods_to(do: Do, plan: Plan) -> list[Pod]:
    """Returns the pods with which the plan does this."""
    return [action.pod for action in plan.values() if action.do is do]


def going(plan: Plan) -> list[Pod]:
    """Returns the pods that the plan evicts, but for those whose dry run was refused."""
    return [pod for pod in pods_to(Do.EVICT, plan) if not plan[pod.uid].refusal]


def answered(pod: Pod, answer: Eviction, retry_at: datetime | None) -> PodLeft:
    """Returns the record that is stored for a pod whose eviction was sent."""
    # A pod that is gone counts as terminating too: only a listing proves that the node is empty.
    if answer.outcome == "accepted" or answer.outcome == "gone":
        return wait(pod, Why.TERMINATING).left()
    return PodLeft(
        pod=pod.label, uid=pod.uid, reason=answer.outcome, detail=answer.detail, retry_at=retry_at
    )
