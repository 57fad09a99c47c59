"""What pods lose by a drain is known by the pod and the kind of loss, whatever the words."""

from shared.model.copying import replace
from shared.model.eviction_progress import PodLoss
from shared.nodes import pass_notes
from shared.nodes.eviction_rules import options_for
from shared.policy.loader import load_policy
from tests.world.world import World


def test_a_stored_loss_is_not_recorded_again_in_other_words():
    with World() as world:
        vm = world.pools["apps"][0]
        vm.add_pod(empty_dir=True)
        vm.schedule("Redeploy", "5m")
        drain = world.finish(vm)
    (loss,) = drain.evictions.losses
    options = options_for(load_policy().rules(), why="", forced=True, deadline=None)
    reworded, other = replace(loss, detail="in new words"), PodLoss(loss.pod, "job", "its Job")

    after = pass_notes.losing(drain, [reworded, other], options, drain.opened)

    assert [each.detail for each in after.evictions.losses] == [loss.detail, "its Job"]
