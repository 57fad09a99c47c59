"""Requests and cancellations: the seeds that CI runs, and guards whose absence they must notice."""

from collections import Counter
from copy import replace

import pytest

from drain.intake import merge
from repair.workflow import ladder
from tests.simulation import violations as must
from tests.simulation.mutations import nothing, simulate_with
from tests.simulation.operators import simulate

_next_move, _could_be = ladder.next_move, merge._could_be


def stays_confirmed(self, now):
    return self.state not in ("shown", "dropped") and not self.has_expired(now)


def any_vm(action, shown, seen):
    return None if seen.vm_id else "The node is gone."


def deaf_to_cancel(repair, seen, rules):
    return _next_move(replace(repair, cancelled=None), seen, rules)


def over_when_called_off(event, notice):
    return _could_be(replace(event, called_off=False), notice)


#: Each with the invariant that must then break, and a seed that is known to show it.
MUTATIONS = {
    "a request is not used up": (
        must.AS_ASKED,
        {
            "shared.model.requests.Request.is_due": stays_confirmed,
            "shared.model.requests._changed": any_vm,
        },
        2,
    ),
    "any VM of that name": (must.AS_ASKED, {"shared.model.requests._changed": any_vm}, 3),
    "no expiry": (must.AS_ASKED, {"shared.model.requests.Request.has_expired": nothing}, 11),
    "no approval": (must.AS_ASKED, {"repair.guards.approval.why_needed": nothing}, 34),
    "a healthy node gets the whole ladder": (
        must.HEALTHY,
        {"repair.workflow.ladder._not_harsher_than_asked": nothing},
        178,
    ),
    "dropped in silence": (
        must.ANSWERED,
        {"shared.commands.take_requests._tell": nothing},
        3,
    ),
    "a repair goes on": (must.CANCELLED, {"repair.workflow.ladder.next_move": deaf_to_cancel}, 1),
    "the fault is not held": (
        must.CANCELLED,
        {"shared.commands.cancelling._hold_the_fault": nothing},
        69,
    ),
    "a later notice is a new event": (
        must.CANCELLED,
        {"drain.intake.merge._could_be": over_when_called_off},
        70,
    ),
}
REACHED = (
    "cancelled: repair",
    "cancelled: drain",
    "checked: step on request",
    "checked: drain on request",
    "request: dropped",
)


def test_the_invariants_hold_and_the_seeds_reach_each_command():
    outcomes = [simulate(seed) for seed in range(15)]
    failed = [outcome for outcome in outcomes if outcome.broken]
    assert not failed, f"Seeds {[outcome.seed for outcome in failed]} failed.\n{failed[0].story}"
    tally = sum((outcome.tally for outcome in outcomes), Counter())
    assert set(REACHED) - tally.keys() == set()


@pytest.mark.parametrize("name", MUTATIONS)
def test_the_simulation_catches(name):
    invariant, mutants, known = MUTATIONS[name]
    outcomes = (simulate_with(mutants, seed, simulate) for seed in (known, *range(1000)))
    caught = next((outcome for outcome in outcomes if outcome.broken == invariant), None)
    assert caught, f"no seed noticed that {list(mutants)} was gone"
    print(f"Caught by seed {caught.seed}.")
    assert simulate(caught.seed).broken is None
