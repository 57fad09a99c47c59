"""The times of the comparison, which are the same for all three ways.

What takes seconds in a real cluster is not scaled: a pod's start, stop and grace, a Preempt's
notice, and the 5 s after which kubectl and nodemend try an eviction again. Waits of minutes are
divided by `speedup`, whether they are Azure's, Kubernetes', AKS's or nodemend's.
"""

from dataclasses import dataclass

from benchmarks import stage
from sandbox import AZURE_PACE, Pace
from sandbox.folder import Json
from shared.policy.layers import merge
from shared.policy.units import parse_duration

#: The waits of the policy that a cell sits through. The others are limits that none reaches.
_WAITS = {
    "health": ("repair_after", "report_within"),
    "repair": ("retry_after", "ready_for", "check_every"),
    "guards": ("vm_recheck",),
    "drain": ("job_wait", "idle_check_every"),
    "workloads": ("failover_after",),
    "app": ("scan_every", "sweep_every"),
}
#: Each cell stands for a cluster with one bad node. Side by side, they would hold each other up.
_NO_CAPS = {
    "max_unhealthy": "100%",
    "many_unhealthy": 1000,
    "max_in_flight": "100%",
    "rate": {"repairs": 1000},
}
#: The name of a pool whose zone fails ends in this. Such a pool keeps the default breaker.
ZONAL = "z"
#: The fault of the Ready node that is repaired. By default it only raises an alert.
CONDITION = "KernelDeadlock"


@dataclass(frozen=True)
class Times:
    speedup: int = 6
    #: A Redeploy's notice, and the time for the drain before a repair. Both are really 10 min.
    drain: float = 100
    preempt_notice: float = 30
    #: A cell waits this long for its workload, once the VM is back or gone.
    recovery: float = 60

    @property
    def pace(self) -> Pace:
        return Pace(
            boot=60 / self.speedup,
            unknown_after=50 / self.speedup,
            toleration=300 / self.speedup,
            health_report=AZURE_PACE.health_report / self.speedup,
            # The Events of cells that are over would slow down every read of Events.
            event_ttl=self.drain + self.recovery,
        )

    @property
    def scan(self) -> float:
        """nodemend looks at the nodes this often, and so does AKS's own repair here."""
        return 30 / self.speedup

    @property
    def aks_repairs_after(self) -> float:
        """AKS restarts a VM that has not been Ready for 5 min. This counts from the hang."""
        return (50 + 300) / self.speedup

    @property
    def blip(self) -> float:
        """This lasts until failover has restarted the VM, and ends before the VM is back."""
        return 180 / self.speedup

    @property
    def new_for(self) -> float:
        """A node counts towards the breaker only when it is older than `health.repair_after`."""
        return 300 / self.speedup

    @property
    def zone_outage(self) -> float:
        """This lasts until Kubernetes alone has replaced the slowest pod that it can."""
        return 540 / self.speedup

    def policy(self) -> Json:
        """Returns what is laid over the default policy."""
        default = stage.policy()
        scaled = {
            section: {key: self._scaled(default[section][key]) for key in keys}
            for section, keys in _WAITS.items()
        }
        breaker = default["guards"]["max_unhealthy"]
        return merge(
            scaled,
            {
                "health": {"conditions": {CONDITION: {"action": "repair", "after": "0s"}}},
                "repair": {"drain_timeout": f"{self.drain:g}s"},
                "guards": _NO_CAPS,
                "pools": {f"*{ZONAL}": {"guards": {"max_unhealthy": breaker}}},
            },
        )

    def _scaled(self, duration: str) -> str:
        return f"{parse_duration(duration).total_seconds() / self.speedup:g}s"
