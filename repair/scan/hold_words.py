"""How each hold is told: how grave it is, what ends it, and what a person can do. Pure."""

from dataclasses import dataclass

from shared.model.reasons import Hold, Severity

_WAIT = "Nothing, unless a workload cannot wait."
_MARK = "If that is over, remove the mark."
ONE_CAUSE = "Look for one cause: a firewall rule, a route, DNS, a bad rollout."
RUN_DOCTOR = "Run `nodemend doctor`."


@dataclass(frozen=True, slots=True)
class Words:
    #: Completes "It is held until ...", where no time is known.
    until: str = "that changes"
    advice: str = _WAIT
    #: It is critical all the same while a workload has no Ready pod.
    severity: Severity = "warning"
    title: str = "Node is held back"
    #: It passes without anybody's doing, so it is no news of a node that was told of already.
    passes: bool = False


_PASSING = Words(passes=True)

WORDS: dict[str, Words] = {
    Hold.EXEMPT_TAINT: Words("the taint goes", "Nothing, if it is off on purpose.", "info"),
    Hold.SKIPPED: Words(
        "the mark goes", "Nothing, if it is in hand.", "info", "Skipped node is unhealthy"
    ),
    Hold.ALERT_ONLY: Words("the policy changes", "Look at the node.", title="Node has a problem"),
    Hold.NODE_DELETING: Words(
        "its Node is gone", "If it stays, look at the Node's finalizers.", "info", passes=True
    ),
    Hold.UPGRADING: Words("the upgrade ends", "Check that the upgrade is still going on."),
    Hold.QUARANTINED: Words("the label goes", _MARK),
    Hold.OTHER_ACTOR: Words("the mark goes", _MARK),
    Hold.NO_VM: Words(
        "its Node names a VM", "Fix it by hand, or delete it.", title="Unhealthy node has no VM"
    ),
    Hold.FOREIGN_VM: Words(
        "its Node names a VM of the cluster",
        "The node may be compromised.",
        "critical",
        "Node claims a foreign VM",
    ),
    Hold.DUPLICATE_VM: Words(
        "only one Node claims the VM",
        "Delete the Node that is wrong.",
        "critical",
        "Two nodes claim one VM",
    ),
    Hold.CLUSTER_STOPPED: Words("the cluster is started", "Nothing, if that is meant.", "info"),
    Hold.POOL_STOPPED: Words("the pool is started", "Nothing, if that is meant.", "info"),
    Hold.VM_EVICTED: Words("its Node is gone", severity="info", passes=True),
    Hold.VM_GONE: Words("its Node is gone", severity="info", passes=True),
    Hold.VM_STOPPED: Words("somebody starts the VM", "Start the VM, or delete the machine."),
    Hold.HANDED_OVER: Words("it is well or handed back", "Fix or delete the machine."),
    Hold.PAUSED: Words("the pause ends", "`nodemend status` shows the pause."),
    Hold.BREAKER_OPEN: Words("fewer nodes are unhealthy", ONE_CAUSE),
    Hold.SETTLING: _PASSING,
    Hold.ONE_AT_A_TIME: Words("the repair before it ends", passes=True),
    Hold.NETWORK_FAULT: Words("the others are back", ONE_CAUSE),
    Hold.UNREADABLE: Words("that can be read", RUN_DOCTOR, passes=True),
    Hold.UNREADABLE_NODE: Words(
        "its Node can be read", "Correct that value.", title="A Node cannot be read"
    ),
    Hold.AWAITING_REPORTS: Words(advice=RUN_DOCTOR, passes=True),
    Hold.CLUSTER_BUSY: Words("that operation ends", "Check that it is still going on."),
    Hold.CHANGE_FREEZE: Words("the freeze ends"),
    Hold.OUTSIDE_WINDOW: Words("a window opens"),
    Hold.AKS_REPAIRING: _PASSING,
    Hold.HOST_FAILED: _PASSING,
    Hold.PLATFORM_EVENT: Words(severity="info", passes=True),
    Hold.VM_UPDATING: _PASSING,
    Hold.VM_BOOTING: _PASSING,
    Hold.NODE_RATE: Words(
        advice="Look for the cause, often a workload: `nodemend evidence`.",
        severity="critical",
        title="Node keeps breaking",
    ),
    Hold.MAX_IN_FLIGHT: Words("another repair or drain ends", passes=True),
    Hold.MAX_RATE: _PASSING,
    Hold.NOT_IN_POOL: Words("AKS lists its VM", "Fix or delete the machine."),
    Hold.POOL_BUSY: Words("the change to its pool ends", passes=True),
    Hold.POOL_FAILED: Words("that operation is finished", "Finish or repeat that operation."),
}


def words_for(reason: str) -> Words:
    """A hold that has no words of its own is told all the same."""
    return WORDS.get(reason) or Words()
