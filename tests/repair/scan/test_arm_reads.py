"""A fleet shares one limit on ARM's reads, so none is made that could change nothing."""


def test_a_vm_is_not_read_while_arm_says_that_its_step_is_running(world, vm):
    vm.fail()
    world.run_until(lambda: vm.calls)
    reads = world.wire.watch("compute.vm")
    world.run("50s")
    assert not vm.node.ready
    assert reads.hits == []
    assert world.finish(vm).cured_by == "restart"


def test_the_vm_of_a_node_that_is_long_held_is_read_less_often(world, vm):
    world.operator.pause("2h")
    vm.fail()
    world.run("20m")
    reads = world.wire.watch("compute.vm")
    world.run("1h")
    assert len(reads.hits) == 6  # and not every 2 min


def test_a_vm_that_was_stopped_since_it_was_last_read_is_not_repaired(world, vm):
    world.operator.pause("30m")
    vm.fail()
    world.run("29m50s")
    vm.stop()
    world.run("30m")
    assert vm.calls == []


def test_a_scale_set_with_a_node_for_each_vm_is_listed_once_an_hour(world):
    listed = []

    def note(effect):
        if effect.name == "compute.pool_vms" and effect.done:
            effect.result = list(effect.result)
            listed.append(len(effect.result))

    world.wire.hooks.append(note)
    world.run("2h")
    assert len(listed) == 24
    assert [count for count in listed if count] == [len(world.machines)] * 2


def test_a_node_that_outlives_its_vm_does_not_hide_a_vm_that_never_joined(world, apps):
    apps[0].remove(node_lingers="1d")
    apps[0].exists = True  # so that the new VM gets another instance id
    stray = apps.add(joins=False)
    apps[0].exists = False
    world.run("80m")
    assert stray.steps == ["restart"]
