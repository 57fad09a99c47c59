"""What Kubernetes and the disk driver do for pods when nodemend does nothing."""

import pytest

from sandbox import SandboxError
from sandbox.kube.conditions import shows_ready

pytestmark = pytest.mark.sandbox
PODS = "/api/v1/namespaces/default/pods"
ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"


@pytest.fixture(autouse=True)
def quick_disks(box):
    box.set_disks(attach=0.1, detach=0.1)


def deploy(box, kind, machine, toleration):
    """One replica in the machine's pool, with a disk if it is a StatefulSet. Returns its name."""
    name = f"{kind.lower()}-{machine['pool']}"
    pod = {
        "nodeSelector": {"agentpool": machine["pool"]},
        "containers": [{"name": "main", "image": "images.example/app"}],
        "tolerations": [
            {
                "key": f"node.kubernetes.io/{state}",
                "operator": "Exists",
                "effect": "NoExecute",
                "tolerationSeconds": toleration,
            }
            for state in ("not-ready", "unreachable")
        ],
    }
    spec = {
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
    }
    if kind == "StatefulSet":
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
    box.kube.create(
        {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
    )
    return name


def running(box, prefix):
    return [run for run in box.running_pods() if run["name"].startswith(prefix)]


def nodes_of(box, prefix):
    return [run["node"] for run in running(box, prefix)]


def moves(box, run):
    volume = run["disks"][0].rpartition("/")[2]
    return [(move["operation"], move["node"]) for move in box.disk_moves(volume)]


def in_use(box, node):
    return box.kube.node(node)["status"].get("volumesInUse", [])


def test_a_cut_off_node_keeps_its_stateful_pod_until_it_is_put_out_of_service(box, new_pool):
    first, second = new_pool(2)
    lost, spare = first["node"], second["node"]
    box.kubectl("cordon", spare)
    database = deploy(box, "StatefulSet", first, toleration=0)
    hasty = deploy(box, "Deployment", first, toleration=1)
    (patient,) = box.add_pods(lost)
    (old,) = box.wait_for(lambda: running(box, hasty) and running(box, database))
    assert in_use(box, lost) == [f"kubernetes.io/csi/disk.csi.azure.com^{old['disks'][0]}"]
    box.kubectl("uncordon", spare)

    box.break_node(lost, kind="network")
    box.wait_for(lambda: nodes_of(box, hasty) == [lost, spare], timeout=90)
    assert "deletionTimestamp" not in box.kube.get(f"{PODS}/{patient}")["metadata"]
    stuck = box.kube.get(f"{PODS}/{database}-0")
    assert stuck["metadata"]["uid"] == old["uid"]
    assert "deletionTimestamp" in stuck["metadata"]
    assert not shows_ready(stuck)
    assert not [pair for pair in box.ran_twice() if pair[0]["uid"] == old["uid"]]

    # The VM was never stopped, so this is the mistake that the truth has to show.
    box.kubectl("taint", "node", lost, OUT_OF_SERVICE)
    box.wait_for(lambda: nodes_of(box, database) == [lost, spare], timeout=90)
    assert moves(box, old) == [("attach", lost), ("detach", lost), ("attach", spare)]
    assert tuple(running(box, database)) in box.ran_twice()

    box.heal(lost)
    box.wait_for(lambda: nodes_of(box, database) == nodes_of(box, hasty) == [spare])
    box.wait_for(lambda: not box.kube.taints(lost) and not in_use(box, lost))


def test_a_disk_follows_its_pod_and_is_never_on_two_vms(box, new_pool):
    machines = new_pool(2)
    database = deploy(box, "StatefulSet", machines[0], toleration=300)
    (old,) = box.wait_for(lambda: running(box, database))
    (other,) = {machine["node"] for machine in machines} - {old["node"]}
    volume = old["disks"][0].rpartition("/")[2]
    box.kube.create(
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "VolumeAttachment",
            "metadata": {"name": database},
            "spec": {
                "attacher": "disk.csi.azure.com",
                "nodeName": other,
                "source": {"persistentVolumeName": volume},
            },
        }
    )
    second = f"{ATTACHMENTS}/{database}"
    error = box.wait_for(lambda: box.kube.get(second)["status"].get("attachError"))
    assert f"already attached to {old['node']}" in error["message"]
    box.kube.delete(second)
    box.wait_for(lambda: not box.kube.get(second))

    box.set_disks(attach=1)  # longer than a pod takes to start
    box.kubectl("cordon", old["node"])
    box.kube.delete(f"{PODS}/{database}-0")
    box.wait_for(lambda: nodes_of(box, database) == [other])
    assert moves(box, old) == [("attach", old["node"]), ("detach", old["node"]), ("attach", other)]
    assert not [pair for pair in box.ran_twice() if pair[0]["uid"] == old["uid"]]

    box.kubectl("delete", f"statefulset/{database}", f"pvc/data-{database}-0", "--wait=false")
    box.wait_for(lambda: not box.kube.get(f"/api/v1/persistentvolumes/{volume}"))
    assert moves(box, old)[-1] == ("detach", other)


def test_pods_stop_with_their_vm_and_start_again_only_when_the_kubelet_is_back(box, new_pool):
    rebooted, removed = (machine["node"] for machine in new_pool(2))
    (pod,), (orphan,) = box.add_pods(rebooted), box.add_pods(removed)
    box.remove_vms(removed, keep_node=True)
    assert not box.running_pods(removed)
    box.wait_for(lambda: not shows_ready(box.kube.get(f"{PODS}/{orphan}")))

    box.break_node(rebooted, kind="network", fixed_by="nothing")
    assert running(box, pod)
    boot = box.machines()[rebooted]["boot_id"]
    box.event(rebooted, "Reboot", 0)
    box.wait_for(lambda: box.machines()[rebooted]["boot_id"] != boot)
    assert not box.running_pods(rebooted)
    box.heal(rebooted)
    box.wait_for(lambda: running(box, pod) and shows_ready(box.kube.get(f"{PODS}/{pod}")))


def test_a_pod_runs_for_its_start_up_time_before_it_is_ready(box, node):
    def add(seconds):
        annotations = {"nodemend/sandbox-start-seconds": seconds}
        return box.add_pods(node, metadata={"annotations": annotations})[0]

    slow, quick = add("3600"), add("0.2")
    box.wait_for(lambda: shows_ready(box.kube.get(f"{PODS}/{quick}")))
    assert running(box, slow)
    assert not shows_ready(box.kube.get(f"{PODS}/{slow}"))


def test_a_disks_time_cannot_be_negative(box):
    with pytest.raises(SandboxError, match="from 0 s"):
        box.set_disks(detach=-1)


def test_a_full_quota_refuses_a_pod_until_another_has_gone(box, node):
    box.kubectl("create", "namespace", "tight")
    box.kubectl("create", "quota", "pods", "--hard=pods=1", "--namespace=tight")

    def used():
        quota = box.kube.get("/api/v1/namespaces/tight/resourcequotas/pods")
        return quota["status"].get("used", {}).get("pods")

    box.wait_for(lambda: used() == "0")
    (first,) = box.add_pods(node, metadata={"namespace": "tight"})
    with pytest.raises(SandboxError, match="exceeded quota"):
        box.add_pods(node, metadata={"namespace": "tight"})
    box.kube.delete(f"/api/v1/namespaces/tight/pods/{first}")
    box.wait_for(lambda: used() == "0")
    assert box.add_pods(node, metadata={"namespace": "tight"})
