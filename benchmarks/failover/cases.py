"""Lists the cases of the part `failover`, each with its policy, its pace and its target."""

from dataclasses import dataclass, field, replace

from sandbox import AZURE_PACE, Pace
from sandbox.folder import Json

#: A pod takes this many seconds from its start until it is Ready.
START_UP = 10
_POWER_OFF = {"workloads": {"fence": "power_off"}}


@dataclass(frozen=True)
class Case:
    """A Case is one workload of one pod, on a node that hangs and that nothing cures."""

    name: str
    what: str
    #: It must serve again this many seconds after the hang.
    target: float
    has_disk: bool = True
    #: This is laid over the default policy with failover on, for its pool.
    rules: Json = field(default_factory=dict)
    pace: Pace = AZURE_PACE


#: Each target is the sum of the waits that nodemend cannot shorten, and 5 to 20 s.
HELD = Case("held", "StatefulSet, the default fence, its restart held", 1090)
#: The longest come first, since the nodes of one cluster hang in this order.
CASES = (
    HELD,
    Case(
        "slow_detach",
        "StatefulSet, `fence: power_off`, a detach of 120 s",
        240,
        rules=_POWER_OFF,
        pace=replace(AZURE_PACE, detach=120),
    ),
    Case(
        "approved",
        "StatefulSet, the default fence, `approve_own_events`",
        180,
        rules={"repair": {"approve_own_events": True}},
    ),
    Case("power_off", "StatefulSet, `fence: power_off`", 150, rules=_POWER_OFF),
    Case("deployment", "Deployment", 75, has_disk=False),
)
#: These run where there is no nodemend. The StatefulSet is watched for as long as the part lasts.
ALONE = (
    Case("alone_stateful_set", "StatefulSet", 0),
    Case("alone_deployment", "Deployment", 420, has_disk=False),
)
