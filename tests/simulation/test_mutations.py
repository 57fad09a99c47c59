"""With a guard taken out of the app, the simulation must notice, and name the right invariant."""

import pytest

from tests.simulation.mutations import MUTATIONS, simulate_with
from tests.simulation.seed import simulate

#: A seed that is known to catch each. Should a change move it, the test searches, which is slow.
CAUGHT_BY = {
    "no fresh read of the node": 45,
    "no exemptions": 32,
    "no stored intent": 1464,
    "no cap on repairs in flight": 268,
    "no cap on the rate": 1426,
    "no cap for one node": 422,
    "no breaker": 168,
    "no cap on optional drains": 70,
    "no rule for Windows": 104,
    "no sweep of cordons": 768,
    "no owner of a cordon": 30,
    "no resuming of lost runs": 229,
    "blind time counts": 236,
    "one bad row stops the rest": 2808,
    "no drain without the table": 13,
    "no record of a missed event": 241,
    "no word of a blind spell": 677,
    "an error in one item": 2,
    "no budget for pods that stay": 343,
    "no thought of other repairs": 1087,
    "no turns between drains": 722,
    "no budget where a webhook answers": 64,
    "no word of failover's deletions": 59,
    "no pod is spared": 11,
    "no approval for a local volume": 80,
    "every emptyDir is data": 46,
    "no proof before the taint": 59,
    "any later success is proof": 542,
    "only the Lease is a sign of life": 57,
    "the taint spares no pod": 120,
    "any pod may run twice": 37,
    "no settling of released pods": 88,
    "no lifting of the taint": 59,
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_the_simulation_catches(name):
    invariant, mutants = MUTATIONS[name]
    outcomes = (simulate_with(mutants, seed) for seed in (CAUGHT_BY[name], *range(5000)))
    caught = next((outcome for outcome in outcomes if outcome.broken == invariant), None)
    assert caught, f"no seed noticed that {list(mutants)} was gone"
    print(f"Caught by seed {caught.seed}.")
    assert simulate(caught.seed).broken is None
