"""Which pods leave a node, how budgets are kept, and how honestly the result is told."""

from tests.flows.director import flow
from tests.flows.notices import later, notice
from tests.flows.scene import AMPLE, said


def test_a_budget_is_kept_while_the_scheduler_moves_the_pods(scene):
    node, spare = scene.nodes(2)
    scene.kube.patch_node(spare, {"spec": {"unschedulable": True}})
    scene.workloads.deployment("web", 3)
    scene.workloads.budget("web", min_available=2)

    scene.box.event(node, "Redeploy", AMPLE, via="eventgrid")

    scene.blocked(node, pods=2)
    assert len(scene.workloads.running(node)) == 2

    scene.kube.patch_node(spare, {"spec": {"unschedulable": None}})
    assert scene.drained(node).workloads == (f"Deployment {scene.pool}/web",)
    scene.until(lambda: len(scene.workloads.running(spare)) == 3)
    assert {entry["objectRef"]["subresource"] for entry in scene.writes("pods")} == {"eviction"}


def test_daemonset_mirror_and_finished_pods_stay(scene):
    node = scene.node()
    mirror = {"annotations": {"kubernetes.io/config.mirror": "hash"}}
    scene.box.add_pods(node, metadata=mirror)
    finished, leaving = scene.workloads.pods(node, 2)
    path = f"/api/v1/namespaces/{scene.pool}/pods/{finished}/status"
    scene.kube.patch(path, {"status": {"phase": "Succeeded"}})

    def pods():
        return {pod["metadata"]["uid"]: pod["metadata"]["name"] for pod in scene.kube.pods(node)}

    scene.until(lambda: any(name.startswith("kube-proxy") for name in pods().values()))
    staying = {uid: name for uid, name in pods().items() if name != leaving}

    scene.box.event(node, "Terminate", AMPLE, via="eventgrid")

    assert scene.drained(node).evictions.pods == 1
    assert pods() == staying


def test_a_partial_drain_evicts_all_that_it_may_and_names_each_pod_left_and_why(scene):
    node = scene.node()
    blocked, _ = scene.workloads.guarded_pod(node)
    (twice,) = scene.workloads.pods(node, app="twice")
    for name in ("first", "second"):
        scene.workloads.budget("twice", min_available=0, name=name)
    scene.workloads.deployment("cache", volumes=[{"name": "scratch", "emptyDir": {}}])
    (cache,) = scene.workloads.running(app="cache")
    (unmanaged,) = scene.workloads.pods(node)
    scene.workloads.deployment("web", 4)
    scheduled = notice(scene.machines[node], "Redeploy")

    scene.box.deliver(scheduled)
    scene.blocked(node, pods=2)
    scene.box.deliver(later(scheduled, "Started"))

    result = said(scene.drain(node, lambda drain: drain.outcome), "DrainPartial")
    left, _, lossy = result.partition("Evicted all the same")
    assert "2 of 8 pods" in left
    assert f"{blocked} (The disruption budget guarded needs 1 healthy" in left
    assert f"{twice} (more than one PodDisruptionBudget covers it: first, second)" in left
    assert f"{cache} (its emptyDir data is lost)" in lossy
    assert f"{unmanaged} (no controller will start it again)" in lossy
    assert blocked not in lossy
    assert scene.workloads.running(node) == sorted([blocked, twice])
    scene.card(f"Node only partly drained: {node}", blocked, twice)


@flow(rules={"drain": {"events": {"reboot": "drain"}}})
def test_a_drain_that_the_policy_opted_into_spares_pods_that_would_lose_something(scene):
    node = scene.node()
    scene.workloads.deployment("cache", volumes=[{"name": "scratch", "emptyDir": {}}])
    scene.workloads.pods(node)
    spared = scene.workloads.running(node)
    scene.workloads.deployment("web")

    scene.box.event(node, "Reboot", AMPLE, via="eventgrid")

    def only_spared(drain):
        return drain.evictions and {pod.reason for pod in drain.evictions.left} == {"spared"}

    scene.drain(node, only_spared)
    assert scene.workloads.running(node) == spared


@flow(rules={"drain": {"delete_blocked_pods": True}})
def test_a_blocked_pod_is_deleted_only_at_its_last_moment_where_the_policy_opts_in(scene):
    node = scene.node(spot=True)
    pod, _ = scene.workloads.guarded_pod(node, terminationGracePeriodSeconds=10)
    scheduled = notice(scene.machines[node], "Preempt")
    scene.box.deliver(scheduled)
    scene.blocked(node)
    assert {entry["verb"] for entry in scene.writes("pods")} == {"create"}

    scene.box.deliver(later(scheduled, "Started"))

    assert scene.drained(node).evictions.deleted == (f"{scene.pool}/{pod}",)
    deletion = next(entry for entry in scene.writes("pods") if entry["verb"] == "delete")
    assert deletion["requestObject"]["gracePeriodSeconds"] == 1
    scene.card(f"Pods deleted past their budget: {node}", pod)
