"""The guards of what an engineer asks for or cancels."""

from copy import replace
from functools import partial
from types import SimpleNamespace

from cli import cancelling
from drain import event_matching
from repair.guards import approval
from repair.workflow import ladder
from shared.commands import take_requests
from shared.model import requests
from shared.storage import journal
from tests.simulation import violations as must
from tests.simulation.mutations import mutating
from tests.simulation.mutations.mutating import remove, swap, wrap
from tests.simulation.operators import OnCall
from tests.world.clock import span

mutation = partial(mutating.mutation, judged_by=OnCall)

SENDS_NO_ALERT = SimpleNamespace(record=journal.record, send=lambda *_: None)


def stays_confirmed(request, now):
    return request.state not in ("shown", "dropped") and not request.has_expired(now)


def any_vm(action, shown, seen):
    return None if seen.vm_id else "The node is gone."


def deaf_to_cancel(real, repair, *facts):
    return real(replace(repair, cancelled=None), *facts)


def over_when_cancelled(real, event, notice):
    return real(replace(event, cancelled_by_person=False), notice)


@mutation(
    must.AS_ASKED,
    swap(requests.Request, "is_due", stays_confirmed),
    swap(requests, "_changed", any_vm),
)
def test_one_request_for_a_repair(s):
    s.judges.ask("repair", s.vm)
    s.world.run("8m")


@mutation(must.AS_ASKED, swap(requests, "_changed", any_vm))
def test_a_vm_that_is_replaced_while_the_prompt_waits(s):
    s.judges.ask("drain", s.vm, length=span("1m"), thinks="100s", replaced=True)


@mutation(must.AS_ASKED, remove(requests.Request, "has_expired"))
def test_a_yes_that_comes_twenty_minutes_after_the_plan(s):
    s.judges.ask("repair", s.vm, thinks="20m")
    s.world.run("22m")


@mutation(must.AS_ASKED, remove(approval, "why_needed"))
def test_a_requested_reimage_of_a_node_with_local_data(s):
    s.judges.requests[s.world].give_local_data(s.vm)
    s.judges.ask("repair", s.vm, step="reimage")


@mutation(must.HEALTHY, remove(ladder, "_not_harsher_than_asked"))
def test_a_requested_restart_of_a_healthy_node_that_fails_each_time(s):
    s.vm.fates["restart"] = ["AllocationFailed"] * 3
    s.judges.ask("repair", s.vm)


@mutation(
    must.ANSWERED,
    swap(take_requests, "journal", SENDS_NO_ALERT),
)
def test_a_confirmed_request_that_has_to_be_dropped(s):
    s.judges.ask("repair", s.vm, thinks="100s", replaced=True)


@mutation(must.CANCELLED, wrap(ladder, "next_move", deaf_to_cancel))
def test_a_repair_that_is_cancelled_during_its_first_step(s):
    s.vm.fail(fixed_by="reimage")
    s.world.run_until(lambda: s.vm.calls)
    s.judges.cancel(s.vm.name, s.world)


@mutation(must.CANCELLED, remove(cancelling, "_hold_the_fault"))
def test_a_fault_that_lasts_after_its_repair_was_cancelled(s):
    s.vm.fail(fixed_by="nothing")
    s.world.run_until(lambda: s.vm.calls)
    s.judges.cancel(s.vm.name, s.world)
    s.world.run("10m")


@mutation(
    must.CANCELLED,
    wrap(event_matching, "_could_be", over_when_cancelled),
    policy="drain: {lead_time: 5m}",
)
def test_an_event_that_azure_moves_after_its_drain_was_cancelled(s):
    redeploy = s.schedule(s.vm, "Redeploy", "5m", via="condition", ids=False)
    s.world.run("10s")
    s.judges.cancel(s.vm.name, s.world)
    s.world.finish(s.vm)
    redeploy.move("10m")
