"""The seeds that CI runs. `python -m tests.simulation` runs more.

No seed here is kept for its story, which any change to the app's calls rewrites. A fault that a
seed finds gets a named test beside the other tests of that part.
"""

from tests.simulation import dead_nodes, drainers, operators
from tests.simulation.expected import COMMON
from tests.simulation.seed import is_storm, simulate

SEEDS = [*range(65), *filter(is_storm, range(200))]
WITH_AN_ENGINEER = range(15)
AMONG_DRAINERS = range(4, 20)
WITH_DEAD_NODES = range(10)


def reached_by(seeds, simulate):
    reached = set()
    for seed in seeds:
        outcome = simulate(seed)
        assert not outcome.broken, f"Seed {seed}. {outcome.story}"
        reached |= outcome.tally.keys()
    return reached


def test_the_invariants_hold_and_the_seeds_reach_what_is_common():
    assert COMMON - reached_by(SEEDS, simulate) == set()


def test_the_invariants_hold_with_an_engineer_whose_requests_are_carried_out():
    assert "request: started" in reached_by(WITH_AN_ENGINEER, operators.simulate)


def test_the_invariants_hold_in_upgrades_and_in_other_peoples_drains():
    wanted = {"checked: lone replica", "checked: release for a drainer", "checked: budget made"}
    assert wanted <= reached_by(AMONG_DRAINERS, drainers.simulate)


def test_the_invariants_hold_where_nodes_die_and_are_powered_off():
    assert "call: power-off" in reached_by(WITH_DEAD_NODES, dead_nodes.simulate)


def test_a_seed_has_the_same_story_every_time():
    assert simulate(7, with_story=True) == simulate(7, with_story=True)
    assert drainers.simulate(1, with_story=True) == drainers.simulate(1, with_story=True)
