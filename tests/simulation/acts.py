"""Turns what the app does to a cluster into acts on pods, and shows each to the judges at once."""

from dataclasses import dataclass
from enum import Enum, auto

from shared.model.kube_objects import MARK
from tests.simulation.forced_events import FORCED_EVENTS
from tests.world.controllers import OUT_OF_SERVICE

_CALLS = ("compute.start", "aks.delete_machine")
_POLL = "compute.poll"
#: Notes the Node that an invocation has read since it listed the pods, if it has.
_LAST_READ = "last read"
_WATCHED = {*_CALLS, _POLL, "kube.node", "kube.pods", "kube.patch_node", "kube.patch_pod"}


class Cause(Enum):
    """Why the app removes a pod."""

    #: Azure has announced that it takes the VM and its disk.
    FORCED_EVENT = auto()
    #: ARM holds a step of ours, which cannot be called back.
    HELD_STEP = auto()
    FAILOVER = auto()
    #: Nothing forces it to.
    OPTIONAL = auto()


@dataclass(frozen=True)
class Act:
    machine: object
    #: The pods that looked Ready when this invocation read the node. None if it never has.
    looked_ready: set | None
    #: The run of the repair that acts, if one does.
    repair: str | None
    #: Whether the node's Lease had stopped when this invocation last read the node.
    looked_silent: bool
    #: Whether it was silent or not Ready at that read, and whether it was cordoned.
    looked_down: bool
    looked_cordoned: bool

    def saw_ready(self, pod):
        return pod.model.serving if self.looked_ready is None else pod in self.looked_ready


class Judge:
    """Sees each act just before it has its effect on any pod."""

    def removal(self, act, pod, cause, how):
        """The app takes a pod away, by an "eviction" or a "deletion"."""

    def step(self, act, call):
        """ARM has accepted a step or a power-off. A start is neither."""

    def approval(self, act, event):
        """The app approves a scheduled event."""

    def force_out(self, act, pod):
        """The app deletes a pod with no grace, so its replacement waits for nothing."""

    def taint(self, act, node, effect):
        """The app has put the out-of-service taint on a Node."""

    def release(self, pod):
        """The app has had a ReplicaSet let a pod go."""

    def is_at_rest(self):
        return True

    def check_the_end(self):
        """Checks what must hold when people have mended everything."""


class Acts:
    def __init__(self, world, site, shop, judges):
        self._world, self._site, self._shop, self._judges = world, site, shop, judges
        shop.pods.on_removal = self._removal
        site.arm.on_approval = lambda event: self._show("approval", self._act(event.machine), event)
        world.wire.hooks.append(self._see)

    def _see(self, effect):
        name, site = effect.name, self._site
        if not effect.done or name not in _WATCHED or effect.site not in (None, site):
            return
        notes = self._world.host.stack[-1].notes
        if name == "kube.node":
            node = site.kube.objects.get(effect.args[0])
            notes[self, effect.args[0]] = node and _looks(node)
        if name in ("kube.node", "kube.pods"):
            notes[self, _LAST_READ] = effect.result if name == "kube.node" else None
        if name == "kube.pods" or (name == "kube.node" and self not in notes):
            pods = (pod for each in self._shop.workloads for pod in each.pods)
            notes[self] = {pod for pod in pods if pod.model.serving}
        elif name == _POLL:
            notes[self, _POLL] = True
        elif name == "kube.patch_node":
            self._after_patch(site.kube.patches[-1])
        elif name == "kube.patch_pod":
            pod = self._shop.pods.find(effect.args[0])
            if pod.model.orphaned:
                self._show("release", pod)
        elif name in _CALLS:
            steps = (each for each in site.arm.calls if each.step != "start")
            for call in (each for each in steps if each.request_id in effect.args):
                self._show("step", self._act(call.machine), call)

    def _after_patch(self, patch):
        before = {taint.effect for taint in patch.taints if taint.key == OUT_OF_SERVICE}
        for taint in patch.node.taints:
            if taint.key == OUT_OF_SERVICE and taint.effect not in before:
                machine = next(each for each in self._site.machines if patch.node in each.nodes)
                self._show("taint", self._act(machine), patch.node, taint.effect)

    def _removal(self, pod, how):
        if how == "force":
            machine = [each for each in self._site.machines if each.name == pod.node][-1]
            self._show("force_out", self._act(machine), pod)
            how = "deletion"
        if pod.workload and pod.node and not (pod.model.terminating or pod.model.finished):
            machine = [each for each in self._site.machines if each.name == pod.node][-1]
            act = self._act(machine)
            self._show("removal", act, pod, self._cause(act, pod), how)

    def _cause(self, act, pod):
        machine, node = act.machine, self._site.kube.objects.get(pod.node)
        fenced = node and any(taint.key == OUT_OF_SERVICE for taint in node.taints)
        invocation = self._world.host.stack[-1]
        # A repair frees pods in the check that learns of its step's end. Later ones drain the node.
        step_ended = act.repair and ((self, _POLL) in invocation.notes or machine.powered_off_by)
        if invocation.function == "scan" or (step_ended and fenced):
            return Cause.FAILOVER
        events = (e for each in self._site.machines if each.name == pod.node for e in each.events)
        # Word of an event's end can be late. Until it comes, the mark on the Node names the event.
        mark = node.annotations.get(MARK, "") if node and not act.repair else ""
        # An instance that reads the mark last of all, and then stalls, could not have done better.
        read = None if act.repair else invocation.notes.get((self, _LAST_READ))
        marked = {each.type for each in read.mark.events} if read and read.mark else set()
        forced = (event for event in events if event.type in FORCED_EVENTS)
        if any(event.pending or event.type in mark or event.type in marked for event in forced):
            return Cause.FORCED_EVENT
        held = machine.has_awaited_our_step(invocation.began)
        return Cause.HELD_STEP if held else Cause.OPTIONAL

    def _act(self, machine):
        invocation = self._world.host.stack[-1]
        repair = invocation.run if (invocation.run or "").startswith("repair-") else None
        looks = invocation.notes.get((self, machine.name)) or (False, False, False)
        return Act(machine, invocation.notes.get(self), repair, *looks)

    def _show(self, act, *args):
        for judge in self._judges:
            getattr(judge, act)(*args)


def _looks(node):
    is_silent = bool(node.lease_stopped)
    return is_silent, is_silent or not node.ready, node.cordoned
