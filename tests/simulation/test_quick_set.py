"""The seeds that CI runs. `python -m tests.simulation` runs more."""

from tests.simulation.bad_rows import KINDS
from tests.simulation.catalogue import SHAPES
from tests.simulation.seed import simulate
from tests.simulation.troubles import EVENTS, FAULTS
from tests.world.outages import HOWS, SERVICES

#: The last twelve reach what is rare, such as an outage of an hour.
SEEDS = [*range(70), 91, 171, 159, 871, 1076, 1423, 1499, 1516, 1575, 1674, 1876, 1968]
#: Each of these once found a fault.
SEEDS += [1715, 4317, 5324, 5910, 6280, 6416, 7048, 7085, 10266, 13524, 14679, 19049, 32241]
SEEDS += [722, 1018, 11368, 57663, 59426, 63202, 66654, 70977, 94032, 94707]

REACHED = {
    "fault": FAULTS,
    "repaired for": ("not_ready", "silent", "never_joined", "condition", "flapping"),
    "event": EVENTS,
    "route": ("eventgrid", "condition", "eventgrid and condition"),
    "call": ("restart", "reimage", "redeploy", "replace"),
    "cured by": ("restart", "reimage", "redeploy", "replace"),
    "attempt": ("succeeded", "failed", "lost", "put_off"),
    "repair": ("recovered", "replaced", "handed_over", "exempt", "gone", "observed"),
    "drain": ("drained", "partial", "missed", "cancelled", "observed", "stored late in a storm"),
    "approval": ("given", "denied"),
    "run": ("lost", "terminated"),
    "alert": (
        "breaker_open",
        "breaker_cleared",
        "node_rate",
        "unreadable",
        "scan_failed",
        "blind_spell",
        "unreadable_row",
    ),
    "outage": (*(f"{service} {how}" for service in SERVICES for how in HOWS), "over half an hour"),
    "bad row": KINDS,
    "instances": ("one more", "one lost"),
    "clusters": ("two",),
    "checked": (
        *("drained at once", "drained in time", "repaired or told", "bad row told"),
        *("eviction under a budget", "reboot under a budget", "reboot of a Ready node"),
        *("removal of data", "wipe of a local volume", "release", "failover's removal"),
        *("failover's deletion on record", "NoExecute taint", "NoSchedule taint"),
    ),
    "workload": SHAPES,
    "trouble": (
        *("aks_repair", "aks_cordon", "cordon", "uncordon", "pause", "upgrade", "host_failure"),
        *("delete_vm", "instance id reused", "change at the last moment"),
        *("register_again", "restless_fault", "healed unseen", "preempt_operation"),
        *("roll_out", "delete_deployment", "cancel_events", "crash_a_pod"),
        *("failed_reboot", "unrelated_success", "status_without_lease"),
    ),
    "accident": (
        *("crash", "crash after ARM accepted", "stall", "engine error", "API server error"),
        *("ARM error", "ARM error after the write"),
        *("storage error", "storage error after the write"),
        *("activity delivered twice", "notice delivered twice", "notice overtaken"),
    ),
}


def test_the_invariants_hold_and_the_seeds_reach_every_fault_step_and_outcome():
    """One more call in the app moves the rare accidents. The test then searches, which is slow."""
    wanted = {f"{heading}: {name}" for heading, names in REACHED.items() for name in names}
    for seed in SEEDS:
        wanted -= _reached_by(seed)
    for seed in range(70, 2000):
        if wanted and (found := wanted & _reached_by(seed)):
            print(f"Add seed {seed}, which reaches {found}.")
            wanted -= found
    assert wanted == set()


def _reached_by(seed):
    outcome = simulate(seed)
    assert not outcome.broken, outcome.story
    return outcome.tally.keys()


def test_a_seed_tells_the_same_story_every_time():
    assert simulate(7, tell=True) == simulate(7, tell=True)
