"""One seed: troubles strike, the app copes, people mend the rest, and all must come to rest."""

import logging
import random
import traceback
from collections import Counter
from dataclasses import dataclass
from unittest.mock import patch

from shared.model.alert_rows import OUTBOX
from shared.model.reasons import Reason
from shared.model.scheduled_events import VM_EVENTS
from tests.simulation import policies
from tests.simulation.breakdowns import Breakdowns
from tests.simulation.chaos import Chaos
from tests.simulation.diary import Diary
from tests.simulation.judges import Judges
from tests.simulation.violations import BROKE, ENDS, TOLD, Violation, require
from tests.simulation.workload_troubles import WorkloadTroubles
from tests.world.clock import span
from tests.world.world import World, told

#: More than a repair can take under any of the policies, holds and all.
_LONGEST_REPAIR = 90
_TO_COME_TO_REST = 30


@dataclass(frozen=True)
class Outcome:
    seed: int
    tally: Counter
    #: The invariant that was broken, and the whole story of how.
    broken: str | None = None
    story: str = ""
    #: Its last line.
    detail: str = ""


def simulate(seed, *, tell=False, judged_by=Judges):
    dice, tally = random.Random(seed), Counter()
    for_workloads = random.Random(f"workloads {seed}")
    policy = policies.draw(dice, for_workloads)
    world = _world(dice, policy)
    broken = ending = None
    with world, patch.multiple(logging.getLogger("nodemend"), disabled=True, error=_on_error):
        try:
            _play(world, policy, dice, for_workloads, tally, judged_by, is_storm(seed))
        except Violation as violation:
            broken, ending = violation.invariant, str(violation)
        except Exception:
            broken, ending = BROKE, traceback.format_exc()
    _count(world, tally)
    story = (
        f"Seed {seed}, under {policy}\n{world.story()}\n{ending or ''}" if broken or tell else ""
    )
    return Outcome(seed, +tally, broken, story, (ending or "").strip().rpartition("\n")[2])


def is_storm(seed):
    """By its number, so that storms, which are dear and rare, are easy to run by themselves."""
    return seed % 100 == 99


def _on_error(*args, exc_info=None, **kwargs):
    """The log has what the alert `internal_error` says, with a traceback and without the table."""
    if exc_info:
        raise Violation(BROKE, "".join(traceback.format_exception(exc_info)))


def _world(dice, policy):
    conditions = dice.choice(("watch", "watch", "watch", "poll"))
    pools = {"win": 1, "spot": 1}
    world = World(pools, policy, conditions)
    world.host.scales = dice.random() < 0.3
    if dice.random() < 0.06:
        world.add_cluster(pools=pools)
    world.engine.records_jobs = dice.random() < 0.05
    world.grid.cloud_events = dice.random() < 0.5
    for site in world.sites:
        apps = site.add_pool("apps", dice.choice((3, 4)), scale_set=dice.random() < 0.8)
        apps.registers_anew = dice.random() < 0.7
        apps.has_quota = dice.random() < 0.9
        site.pools["spot"].deallocates = dice.random() < 0.3
        site.arm.own_events_via = dice.choice((("eventgrid", "condition"), ("condition",)))
        site.arm.own_event_ids = dice.random() < 0.5
        site.arm.hung_wait = "2m"
    return world


def _play(world, policy, dice, for_workloads, tally, judged_by, storm):
    diary = Diary(world.clock)
    judges = judged_by(world, policy, diary, tally)
    troubles = WorkloadTroubles(
        world,
        dice,
        diary,
        tally,
        judges.expect,
        shops=judges.shops,
        own_dice=for_workloads,
        policy=policy,
    )
    # Dice of their own, so that one more call in the app changes little else of a seed.
    chaos = Chaos(world, random.Random(dice.random()), diary, tally)
    breakdowns = Breakdowns(world, random.Random(dice.random()), diary, tally)
    _plan(troubles, breakdowns, dice, storm)
    while world.now <= (last := max(troubles.last, breakdowns.over)):
        world.run(last - world.now + span(1))

    _wait(world, 10, lambda: not judges.has_more_to_come())

    # No help from outside yet: a repair must end by itself, even on a node that nothing cures.
    started = judges.open_repairs()

    def settled():
        return not (started & judges.open_repairs() or judges.has_more_to_come())

    _wait(world, 10, settled)
    chaos.stop()
    _wait(world, _LONGEST_REPAIR, settled)
    left, unanswered = started & judges.open_repairs(), judges.unanswered()
    require(not left, ENDS, f"{left} never ended")
    require(not unanswered, TOLD, f"{unanswered} were held back for good")

    troubles.put_right()
    _wait(world, _TO_COME_TO_REST, judges.is_at_rest)
    for machine in list(_told_of_a_lost_end(world, diary)):
        troubles.uncordon(machine)
        _wait(world, _TO_COME_TO_REST, judges.is_at_rest)
    judges.check_the_end()
    if diary.bad_rows or any(outage.service == "alerts" for outage in world.outages.all):
        _check_delivery(world)


def _plan(troubles, breakdowns, dice, storm):
    if not storm and (roll := dice.random()) < 0.42:
        breakdowns.plan(troubles.plan_for_workloads(troubles.plan()))
        return
    if storm:
        when, machine = troubles.plan_storm()
        breakdowns.plan_for_storm(when, machine)
    elif roll < 0.5:
        when, machine = troubles.plan_curable_fault()
        breakdowns.plan_for_cure(when, machine)
    else:
        when, machine, notice = troubles.plan_hard_event()
        breakdowns.plan_for_event(when, machine, notice)
        troubles.plan_twist(when, machine, notice)
    troubles.deploy([machine])


def _told_of_a_lost_end(world, diary):
    """While a VM's row is unreadable, the end of its event is kept in an instance's memory."""
    for row in diary.bad_rows:
        ended = row.ended or world.now
        if any(row.began <= crashed <= ended for crashed, _ in world.host.crashes):
            for machine in (machine for site in world.sites for machine in site.machines):
                if row.key == VM_EVENTS.row(machine.id.key) and any(
                    not drain.closed and drain.has_noted(Reason.EVENT_OVERDUE)
                    for drain in machine.world.drains(machine)
                ):
                    yield machine


def _check_delivery(world):
    """To be told is more than to be put in the outbox."""
    waiting = {key for site in world.sites for key in site.rows(OUTBOX)}
    for _ in range(_TO_COME_TO_REST):
        if not (waiting := {key for s in world.sites for key in s.rows(OUTBOX) if key in waiting}):
            return
        world.clock.soon(world.host.invoke, "send_alerts")
        world.run("1m")
    require(False, TOLD, f"{len(waiting)} alerts were never sent")


def _wait(world, minutes, done):
    for _ in range(minutes):
        if done():
            return
        world.run("1m")


def _count(world, tally):
    tally["clusters: two"] = len(world.sites) - 1
    tally.update(f"alert: {alert.reason}" for alert in world.alerts() if alert.reason.islower())
    for site in world.sites:
        tally.update(f"call: {call.step}" for call in site.arm.calls)
        tally["cordons"] += sum(bool(p.spec.get("unschedulable")) for p in site.kube.patches)
        for repair in site.repairs():
            tally.update([f"repair: {repair.outcome}", f"repaired for: {repair.fault.kind}"])
            tally.update(f"attempt: {attempt.state}" for attempt in repair.attempts)
            tally[f"cured by: {repair.cured_by}"] += bool(repair.cured_by)
        tally.update(f"drain: {drain.outcome}" for drain in site.drains())
        tally.update(f"failover: {each.outcome}" for each in site.failovers())
        tally["drain: stored late in a storm"] += sum(
            "Many VMs were preempted" in told(drain) for drain in site.drains()
        )
