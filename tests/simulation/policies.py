"""Random policies. Their waits are short and their looks are few, so that a seed is cheap."""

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


def draw(dice, for_workloads):
    """Draws with the second dice what is done for workloads. Most often that is the default."""
    pick, ladder = dice.choice, dice.choice(_LADDERS)
    responses = ("repair", "repair", "repair", "alert")
    surge, failover = for_workloads.choice(_POWERS)
    return {
        "mode": "observe" if dice.random() < 0.04 else "enforce",
        "health": {
            "checks": pick((2, 2, 3)),
            "silent_after": "2m",
            "repair_after": pick(("1m", "2m")),
            "report_within": "2m",
            "never_joined_after": "2m",
            "flapping": {"action": pick(responses), "drops": 2, "window": "10m", "ready_for": "3m"},
            "conditions": {
                "KernelDeadlock": {"action": pick(responses), "after": "1m"},
                "GPUMissing": {"action": "repair", "after": "1m", "first_step": ladder[-1]},
            },
        },
        "repair": {
            "ladder": ladder,
            "attempts": pick((1, 2, 3)),
            "recover_within": pick(("1m", "2m")),
            "ready_for": pick(("30s", "1m")),
            "time_limit": pick(("8m", "20m")),
            "operation_timeout": "8m",
            "unconfirmed_wait": "4m",
            "replace_within": "7m",
            "drain_timeout": for_workloads.choice(("2m", "4m")),
            "detach_timeout": "1m",
            "check_every": pick(("40s", "1m")),
        },
        "guards": {
            "max_unhealthy": pick(("20%", "50%", "100%", "100%")),
            "settle_for": "2m",
            "one_at_a_time_for": "4m",
            "max_in_flight": pick(("10%", "1", "2", "50%")),
            "rate": {"repairs": pick((1, 2, 10, 10)), "per": "15m"},
            "node_rate": {"repairs": pick((1, 1, 2, 3)), "per": "1h"},
            "drain_counts_for": "4m",
            "aks_repair_quiet": "3m",
            "aks_repair_wait": "6m",
            "platform_wait": "4m",
            "shared_fault_within": "3m",
            "max_hold": "8m",
            "max_scan_age": "3m",
            "approval": {"steps": pick(([], [], [], ladder[-1:])), "timeout": "4m"},
        },
        "drain": {
            "events": {
                "freeze": pick(("ignore", "drain")),
                "reboot": pick(("ignore", "drain")),
            },
            "lead_time": pick(("2m", "4m")),
            "spot_taint": dice.random() < 0.8,
            "max_optional": pick(("10%", "1", "2")),
            "delete_blocked_pods": dice.random() < 0.5,
            "delete_emptydir_data": for_workloads.random() < 0.15,
            "job_wait": "1m",
            "overstay_after": "5m",
            "check_every": "30s",
            "idle_check_every": "2m",
        },
        "workloads": {"surge": surge, "failover": failover},
        "app": {
            "scan_every": "1m",
            "inventory_every": "5m",
            "sweep_every": pick(("3m", "5m", "5m")),
            "alerts_every": "10m",
            "poll_every": "1m",
        },
    }
