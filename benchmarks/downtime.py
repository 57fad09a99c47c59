"""How long one-replica Deployments have no Ready pod when their node is redeployed."""

from collections.abc import Callable

from benchmarks import stage
from benchmarks.figures import Results, Series, Target
from sandbox import Cluster, Pool, Sandbox, SandboxError
from sandbox.kube import apps
from sandbox.kube.pods import START_SECONDS
from sandbox.kube.serving import ServingWatch, is_serving
from shared.model.kube_objects import POOL_LABEL

APPS = tuple(f"app-{number}" for number in range(30))
#: In seconds: Azure's notice of a Redeploy, and a pod's time from its start until it is Ready.
NOTICE, START_UP = 600, 10
#: A budget that refuses for this long refuses until the notice ends.
KUBECTL_TIMEOUT = "30s"


class Case:
    """A namespace, and a pool of one full node and two empty ones."""

    def __init__(self, box: Sandbox, name: str, *, budgets: bool) -> None:
        self.box, self.budgets = box, budgets
        self.name = f"{name}-budgets" if budgets else name
        (self.node,) = box.add_pool(Pool(self.name, lease_seconds=10))
        box.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        pod, slow = {"nodeSelector": {POOL_LABEL: self.name}}, {START_SECONDS: str(START_UP)}
        for app in APPS:
            box.kube.create(apps.deployment(self.name, app, pod, annotations=slow))
            if budgets:
                box.kube.create(apps.budget(self.name, app, {"minAvailable": 1}))

    def redeploy(self, prepare: Callable[["Case"], None]) -> list[float]:
        """Each Deployment's downtime. The event starts when `prepare` has done what it can."""
        box = self.box
        box.wait_for(self._is_settled, 120, every=0.5)
        box.add_nodes(self.name, 2)
        boot = box.machines()[self.node]["boot_id"]
        with ServingWatch(box.kube, self.name) as watch:
            box.event(self.node, "Redeploy", NOTICE)
            prepare(self)
            box.start_event(self.node)
            box.wait_for(lambda: box.machines()[self.node]["boot_id"] != boot, 120)
            box.wait_for(lambda: box.kube.is_ready(self.node) and self._is_settled(), 120, 0.5)
            return list(watch.seconds_down(*APPS).values())

    def _is_settled(self) -> bool:
        """One pod for each, which is Ready and really runs."""
        pods = self.box.kube.items(f"/api/v1/namespaces/{self.name}/pods")
        running = {run["uid"] for run in self.box.running_pods()}
        up = all(is_serving(pod) and pod["metadata"]["uid"] in running for pod in pods)
        return up and sorted(pod["metadata"]["labels"]["app"] for pod in pods) == sorted(APPS)


def _nodemend(case: Case) -> None:
    case.box.wait_for(lambda: not case.box.kube.pods(case.node), NOTICE, every=0.5)


def _kubectl(case: Case) -> None:
    try:
        case.box.kubectl("drain", case.node, f"--timeout={KUBECTL_TIMEOUT}")
    except SandboxError as error:
        if not (case.budgets and "disruption budget" in str(error)):
            raise


def _nothing(_: Case) -> None:
    pass


def run() -> Results:
    ways = {"nodemend": _nodemend, "kubectl": _kubectl, "nothing": _nothing}
    cluster = Cluster(pools=(Pool("system", system=True, lease_seconds=10),), workloads=False)
    results: Results = []
    with stage.sandbox(cluster, overrides={"workloads": {"surge": True}}) as box:
        for way, prepare in ways.items():
            if way == "kubectl":
                box.stop_app()
            for case in [Case(box, way, budgets=budgets) for budgets in (False, True)]:
                seconds = case.redeploy(prepare)
                down = f"{sum(map(bool, seconds))} of {len(APPS)} down"
                results.append(Series(f"downtime, {case.name}, {down}", values=seconds))
                if way == "nodemend":
                    name = f"downtime_{'with' if case.budgets else 'without'}_budgets_worst_seconds"
                    results.append(Target(name, max(seconds), 0))
    return results
