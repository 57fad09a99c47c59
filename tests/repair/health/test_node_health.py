from datetime import timedelta

import pytest

from cli.without_history import assess_file
from repair.health import node_health
from tests.builders import NOW, ago, broken, condition, node, policy, rules

LINUX = ("restart", "reimage", "redeploy")
DEADLOCK = [condition("KernelDeadlock", "True", ago(6))]
REPAIR_DEADLOCK = "health: {conditions: {KernelDeadlock: {action: repair, first_step: reimage}}}"


def quiet(minutes, **fields):
    return node(lease_renewed=ago(minutes), heartbeat=ago(minutes), **fields)


CASES = {
    "ready": (node(), "none", "healthy", ()),
    "not ready for just under 5 min": (broken(minutes=4.99), "wait", "not_due", ()),
    "not ready for 5 min": (broken(minutes=5), "repair", "not_ready", LINUX),
    "unknown for 5 min": (node(ready="Unknown", since=ago(5)), "repair", "not_ready", LINUX),
    "a transition in the future": (broken(minutes=-60), "wait", "not_due", ()),
    "never posted a status": (node(conditions={}, created=ago(6)), "repair", "not_ready", LINUX),
    "windows": (broken(windows=True), "repair", "not_ready", ("restart", "reimage")),
    "quiet for under 10 min": (quiet(9.9), "none", "healthy", ()),
    "silent, but not for 5 min yet": (quiet(14.9), "wait", "not_due", ()),
    "silent for 5 min": (quiet(15), "repair", "silent", LINUX),
    "old status without a lease": (node(heartbeat=ago(600)), "none", "healthy", ()),
    "old status, fresh lease": (node(heartbeat=ago(600), lease_renewed=NOW), "none", "healthy", ()),
    "old lease, fresh status": (node(lease_renewed=ago(600)), "none", "healthy", ()),
    "silent before it turned unknown": (
        quiet(20, ready="Unknown", since=ago(1)),
        "repair",
        "silent",
        LINUX,
    ),
    "healthy with an exempt taint": (
        node(taints=["ToBeDeletedByClusterAutoscaler"]),
        "none",
        "healthy",
        (),
    ),
    "a shipped condition": (node(also=DEADLOCK), "hold", "alert_only", ()),
    "a condition without a rule": (node(also=[condition("Odd", "True")]), "none", "healthy", ()),
    "an unknown condition": (
        node(also=[condition("KernelDeadlock", "Unknown")]),
        "none",
        "healthy",
        (),
    ),
}


@pytest.mark.parametrize(("given", "action", "reason", "steps"), CASES.values(), ids=CASES)
def test_verdict_on_one_look(given, action, reason, steps):
    verdict = assess_file([given], policy(), NOW).verdict(given.name)
    assert (verdict.action, verdict.reason, verdict.steps) == (action, reason, steps)


def test_a_condition_rule_starts_at_its_own_step():
    verdict = assess_file([node(also=DEADLOCK)], policy(REPAIR_DEADLOCK), NOW).verdict("apps-0")
    assert (verdict.action, verdict.steps) == ("repair", ("reimage", "redeploy"))


def test_a_dead_nodes_stale_condition_does_not_skip_the_restart():
    found = assess_file([broken(also=DEADLOCK)], policy(REPAIR_DEADLOCK), NOW)
    assert found.verdict("apps-0").steps == LINUX


def scans(*looks):
    """Each look is (minutes ago, node). Gives the last history."""
    history, last = None, None
    for minutes, seen in looks:
        history = node_health.observe(
            seen, history, rules().health, now=ago(minutes), last_scan=last
        )
        last = ago(minutes)
    return history


def test_a_healthy_node_has_no_history():
    assert scans((1, node()), (0, node())) is None


def test_one_check_confirms_nothing_and_two_do():
    assert not scans((0, broken())).fault.confirmed
    assert scans((1, broken()), (0, broken())).fault.confirmed


def test_checks_further_apart_than_the_window_are_not_consecutive():
    assert not scans((10.1, broken()), (0, broken())).fault.confirmed


def test_a_ready_check_in_between_starts_the_clock_again():
    fault = scans((8, broken()), (7, broken()), (2, node()), (1, broken()), (0, broken())).fault
    assert fault.since == ago(2)


def test_going_from_false_to_unknown_does_not_start_the_clock_again():
    looks = (6, broken(minutes=6)), (0, node(ready="Unknown", since=ago(1)))
    assert scans(*looks).fault.due == ago(1)


def test_a_node_cannot_date_its_fault_before_the_scan_that_saw_it_well():
    assert scans((1, node()), (0.5, broken(minutes=600))).fault.since == ago(1)


def test_a_name_that_passes_to_another_machine_starts_afresh():
    looks = (1, broken()), (0, broken(uid="another"))
    assert not scans(*looks).fault.confirmed


def test_a_node_whose_clock_is_an_hour_behind_is_not_silent():
    looks = [(minutes, quiet(60 + minutes)) for minutes in (1, 0.5, 0)]
    assert scans(*looks).fault is None


def test_an_unchanged_fault_gives_an_unchanged_history():
    looks = [(minutes, broken()) for minutes in (3, 2, 1)]
    assert scans(*looks) == scans(*looks, (0, broken()))


def flaps(times, every):
    for back in range(times * every, 0, -every):
        yield back, broken(minutes=back)
        for minutes in range(back - 1, back - every, -1):
            yield minutes, node(since=ago(back - 1))


@pytest.mark.parametrize(
    ("times", "every", "kind"), [(3, 5, None), (4, 5, "flapping"), (6, 25, None)]
)
def test_flapping_is_four_drops_within_an_hour(times, every, kind):
    fault = scans(*flaps(times, every)).fault
    assert (fault and fault.kind) == kind


def test_drops_between_two_scans_count_once_each():
    looks = [(9, node())]
    for minutes in (8, 6, 4):
        back = node(since=ago(minutes) - timedelta(seconds=5))
        looks += [(minutes, back), (minutes - 1, back)]
    assert len(scans(*looks).drops) == 3
