"""Works out from the moments of a failover how much of its time was nodemend's own. It is pure."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Timeline:
    """A Timeline has the moments of one failover. One that never came is infinite."""

    hang: float
    #: This is the node's last heartbeat plus `workloads.failover_after`.
    due: float
    #: nodemend evicted the pod, or asked ARM for the fence.
    acted: float
    serving: float
    #: The next are None where the case has no such step.
    approved: float | None = None
    fenced: float | None = None
    #: The node had the out-of-service taint, and the old pod was gone.
    freed: float | None = None

    @property
    def down(self) -> float:
        """Returns the seconds from the hang until a pod was Ready on another node."""
        return self.serving - self.hang

    @property
    def waits(self) -> dict[str, float]:
        """Returns the seconds for which each of nodemend's moves was due and not yet made."""
        spans = {
            "to act": (self.due, self.acted),
            "to approve": (self.acted, self.approved),
            "to free the pod": (self.fenced, self.freed),
        }
        return {
            name: math.inf if math.isinf(end) else end - start
            for name, (start, end) in spans.items()
            if start is not None and end is not None
        }

    @property
    def idle(self) -> float:
        """Returns the time in which nodemend could have acted and had not."""
        return sum(max(0, seconds) for seconds in self.waits.values())
