"""A budget that will block a drain is told of at the start, while somebody can still act."""

import pytest

from tests.world.clock import at
from tests.world.controllers import Controllers


@pytest.fixture
def web(world, vm):
    return Controllers(world).deployment("web", on=[vm], min_available=1)


@pytest.mark.parametrize("notice", ["20s", "10m"])
@pytest.mark.parametrize("event", ["Redeploy", "Terminate"])
def test_the_first_card_names_the_workload_and_its_budget(world, vm, web, event, notice):
    vm.schedule(event, notice)
    world.run("6s")
    (card,) = world.alerts()
    assert (card.severity, card.time) == ("warning", at(0))
    assert "will not let these go: Deployment shop/web (budget web)" in card.text


def test_if_the_budgets_cannot_be_read_the_first_refusal_is_told(world, vm, web):
    world.wire.fail("kube.budgets")
    vm.schedule("Redeploy")
    world.run("1m")
    (card,) = world.alerts("PodsBlocked")
    assert (card.severity, card.time, "budget web" in card.text) == ("warning", at(0), True)


def test_adding_a_replica_as_the_card_says_saves_the_workload(world, vm, web):
    vm.schedule("Redeploy")
    world.run("1m")
    web.change(replicas=2)
    assert (world.finish(vm).outcome, web.outages) == ("drained", [])
