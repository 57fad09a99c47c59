"""A cluster's periodic jobs run one at a time, and one that hangs is replaced."""


def test_jobs_neither_overlap_nor_pile_up_although_their_timers_forget_everything(world):
    world.wire.stall(
        "kube.nodes", "100s", times=3, when=lambda: world.host.stack[-1].function == "scan_cluster"
    )
    busiest = 0
    for _ in range(20):
        world.host.restart()
        world.run("30s")
        busiest = max(busiest, world.engine.busy)
    assert (busiest, len(world.engine.runs)) == (1, 3)


def test_a_job_that_never_ends_is_replaced(world, vm):
    world.wire.stall(
        "kube.nodes", "1d", when=lambda: world.host.stack[-1].function == "scan_cluster"
    )
    world.run("1m")
    vm.fail()
    world.run("13m")
    assert vm.steps == ["restart"]
