"""A VM that has just had an operation gets its time to boot, whoever's operation it was."""

from tests.world.world import told


def test_a_node_that_an_operator_has_just_reimaged_is_not_reimaged_again(world, vm):
    vm.takes["boot"] = "90s"
    vm.fail(fixed_by="reimage")
    world.run_until(lambda: vm.calls and vm.calls[0].ended)
    world.run("9m")
    world.arm.operate_as_another(vm, "reimage")
    assert world.finish(vm).outcome == "recovered"
    assert vm.steps == ["restart"]


def test_a_vm_that_was_stopped_for_long_is_not_restarted_as_it_starts(world, vm):
    vm.takes["boot"] = "150s"
    vm.stop()
    world.run("10m")
    vm.start()
    world.run("15m")
    assert (vm.steps, vm.node.ready) == ([], True)


def test_the_wait_for_a_boot_that_never_comes_ends(world, vm):
    vm.fail(fixed_by="reimage")
    world.run("3m")
    world.arm.operate_as_another(vm, "restart")
    world.run("23m")
    assert (vm.steps, world.verdict(vm).reason) == ([], "vm_booting")
    assert world.finish(vm).cured_by == "reimage"


def test_a_reimage_that_arm_calls_failed_is_not_repeated_while_the_node_boots(world, vm):
    world.configure("repair: {ladder: [reimage]}")
    vm.takes["boot"] = "90s"
    vm.fail(fixed_by="reimage")
    world.run_until(lambda: vm.calls)
    world.run("170s")
    vm.calls[0].end("VMExtensionProvisioningError")
    world.run("9m")
    assert "The reimage failed" in told(world.repair(vm))
    assert vm.steps == ["reimage"]
