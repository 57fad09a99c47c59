"""Kubernetes' controllers, scheduler and kubelets, at their default timings.

shop = Controllers(world)
web = shop.deployment("web", on=[vm], min_available=1)
...
assert (web.downtime, shop.ran_twice, shop.strays) == (timedelta(), [], [])
"""

from itertools import count

from shared.model.kube_objects import CORDON_TAINT, HOSTED_KEY, POOL_LABEL, SPOT_KEY
from tests.world.clock import span
from tests.world.cloud_provider import OUT_OF_SERVICE
from tests.world.operators import CloudNativePG, Strimzi, UnknownOperator
from tests.world.workloads import BarePod, Job, Members, Replicated

TOLERATION = 300
#: A toleration of this many seconds or more has no end.
FOR_EVER = 10**6
#: The pod garbage collector's period.
COLLECT_EVERY = 20
ATTACH, DETACH = span("10s"), span("30s")
#: How long a detach waits for a silent kubelet to unmount, unless its node is out of service.
UNMOUNT = span("6m")
#: Every pod tolerates a pool's own taints. Whether it tolerates a cordon is its own affair.
_NO_BAR = (SPOT_KEY, HOSTED_KEY, CORDON_TAINT)


class Controllers:
    """`on` is a workload's machines, one for each replica. `Workload` lists the other options."""

    def __init__(self, site):
        self._site, self._kube, self.clock = site, site.kube, site.clock
        self.pods = site.kube.workloads
        self.workloads = []
        #: Each pod that started while another copy of it really ran, and that other copy.
        self.twins = []
        #: By claim, the machine that has a local volume's data, and how often it had been wiped.
        self.local_volumes = {}
        #: Set to leave every new pod Pending.
        self.full = False
        #: How long Azure takes to detach a disk. Most take 30 to 120 s.
        self.detach_takes = DETACH
        self._numbers, self._due, self._alarms = count(1), False, set()
        #: By pod, when it will be Ready. By claim, the Node that has the disk and until when.
        self._ready_at, self._disks = {}, {}
        self._kube.on_change = self.wake
        self.pods.controller = self._controller

    def deployment(self, name, *, on, strategy=None, spec=(), kind="Deployment", **options):
        """`strategy` says why it may not surge. Its `kind` may also be "Rollout"."""
        spec = {"one_at_a_time": strategy, **dict(spec)}
        return self._add(Replicated(self, kind, name, on, spec=spec, **options))

    def stateful_set(self, name, *, on, kind="StatefulSet", disk="once", **options):
        """`on` may be one machine. Another `kind` is any controller that waits for its old pod."""
        machines = on if isinstance(on, list) else [on]
        return self._add(Members(self, kind, name, machines, disk=disk, **options))

    def bare_pod(self, name, *, on, **options):
        return self._add(BarePod(self, "Pod", name, [on], **options))

    def job(self, name, *, on, works_for="1h", waits_for_old_pod=False, **options):
        spec = {"waits_for_old_pod": waits_for_old_pod}
        return self._add(Job(self, "Job", name, [on], works_for=works_for, spec=spec, **options))

    def cloudnative_pg(self, name, *, on, **options):
        return self._add(CloudNativePG(self, name, on, **options))

    def strimzi(self, name, *, on, **options):
        return self._add(Strimzi(self, name, on, **options))

    def unknown_operator(self, name, *, on, **options):
        return self._add(UnknownOperator(self, name, on, **options))

    def make_room(self):
        self.full = False
        self.wake()

    # The truth.

    @property
    def ran_twice(self):
        return [new.label for new, _ in self.twins]

    @property
    def strays(self):
        return [
            pod.label for pod in self.pods.all() if pod.model.released and not pod.model.terminating
        ]

    @property
    def lost(self):
        """Names the bare pods that are gone, and the pods and local volumes whose data is."""
        pods = (pod for each in self.workloads for pod in each.all_pods if pod.first_disk)
        return [
            *(pod.label for pod in pods if pod.is_precious and not pod.keeps_something),
            *(claim for claim, disk in self.local_volumes.items() if not disk[0].has_disk(disk[1])),
        ]

    def running_on(self, node, *, unheard):
        """With `unheard`, only if its kubelet cannot learn that they are to stop."""
        pods = (pod for each in self.workloads for pod in each.all_pods if pod.node == node)
        return [
            pod
            for pod in pods
            if pod.runs and not (unheard and pod.runs_on[0].heard and pod.runs_on[0].connected)
        ]

    # For the workloads' own controllers.

    def wake(self):
        if self.workloads and not self._due:
            self._due = True
            self.clock.soon(self._site.with_api_server, self._reconcile)

    def has_come(self, time):
        """Says whether that time has come. If it has not, the controllers run again then."""
        if time > self.clock.now and time not in self._alarms:
            self._alarms.add(time)
            self.clock.at(time, self.wake)
        return time <= self.clock.now

    def new_number(self):
        return next(self._numbers)

    def is_ready(self, name):
        node = self._kube.objects.get(name)
        return bool(node and node.ready and not _out_of_service(node))

    def is_cordoned(self, name):
        return name in self._kube.objects and self._kube.objects[name].cordoned

    def add_local_volume(self, claim, machine):
        self.local_volumes[claim] = machine, machine.wipes
        self._kube.volumes[machine.name] = [*self._kube.volumes.get(machine.name, ()), claim]

    def restart_container(self, pod):
        """Has a pod start afresh where it is, if its kubelet is there to do that."""
        if pod.serves:
            self._ready_at.pop((pod, pod.runs_on[1]), None)
            pod.runs_on = None
            self.pods.edit(pod, ready=False)

    def _controller(self, name):
        return next(filter(None, (each.controller(name) for each in self.workloads)), None)

    def _add(self, workload):
        self.workloads.append(workload)
        for number, machine in enumerate(workload.homes):
            pod = workload.make(number, machine.name, created=self.clock.now - span("1h"))
            self._attach(pod, machine)
            self._start(pod, machine)
        return workload

    def _reconcile(self):
        self._due = False
        machines = {machine.name: machine for machine in self._site.machines if machine.exists}
        for workload in self.workloads:
            for pod in workload.pods:
                self._evict_for_taints(pod)
            workload.reconcile()
            for pod in workload.all_pods:
                if pod.gone:
                    pod.stop_if_heard()
                elif not pod.model.terminating:
                    self._schedule(pod)
                    self._run(pod, machines.get(pod.node))
            workload.note_service()
        self._detach()

    def _schedule(self, pod):
        if pod.node:
            return
        nodes = [name for name in self._kube.objects if self._fits(pod, name)]
        if node := min(nodes, key=lambda name: len(self.pods.on(name)), default=None):
            pod.node = node
            self.pods.edit(pod, node=node, unschedulable=None)
        elif not pod.model.unschedulable:
            self.pods.edit(pod, unschedulable="0/17 nodes are available: Insufficient cpu")

    def _fits(self, pod, node):
        if self.full or not self.is_ready(node):
            return False
        if self.is_cordoned(node) and not pod.model.tolerates_cordon:
            return False
        if any(taint.key not in _NO_BAR for taint in self._kube.objects[node].taints):
            return False
        if pod.workload.pool not in (None, self._kube.objects[node].labels.get(POOL_LABEL)):
            return False
        if pod.workload.apart and any(other.node == node for other in pod.workload.pods):
            return False
        volumes = (self.pods.volumes[claim] for claim in pod.model.claims)
        return all(node in volume.pinned_to for volume in volumes if volume.pinned_to)

    def _evict_for_taints(self, pod):
        node = self._kube.objects.get(pod.node)
        if node is None:
            pod.gone, pod.lost_its_node = bool(pod.node) or pod.model.terminating, bool(pod.node)
            return
        effects, ready = _out_of_service(node), node.ready
        if ready and not effects:
            return
        expelled = "NoExecute" in effects and not pod.model.tolerates_out_of_service
        if not ready and pod.model.ready:
            self.pods.edit(pod, ready=False)
            self.pods.edit(pod, ready_since=self.clock.now.replace(microsecond=0))
        seconds = pod.model.chosen_toleration or TOLERATION
        since = node.conditions["Ready"].last_transition_time if node.conditions else self.clock.now
        expired = not ready and seconds < FOR_EVER and self.has_come(since + span(seconds))
        if (expelled or expired) and not pod.model.terminating:
            self.pods.terminate(pod, 30)
        if effects and pod.model.terminating and not ready:
            now = self.clock.now
            pod.gone = self.has_come(now + span(-now.timestamp() % COLLECT_EVERY))

    def _run(self, pod, machine):
        node = machine and machine.node
        if not (node and node.ready and machine.heard and machine.connected) or pod.model.finished:
            return
        if pod.runs:
            if not pod.model.ready:
                self.pods.edit(pod, ready=True, ready_since=self.clock.now.replace(microsecond=0))
            return
        if pod.model.ready:  # its VM has booted before the control plane missed it
            self.pods.edit(pod, ready=False)
        if self._attach(pod, machine):
            ready_at = self._ready_at.setdefault(
                (pod, machine.boot_id), self.clock.now + span(pod.workload.starts_in)
            )
            if self.has_come(ready_at):
                self._start(pod, machine)

    def _start(self, pod, machine):
        for other in pod.workload.twins(pod):
            other.stop_if_heard()
            if other.runs:
                self.twins.append((pod, other))
        self.clock.note(machine.name, f"starts {pod.label}")
        pod.runs_on, pod.started = (machine, machine.boot_id), self.clock.now
        pod.first_disk = pod.first_disk or (machine, machine.wipes)
        self.pods.edit(
            pod, phase="Running", ready=True, ready_since=self.clock.now.replace(microsecond=0)
        )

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
                return self.has_come(ready_at)
        return True

    def _detach(self):
        used = {(pod.node, claim) for pod in self.pods.all() for claim in pod.model.claims}
        for claim, disk in list(self._disks.items()):
            node = disk[0]
            if (node.name, claim) in used and self._kube.objects.get(node.name) is node:
                continue
            if not disk[2] and self._awaits_unmount(node):
                continue
            disk[2] = disk[2] or self.clock.now + span(self.detach_takes)
            if self.has_come(disk[2]):
                del self._disks[claim]
                node.edit(volumes=node.volumes - {claim})

    def _awaits_unmount(self, node):
        """Only a pod that was deleted with no grace leaves a silent node without unmounting."""
        if not node.lease_stopped or _out_of_service(node):
            return False
        ours = self._kube.objects.get(node.name) is node
        forced = (pod for pod in self.pods.ever() if pod.node == node.name and pod.grace == 0)
        return ours and any(not self.has_come(pod.deleted + UNMOUNT) for pod in forced)


def _out_of_service(node):
    """Gives the effects of the node's out-of-service taints."""
    return {taint.effect for taint in node.taints if taint.key == OUT_OF_SERVICE}
