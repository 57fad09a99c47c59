"""Lists what the simulation must be able to reach, by the names in an Outcome's tally."""

from tests.simulation.bad_rows import KINDS
from tests.simulation.catalogue import SHAPES
from tests.simulation.disruptions import EVENTS, FAULTS
from tests.world.outages import HOWS, SERVICES

_BY_HEADING = {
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
    "deleted row": ("events", "drain", "repair", "ledger", "snapshot", "node"),
    "instances": ("one more", "one lost"),
    "clusters": ("two",),
    "checked": (
        *("drained at once", "drained in time", "repaired or alerted on", "bad row alerted on"),
        *("eviction under a budget", "reboot under a budget", "reboot of a Ready node"),
        *("removal of data", "wipe of a local volume", "release", "failover's removal"),
        *("failover's deletion on record", "NoExecute taint", "NoSchedule taint"),
    ),
    "workload": SHAPES,
    "disruption": (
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
EXPECTED = {f"{heading}: {name}" for heading, names in _BY_HEADING.items() for name in names}

_WITH_DRAINERS = {
    "kubectl": ("succeeded", "failed", "refused"),
    "kured": ("succeeded", "failed"),
    "cluster-autoscaler": ("succeeded", "failed", "refused"),
    "karpenter": ("succeeded", "failed", "refused"),
    "upgrader": ("succeeded", "failed", "refused"),
    "drain": ("drained", "abandoned", "cancelled"),
    "alert": ("upgrade_ended", "upgrade_unprotected"),
    "checked": (
        *("budget made", "budget without a cause", "released pod without a cause"),
        *("release for a drainer", "stuck alert", "calm upgrade", "lone replica"),
    ),
    "disruption": (
        *("interrupt", "drain_again", "observe", "switch_off", "pause", "cancel", "add_budget"),
        *("roll_out", "fill_the_cluster", "lose_the_watch", "stop_the_app", "event", "fault"),
    ),
}
#: The stories of `--drainers` must be able to reach these.
AMONG_DRAINERS = {f"{head}: {name}" for head, names in _WITH_DRAINERS.items() for name in names}

_WITH_DEAD_NODES = {
    "call": ("power-off", "start"),
    "powered off": ("started again", "left to a person", "no start was due"),
    "checked": (
        *("approval for a node that is down", "approval for a drained node"),
        *("deletion with no grace", "pod moved on Azure's word"),
    ),
    "disruption": (
        *("lose_host", "zone_outage", "network_fault", "foreign_event", "share_our_event"),
        *("revoke_the_right", "start_by_hand", "cancel", "stop_a_service", "reboot_by_itself"),
    ),
    "accident": ("crash in a fence",),
}
#: The stories of `--dead-nodes` must be able to reach these.
WITH_DEAD_NODES = {f"{head}: {name}" for head, names in _WITH_DEAD_NODES.items() for name in names}

#: About one seed in five, or more, reaches each of these. test_rare_paths.py reaches the others.
COMMON = {
    *("route: eventgrid", "route: condition", "route: eventgrid and condition"),
    *("attempt: succeeded", "repair: handed_over", "drain: drained", "drain: partial"),
    *("repaired for: not_ready", "repaired for: condition", "alert: blind_spell"),
    *("accident: notice delivered twice", "accident: notice overtaken"),
    *("accident: crash", "accident: stall", "accident: storage error"),
    *("accident: API server error", "checked: repaired or alerted on"),
}
