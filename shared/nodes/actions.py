"""What one pass of a drain does with one pod, and why. Words are made from these last. Pure."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from shared.model.copying import replace
from shared.model.incidents import PodLeft, WhyLeft
from shared.model.models import Eviction, Pod


class Do(Enum):
    EVICT = auto()
    #: Its ReplicaSet is to let it go, and so start another.
    RELEASE = auto()
    #: Its replacement cannot come, so its ReplicaSet is to take it back.
    GIVE_BACK = auto()
    WAIT = auto()


class Why(Enum):
    """Why a pod is not evicted in this pass: the code that is stored, and the words for it.

    `{}` in the words stands for the action's `about`.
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
    GIVEN_TIME = "deferred", "it has {}, and gets what time there is"
    JOB = "deferred", "its Job is given time to finish"
    SWITCHOVER = "deferred", "{} is to make another pod the primary first"
    REPLACING = "replacing", "its replacement is starting"
    GIVEN_BACK = "queued", "it goes back to its ReplicaSet first"
    UNREAD = "queued", "its workload and its budgets could not be read"
    LOAD_BALANCERS = "queued", "the node is leaving its load balancers"
    CRITICAL = "queued", "it is critical, and goes last"
    UNSURE = "queued", "evicting it costs service or data, so it waits while {} cannot go"
    NO_SPARE = "budget", "the budget {} has no pod to spare"
    EVICT_IN_TURN = "queued", "what can be spared of the budget {} first"
    REBOOT_IN_TURN = "holds_reboot", "it stays, and what can be spared of the budget {} first"
    UNKNOWN_BUDGET = "holds_reboot", "it stays, and its budgets could not be read"
    OVER_BUDGET = "holds_reboot", "it stays, and a reboot would break the budget {}"

    def __init__(self, code: WhyLeft, words: str) -> None:
        self.code, self.words = code, words


@dataclass(frozen=True, slots=True)
class PodAction:
    pod: Pod
    do: Do
    #: Set for all but an eviction, unless the API server's refusal is the reason.
    why: Why | None = None
    about: str = ""
    #: The API server's last answer. On an eviction, it is that of a dry run.
    refusal: PodLeft | None = None
    #: Where surge is on: why its replacement is not started first.
    not_surged: str | None = None

    @property
    def stays(self) -> bool:
        """Says whether the pod is left on the node for good."""
        return self.why is not None and self.why.code in ("spared", "holds_reboot")

    def left(self) -> PodLeft:
        """Gives what is stored of a pod that is not evicted."""
        if self.refusal:
            return self.refusal
        assert self.why
        detail = self.why.words.format(self.about)
        left = PodLeft(pod=self.pod.label, uid=self.pod.uid, reason=self.why.code, detail=detail)
        return replace(left, stops_by=self.pod.stops_by) if self.why is Why.TERMINATING else left


#: By the pod's UID.
type Plan = dict[str, PodAction]


def wait(pod: Pod, why: Why, about: str = "") -> PodAction:
    return PodAction(pod, Do.WAIT, why, about)


def pods_to(do: Do, plan: Plan) -> list[Pod]:
    return [action.pod for action in plan.values() if action.do is do]


def answered(pod: Pod, answer: Eviction, retry_at: datetime | None = None) -> PodLeft:
    """Gives what is stored of a pod whose eviction was sent."""
    # Even for a pod that is gone, since only a listing can tell that the node is empty.
    if answer.outcome == "accepted" or answer.outcome == "gone":
        return wait(pod, Why.TERMINATING).left()
    return PodLeft(
        pod=pod.label, uid=pod.uid, reason=answer.outcome, detail=answer.detail, retry_at=retry_at
    )
