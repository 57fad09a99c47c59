"""The simulation's policies. Their waits are short and their checks few, so that a run is cheap."""

from shared.policy.layers import merge

_LADDERS = (
    *[["restart", "reimage", "redeploy"]] * 4,
    ["restart", "redeploy", "reimage"],
    ["redeploy", "reimage"],
    ["reimage", "restart"],
    ["restart", "replace"],
    ["restart", "reimage", "redeploy", "replace"],
    ["replace"],
)
#: Whether surge is on, and whether failover is.
_POWERS = (*[(False, False)] * 3, (True, False), (False, True), *[(True, True)] * 2)

#: A scenario's policy. The judges read a policy as a plain document, so it names all that they use.
BASE = {
    "mode": "enforce",
    "health": {
        "checks": 2,
        "silent_after": "2m",
        "repair_after": "1m",
        "report_within": "2m",
        "never_joined_after": "2m",
        "flapping": {"action": "repair", "drops": 2, "window": "10m", "ready_for": "3m"},
        "conditions": {
            "KernelDeadlock": {"action": "repair", "after": "1m"},
            "GPUMissing": {"action": "repair", "after": "1m"},
        },
    },
    "repair": {
        "ladder": ["restart", "reimage", "redeploy"],
        "attempts": 3,
        "recover_within": "2m",
        "ready_for": "30s",
        "time_limit": "20m",
        "operation_timeout": "8m",
        "unconfirmed_wait": "4m",
        "replace_within": "7m",
        "drain_timeout": "2m",
        "detach_timeout": "1m",
        "approve_own_events": False,
        "check_every": "40s",
    },
    "guards": {
        "max_unhealthy": "100%",
        "settle_for": "2m",
        "one_at_a_time_for": "4m",
        "max_in_flight": "1",
        "rate": {"repairs": 10, "per": "15m"},
        "node_rate": {"repairs": 3, "per": "1h"},
        "drain_counts_for": "4m",
        "aks_repair_quiet": "3m",
        "aks_repair_wait": "6m",
        "platform_wait": "4m",
        "shared_fault_within": "3m",
        "max_hold": "8m",
        "max_scan_age": "3m",
        "approval": {"steps": [], "timeout": "4m"},
    },
    "drain": {
        "events": {"freeze": "ignore", "reboot": "ignore"},
        "lead_time": "2m",
        "max_optional": "1",
        "delete_emptydir_data": False,
        "job_wait": "1m",
        "overstay_after": "5m",
        "stuck_after": "3m",
        "assist_timeout": "15m",
        "check_every": "30s",
        "idle_check_every": "2m",
    },
    "workloads": {
        "surge": False,
        "failover": False,
        "fence": "restart",
        "assist_drains": False,
        "protect_upgrades": False,
    },
    "app": {
        "scan_every": "1m",
        "inventory_every": "5m",
        "sweep_every": "3m",
        "alerts_every": "10m",
        "poll_every": "1m",
    },
}

#: Other drainers do not wait for us, so among them the checks are as frequent as by default.
AMONG_DRAINERS = {
    "drain": {"stuck_after": "1m", "assist_timeout": "3m", "check_every": "5s"},
    "workloads": {"assist_drains": True, "protect_upgrades": True},
    "app": {"sweep_every": "2m", "poll_every": "10s"},
}

FOR_DEAD_NODES = {
    "repair": {"approve_own_events": True},
    "workloads": {"failover": True, "fence": "power_off"},
}
#: These waits outlast Azure's own hold on a restart, as the defaults do.
AT_AZURES_PACE = {
    "repair": {"time_limit": "30m", "operation_timeout": "20m", "unconfirmed_wait": "20m"}
}


def draw(dice, for_workloads):
    """Returns a seed's policy. The second dice draw what is done for workloads."""
    pick, ladder = dice.choice, dice.choice(_LADDERS)
    responses = ("repair", "repair", "repair", "alert")
    surge, failover = for_workloads.choice(_POWERS)
    drawn = {
        "mode": "observe" if dice.random() < 0.04 else "enforce",
        "health": {
            "checks": pick((2, 2, 3)),
            "repair_after": pick(("1m", "2m")),
            "flapping": {"action": pick(responses)},
            "conditions": {
                "KernelDeadlock": {"action": pick(responses)},
                "GPUMissing": {"first_step": ladder[-1]},
            },
        },
        "repair": {
            "ladder": ladder,
            "attempts": pick((1, 2, 3)),
            "recover_within": pick(("1m", "2m")),
            "ready_for": pick(("30s", "1m")),
            "time_limit": pick(("8m", "20m")),
            "drain_timeout": for_workloads.choice(("2m", "4m")),
            "approve_own_events": dice.random() < 0.4,
            "check_every": pick(("40s", "1m")),
        },
        "guards": {
            "max_unhealthy": pick(("20%", "50%", "100%", "100%")),
            "max_in_flight": pick(("10%", "1", "2", "50%")),
            "rate": {"repairs": pick((1, 2, 10, 10))},
            "node_rate": {"repairs": pick((1, 1, 2, 3))},
            "approval": {"steps": pick(([], [], [], ladder[-1:]))},
        },
        "drain": {
            "events": {"freeze": pick(("ignore", "drain")), "reboot": pick(("ignore", "drain"))},
            "lead_time": pick(("2m", "4m")),
            "spot_taint": dice.random() < 0.8,
            "max_optional": pick(("10%", "1", "2")),
            "delete_blocked_pods": dice.random() < 0.5,
            "delete_emptydir_data": for_workloads.random() < 0.15,
        },
        "workloads": {
            "surge": surge,
            "failover": failover,
            "fence": pick(("restart", "power_off")),
        },
        "app": {"sweep_every": pick(("3m", "5m", "5m"))},
    }
    return merge(BASE, drawn)


def draw_for_dead_nodes(dice):
    """Returns what is laid over a seed's policy where failover is the point."""
    drawn = {
        "repair": {"approve_own_events": dice.random() < 0.75},
        "workloads": {"fence": "power_off" if dice.random() < 0.8 else "restart"},
        "guards": {"max_unhealthy": dice.choice(("20%", "20%", "50%", "100%"))},
        "app": {"scan_every": dice.choice(("30s", "1m"))},
    }
    if dice.random() < 0.8:  # a power-off takes the place of a restart that comes first
        ladder = dice.choice(_LADDERS[:5])
        drawn["repair"]["ladder"] = ladder
        drawn["health"] = {"conditions": {"GPUMissing": {"first_step": ladder[-1]}}}
        drawn["guards"]["approval"] = {"steps": dice.choice((*[[]] * 7, ["restart"]))}
    return merge(FOR_DEAD_NODES, drawn)
