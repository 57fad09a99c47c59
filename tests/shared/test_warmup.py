"""A new instance prepares for its first notice as it loads."""

from tests.world.world import World


def test_a_new_instance_connects_and_reads_the_pauses_before_it_is_asked_anything():
    with World() as world:
        world.operator.pause(drains=True)
        world.run("1s")
        world.host.crash("eventgrid")
        world.run(0)
        caches = world.host.instances["eventgrid"][0].services.caches
        assert (len(caches.pauses), list(caches.clusters)) == (1, [world.id])
