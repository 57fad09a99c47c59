"""AKS's own repair cannot be switched off, so we stand back for it, for a time."""

from tests.world.clock import at


def test_we_stand_back_while_aks_works_and_take_over_when_it_has_gone_quiet(world, vm):
    vm.fail()
    world.run("4m")
    vm.node.aks_reports("NodeRebootStart")
    world.run("2m")
    assert "guards.aks_repair_wait" in world.verdict(vm).message
    assert "AKS's own repair" in world.kube.events(node=vm.name, source="nodemend")[0].message
    world.run_until(lambda: vm.calls)
    assert world.now == at("19m")


def test_a_node_that_aks_cures_gets_no_repair_of_ours(world, vm):
    vm.fail()
    world.run("4m50s")
    vm.node.aks_reports("NodeRebootStart")
    world.arm.operate_as_another(vm, "restart")
    world.run("20m")
    assert vm.node.ready
    assert world.repairs() == []


def test_we_wait_for_its_next_round_when_its_last_step_has_failed(world, vm):
    vm.fail()
    vm.node.aks_reports("NodeRedeployStart")
    world.run("7m")
    vm.node.aks_reports("NodeRedeployError")
    world.run("14m")
    assert vm.steps == []
    world.run("1m30s")
    assert vm.steps == ["restart"]


def test_we_stand_back_for_an_hour_at_most(world, vm):
    vm.fail()
    for _ in range(7):
        assert vm.calls == []
        vm.node.aks_reports("NodeReimageStart")
        world.run("10m")
    assert vm.calls[0].at == at("65m")


def test_what_aks_did_about_an_earlier_fault_holds_nothing(world, vm):
    vm.node.aks_reports("NodeRebootEnd")
    world.run("1m")
    vm.fail()
    world.run("5m")
    assert vm.steps == ["restart"]


def test_a_new_node_from_aks_reimage_does_not_begin_the_hour_again(world, vm):
    vm.fail()
    for minute in range(0, 70, 10):
        assert vm.calls == []
        if minute in (20, 40):
            vm.node.delete()
            vm.register()
        vm.node.aks_reports("NodeReimageStart")
        world.run("10m")
    assert vm.calls[0].at == at("65m")
