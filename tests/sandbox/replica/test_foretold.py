"""Nodes of a copied cluster are drained and killed, and each workload fares as `risk` said."""

import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from sandbox import Client, wait_for
from sandbox.kube.serving import is_serving
from sandbox.plan import merged_policy
from tests.sandbox.replica.dump import DISK_ZONE, SECRET, ZONE
from tests.sandbox.replica.varied import NOTICE, POLICY, varied

pytestmark = pytest.mark.sandbox
NODEMEND = Path(sys.executable).with_name("nodemend")
DUMP, TRIALS = varied()
PODS = "/api/v1/pods"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replica")
    DUMP.write(folder / "dump.json")
    (folder / "policy.yaml").write_text(yaml.safe_dump(POLICY))
    (folder / "merged.yaml").write_text(merged_policy(POLICY))
    return folder


@pytest.fixture(scope="module")
def box(folder):
    command = [NODEMEND, "sandbox", "up", "--dir", "box", "--from", "dump.json"]
    command += ["--policy", "policy.yaml"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as up:
        try:
            assert any("ready" in line for line in up.stdout)
            yield Client(folder / "box")
        finally:
            up.terminate()


def named(items):
    return {(item["metadata"].get("namespace"), item["metadata"]["name"]): item for item in items}


def dumped(kind):
    return named(item for its_kind, item in DUMP if its_kind == kind)


def test_each_node_is_as_it_was_and_each_pod_runs_on_its_own(box):
    nodes = named(box.kube.nodes())
    assert nodes.keys() == dumped("Node").keys()
    for key, original in dumped("Node").items():
        node = nodes[key]
        assert original["metadata"]["labels"].items() <= node["metadata"]["labels"].items()
        assert node["spec"].get("taints", []) == original["spec"]["taints"]
        assert node["status"]["allocatable"]["cpu"] == original["status"]["allocatable"]["cpu"]
        assert node["metadata"]["labels"][ZONE] == node["metadata"]["labels"][DISK_ZONE]
    running = {(run["namespace"], run["name"]): run["node"] for run in box.pod_runs()}
    assert running == {key: pod["spec"]["nodeName"] for key, pod in dumped("Pod").items()}
    assert named(box.kube.pods()).keys() == running.keys()


def test_no_secret_is_in_any_file_of_the_sandbox_or_in_etcd(box):
    files = [path for path in box.folder.path.rglob("*") if path.is_file()]
    assert any(b"overlapping" in path.read_bytes() for path in files if "etcd" in path.parts)
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


def risk(folder, *arguments, env=None):
    command = [NODEMEND, "risk", *arguments, "--policy", "merged.yaml", "-o", "json"]
    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)["workloads"]


def test_risk_says_the_same_of_the_running_copy_as_of_the_dump(box, folder):
    env = os.environ | {"KUBECONFIG": box.manifest["kubeconfig"], "no_proxy": "127.0.0.1"}
    assert risk(folder, env=env) == risk(folder, "dump.json")


class Witness:
    """Follows every pod, by a watch that misses no moment."""

    def __init__(self, box):
        self._dead = {trial.victim for trial in TRIALS if trial.question == "on_node_loss"}
        listed = box.kube.request("GET", PODS)
        self._pods, self._lock = defaultdict(dict), threading.Lock()
        self._error = None
        #: By workload: its pods at the start, and the fewest that have served since.
        self.before, self._fewest = {}, {}
        for pod in listed["items"]:
            self._pods[self._key(pod)][pod["metadata"]["uid"]] = pod
        for key, pods in self._pods.items():
            self.before[key], self._fewest[key] = list(pods.values()), len(self._serving(key))
        version = listed["metadata"]["resourceVersion"]
        threading.Thread(target=self._follow, args=(box, version), daemon=True).start()

    def _follow(self, box, version):
        try:
            while True:  # the server ends a watch that falls behind; short ones prove the resuming
                for event in box.kube.watch(PODS, version, 4):
                    self._note(event)
                    version = event["object"]["metadata"]["resourceVersion"]
        except Exception as error:  # raised to whoever asks next
            self._error = error

    def _note(self, event):
        assert event["type"] != "ERROR", event
        pod, key = event["object"], self._key(event["object"])
        with self._lock:
            self._pods[key][pod["metadata"]["uid"]] = pod
            if event["type"] == "DELETED":
                del self._pods[key][pod["metadata"]["uid"]]
            self._fewest[key] = min(self._fewest[key], len(self._serving(key)))

    @staticmethod
    def _key(pod):
        return pod["metadata"]["namespace"], pod["metadata"]["labels"]["app"]

    def _serving(self, key):
        return [
            pod["spec"]["nodeName"]
            for pod in self._pods[key].values()
            if is_serving(pod) and pod["spec"]["nodeName"] not in self._dead
        ]

    def fate(self, trial, app, refused):
        """So far. `refused` are the pods whose last eviction the API server refused."""
        if self._error:
            raise self._error
        with self._lock:
            key = trial.pool, app
            before, serving, fewest = self.before[key], self._serving(key), self._fewest[key]
        owner = before[0]["metadata"].get("ownerReferences", [{}])[0].get("kind")
        if owner == "DaemonSet":
            return "ok" if fewest else "down"
        if trial.victim in serving:
            names = {(trial.pool, pod["metadata"]["name"]) for pod in before}
            return "blocked" if names & refused else "not asked to leave"
        whole = len(serving) >= len(before)
        if not whole and (owner is None or has_local_volume(before[0])):
            return "lost"
        if not whole and trial.question == "on_node_loss":
            return "stuck"
        return "ok" if fewest else "down"


def has_local_volume(pod):
    claims = {
        (pod["metadata"]["namespace"], volume["persistentVolumeClaim"]["claimName"])
        for volume in pod["spec"]["volumes"]
        if "persistentVolumeClaim" in volume
    }
    local = (pv["spec"] for pv in dumped("PersistentVolume").values() if "local" in pv["spec"])
    return any((pv["claimRef"]["namespace"], pv["claimRef"]["name"]) in claims for pv in local)


def refused_evictions(box):
    last = {
        (entry["objectRef"]["namespace"], entry["objectRef"]["name"]): entry["responseStatus"]
        for entry in box.audit()
        if entry["objectRef"].get("subresource") == "eviction"
    }
    return {pod for pod, status in last.items() if status["code"] >= 400}


def test_what_happens_is_what_risk_foretold(box, folder):
    workloads = risk(folder, "dump.json")
    foretold = {
        (trial, each["name"]): each["by_node"].get(trial.victim, {}).get(trial.question, "ok")
        for trial in TRIALS
        for each in workloads
        if each["namespace"] == trial.pool
    }
    assert set(foretold.values()) == {"ok", "down", "blocked", "stuck", "lost"}
    witness = Witness(box)
    assert {(trial.pool, app) for trial, app in foretold} == witness.before.keys()

    for trial in TRIALS:
        if trial.question == "on_drain":
            box.event(trial.victim, "Redeploy", NOTICE)
        else:
            box.set_vm(trial.victim, power="deallocated")  # before the cloud provider notices

    def surprises():
        refused = refused_evictions(box)
        return {
            f"{trial.pool}/{app}": f"foretold {said}, but {fate}"
            for (trial, app), said in foretold.items()
            if (fate := witness.fate(trial, app, refused)) != said
        }

    # The last to come true is a database's failover, long after all that Kubernetes does unaided.
    with suppress(TimeoutError):
        wait_for(lambda: not surprises(), 120, every=0.5)
    assert surprises() == {}
    assert box.ran_twice() == []
