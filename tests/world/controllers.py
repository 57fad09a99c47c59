"""Kubernetes' controllers at their default timings, and the truth about which pods run.

shop = Controllers(world)
web = shop.deployment("web", on=[vm], min_available=1)
...
assert (web.downtime, shop.ran_twice, shop.strays) == (timedelta(), [], [])
"""

from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count

from shared.workloads import names
from shared.workloads.budgets import share
from shared.workloads.controllers import Controller
from shared.workloads.names import HASH_LABELS
from shared.workloads.selectors import Selector
from shared.workloads.storage import Volume
from tests.world.clock import span

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
TOLERATION = 300
#: The pod garbage collector's period.
COLLECT_EVERY = 20
ATTACH, DETACH = span("10s"), span("10s")


@dataclass(eq=False)
class Workload:
    controllers: "Controllers"
    kind: str
    name: str
    replicas: int
    starts_in: str
    #: The fields of its pods.
    fields: dict
    #: Whether two copies of one of its pods must never run.
    at_most_one: bool
    #: Its budget has one of these two.
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    #: More fields of its Controller.
    spec: dict = field(default_factory=dict)
    #: How many pods its ResourceQuota allows. Those that are terminating count too.
    quota: int | None = None
    hash: str = "v1"
    #: The times at which it really had no pod serving. The last may go on.
    outages: list = field(default_factory=list)
    #: When each of its pods was made.
    made: list = field(default_factory=list)

    @property
    def title(self):
        return f"{self.kind} shop/{self.name}"

    @property
    def pods(self):
        pods = self.controllers.pods.all()
        if self.kind == "Pod":
            return [pod for pod in pods if pod.model.name == f"{self.name}-0"]
        return [pod for pod in pods if pod.model.workload == self.title]

    @property
    def downtime(self):
        now = self.controllers.clock.now
        return sum(((end or now) - start for start, end in self.outages), timedelta())

    def change(self, **fields):
        """A new `hash` is a rollout, and `replicas` of None deletes it."""
        vars(self).update(fields)
        self.controllers.wake()

    @property
    def hash_label(self):
        return HASH_LABELS.get(self.kind)

    @property
    def over_quota(self):
        return self.quota is not None and len(self.pods) >= self.quota

    def owned(self, template_hash):
        """Gives the pods that one of its ReplicaSets selects and keeps."""
        live = (pod for pod in self.pods if not pod.model.terminating)
        return [pod for pod in live if pod.model.labels.get(self.hash_label) == template_hash]

    def controller(self, name):
        """Gives itself or one of its ReplicaSets. An old one goes with its last pod."""
        if self.replicas is None:
            return None
        short = self.hash_label and self.over_quota and len(self.owned(self.hash)) < self.replicas
        if name == self.title:
            return Controller(
                replicas=self.replicas,
                selector=Selector({"app": self.name}),
                cannot_create="exceeded quota: pods" if short else None,
                **self.spec,
            )
        template_hash = name.removeprefix(names.replica_set(self.title, ""))
        wanted = self.replicas if template_hash == self.hash else len(self.owned(template_hash))
        if template_hash == name or not (wanted or template_hash == self.hash):
            return None
        selector = Selector({"app": self.name, self.hash_label: template_hash})
        return Controller(replicas=wanted, selector=selector)

    # As its PodDisruptionBudget.

    @property
    def has_budget(self):
        return (self.min_available, self.max_unavailable) != (None, None)

    def allows(self, pod):
        status = self.status(self.pods)
        if not pod.model.ready:
            return sum(each.model.serving for each in self.pods) >= status["desired"]
        return status["allowed"] >= 1

    def spend(self, clock):
        pass

    def status(self, pods):
        """Only a whole number as minAvailable does without the scale of the pods' controller."""
        pods = [pod.model for pod in pods]
        expected = (self.replicas or 0) * any(pod.owner for pod in pods)
        if isinstance(self.min_available, int):
            expected, desired = len(pods), self.min_available
        elif self.min_available:
            desired = share(self.min_available, expected)
        else:
            desired = max(0, expected - share(self.max_unavailable, expected))
        return {
            "min_available": self.min_available,
            "max_unavailable": self.max_unavailable,
            "desired": desired,
            "allowed": max(0, sum(pod.serving for pod in pods) - desired) * bool(expected),
        }


class Controllers:
    def __init__(self, site):
        self._site, self._kube, self.clock, self.pods = (
            site,
            site.kube,
            site.clock,
            site.kube.workloads,
        )
        self.workloads = []
        #: Each pod that started while another copy of it really ran.
        self.ran_twice = []
        #: Set to leave every new pod Pending.
        self.full = False
        self._numbers, self._due, self._alarms = count(1), False, set()
        #: By pod, when it will be Ready. By claim, the Node that has the disk and until when.
        self._ready_at, self._disks = {}, {}
        self._mine = {}
        self._kube.on_change = self._soon
        self.pods.controller = self._controller

    def deployment(self, name, *, on, strategy=None, spec=(), kind="Deployment", **options):
        """It has a replica on each of the machines. `strategy` says why it may not surge."""
        return self._add(kind, name, on, {"one_at_a_time": strategy, **dict(spec)}, **options)

    def stateful_set(self, name, *, on, kind="StatefulSet", spec=(), disk="once", **options):
        """Another `kind` is any controller that waits for its old pod. A disk may be "local"."""
        return self._add(kind, name, [on], dict(spec), disk=disk, **options)

    def bare_pod(self, name, *, on, **options):
        return self._add("Pod", name, [on], {}, workload=None, owner=None, **options)

    @property
    def strays(self):
        return [
            pod.label for pod in self.pods.all() if pod.model.released and not pod.model.terminating
        ]

    def make_room(self):
        self.full = False
        self._soon()

    def running_on(self, node, *, unheard):
        """With `unheard`, only if its kubelet cannot learn that they are to stop."""
        pods = (pod for pods in self._mine.values() for pod in pods if pod.node == node)
        return [
            pod
            for pod in pods
            if self._really_runs(pod)
            and not (unheard and pod.runs_on[0].heard and pod.runs_on[0].connected)
        ]

    def wake(self):
        self._soon()

    def _controller(self, name):
        return next(filter(None, (each.controller(name) for each in self.workloads)), None)

    def _add(
        self,
        kind,
        name,
        machines,
        spec,
        *,
        disk=None,
        starts_in="10s",
        min_available=None,
        max_unavailable=None,
        quota=None,
        **fields,
    ):
        if disk:
            claim = f"shop/{name}"
            fields["claims"] = (claim,)
            self.pods.volumes[claim] = Volume(
                name=claim,
                claim=claim,
                shareable=disk == "many",
                attached_as=claim,
                pinned_to=frozenset(machine.name for machine in machines if disk == "local"),
            )
        single = kind not in HASH_LABELS or disk == "once"
        workload = Workload(
            self,
            kind,
            name,
            len(machines),
            starts_in,
            fields,
            single,
            min_available,
            max_unavailable,
            spec,
            quota,
        )
        self.workloads.append(workload)
        for machine in machines:
            pod = self._make(workload, machine.name, created=self.clock.now - span("1h"))
            self._attach(pod, machine)
            self._start(workload, pod, machine)
        return workload

    def _soon(self):
        if self.workloads and not self._due:
            self._due = True
            self.clock.soon(self._site.with_api_server, self._reconcile)

    def _by(self, time):
        """Whether that time has come. If not, they run again then."""
        if time > self.clock.now and time not in self._alarms:
            self._alarms.add(time)
            self.clock.at(time, self._soon)
        return time <= self.clock.now

    def _reconcile(self):
        self._due = False
        machines = {machine.name: machine for machine in self._site.machines if machine.exists}
        for workload in self.workloads:
            for pod in workload.pods:
                self._evict_for_taints(pod)
            self._scale(workload)
            for pod in workload.pods:
                self._schedule(pod)
                self._run(workload, pod, machines.get(pod.node))
            self._note_service(workload)
        self._detach()

    def _make(self, workload, node="", **fields):
        labels, owner, name = {"app": workload.name}, workload.title, f"{workload.name}-0"
        if workload.hash_label:
            labels[workload.hash_label] = workload.hash
            owner = names.replica_set(workload.title, workload.hash)
            name = f"{workload.name}-{next(self._numbers)}"
        fields |= {"labels": labels, "ready": False, "phase": "Pending", **workload.fields}
        budgets = (workload,) * workload.has_budget
        fields = {"workload": workload.title, "owner": owner, **fields}
        pod = self.pods.add(node, name, budgets=budgets, **fields)
        workload.made.append(self.clock.now)
        self._mine.setdefault(workload, []).append(pod)
        return pod

    def _scale(self, workload):
        wanted, pods = workload.replicas or 0, workload.pods
        if not workload.hash_label:
            if wanted and not pods and workload.kind != "Pod":
                self._make(workload)
            return
        for pod in pods:
            self._adopt_or_let_go(workload, pod)
        owned = [pod for pod in pods if pod.model.owner and not pod.model.terminating]
        current = workload.owned(workload.hash)
        for _ in range(wanted - len(current)):
            if not workload.over_quota:
                self._make(workload)
        rolled_out = sum(pod.model.ready for pod in current) >= wanted
        old = [pod for pod in owned if pod not in current] if rolled_out else []
        # Of pods that are all Ready, a ReplicaSet drops the newest.
        for pod in old + sorted(current, key=lambda pod: not pod.model.ready)[wanted:]:
            self.pods.terminate(pod, 30)

    def _adopt_or_let_go(self, workload, pod):
        template_hash = pod.model.labels.get(workload.hash_label)
        if pod.model.owner and not template_hash:
            self.pods.edit(pod, owner=None)
        elif template_hash and not (pod.model.owner or pod.model.terminating):
            peers = (each for each in workload.owned(template_hash) if each.model.owner)
            if workload.replicas is not None and (template_hash == workload.hash or any(peers)):
                self.pods.edit(pod, owner=names.replica_set(workload.title, template_hash))

    def _schedule(self, pod):
        def takes_it(node):
            free = not node.cordoned or pod.model.tolerates_cordon
            return node.ready and free and not any(t.key == OUT_OF_SERVICE for t in node.taints)

        if pod.node or pod.model.terminating:
            return
        nodes = [node for node in self._kube.objects.values() if takes_it(node) and not self.full]
        for volume in (self.pods.volumes[claim] for claim in pod.model.claims):
            nodes = [
                node for node in nodes if not volume.pinned_to or node.name in volume.pinned_to
            ]
        if node := min(nodes, key=lambda node: len(self.pods.on(node.name)), default=None):
            pod.node = node.name
            self.pods.edit(pod, node=node.name, unschedulable=None)
        elif not pod.model.unschedulable:
            self.pods.edit(pod, unschedulable="0/17 nodes are available: Insufficient cpu")

    def _evict_for_taints(self, pod):
        node = self._kube.objects.get(pod.node)
        if node is None:
            pod.gone = bool(pod.node) or pod.model.terminating
            return
        effects = {taint.effect for taint in node.taints if taint.key == OUT_OF_SERVICE}
        expelled = "NoExecute" in effects and not pod.model.tolerates_out_of_service
        if not node.ready and pod.model.ready:
            self.pods.edit(pod, ready=False)
        seconds = pod.model.chosen_toleration or TOLERATION
        since = node.conditions["Ready"].last_transition_time if node.conditions else self.clock.now
        expired = not node.ready and seconds < 10**6 and self._by(since + span(seconds))
        if (expelled or expired) and not pod.model.terminating:
            self.pods.terminate(pod, 30)
        if effects and pod.model.terminating and not node.ready:
            now = self.clock.now
            tick = now + span(-now.timestamp() % COLLECT_EVERY)
            pod.gone = self._by(tick)

    def _run(self, workload, pod, machine):
        node = machine and machine.node
        if (
            not (node and node.ready and machine.heard and machine.connected)
            or pod.model.terminating
        ):
            return
        if self._really_runs(pod):
            if not pod.model.ready:
                self.pods.edit(pod, ready=True, ready_since=self.clock.now.replace(microsecond=0))
        elif self._attach(pod, machine):
            ready_at = self._ready_at.setdefault(
                (pod, machine.boot_id), self.clock.now + span(workload.starts_in)
            )
            if self._by(ready_at):
                self._start(workload, pod, machine)

    def _start(self, workload, pod, machine):
        if workload.at_most_one and any(map(self._really_runs, self._mine[workload])):
            self.ran_twice.append(pod.label)
        self.clock.note(machine.name, f"starts {pod.label}")
        pod.runs_on = machine, machine.boot_id
        self.pods.edit(
            pod, phase="Running", ready=True, ready_since=self.clock.now.replace(microsecond=0)
        )

    def _really_runs(self, pod):
        """Only a kubelet that is heard learns that a pod is to stop."""
        machine, boot = pod.runs_on or (None, None)
        if not (machine and machine.exists and machine.up and machine.boot_id == boot):
            return False
        if pod.gone and machine.heard:
            pod.runs_on = None
        return pod.runs_on is not None

    def _attach(self, pod, machine):
        for claim in pod.model.claims:
            if not self.pods.volumes[claim].shareable:
                now = self.clock.now
                node, ready_at, _ = self._disks.setdefault(
                    claim, [machine.node, now + ATTACH * bool(pod.model.version != "0"), None]
                )
                if node is not machine.node:
                    return False
                if claim not in node.volumes:
                    node.edit(volumes=node.volumes | {claim})
                return self._by(ready_at)
        return True

    def _detach(self):
        for claim, disk in list(self._disks.items()):
            node = disk[0]
            used = any(claim in pod.model.claims for pod in self.pods.on(node.name))
            if used and self._kube.objects.get(node.name) is node:
                continue
            disk[2] = disk[2] or self.clock.now + DETACH
            if self._by(disk[2]):
                del self._disks[claim]
                node.edit(volumes=node.volumes - {claim})

    def _note_service(self, workload):
        def stopped_at(pod):
            machine = pod.runs_on and pod.runs_on[0]
            return machine.well_times[-1][1] if machine and machine.well_times else None

        def serves(pod):
            return pod.model.serving and self._really_runs(pod) and pod.runs_on[0].heard

        outages = workload.outages
        down = bool(workload.replicas) and not any(map(serves, workload.pods))
        if down and not (outages and outages[-1][1] is None):
            # A machine can die without a write, which the controllers hear of only later.
            died = [
                at for pod in workload.pods if not pod.model.terminating and (at := stopped_at(pod))
            ]
            outages.append([max(died, default=self.clock.now), None])
        elif not down and outages and outages[-1][1] is None:
            outages[-1][1] = self.clock.now
