"""Azure's cloud provider, which taints the node of a VM that it believes to be shut down."""

from shared.model.kube_objects import Taint
from tests.world.clock import START, span

SHUTDOWN = "node.cloudprovider.kubernetes.io/shutdown"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
_EXPELS = OUT_OF_SERVICE, "NoExecute"


class CloudProvider:
    """It goes by its cache, so it may miss a short stop, or taint a VM that runs again.

    A shutdown taint that a test puts on a node itself is left alone, and leads to nothing.
    """

    def __init__(self, site):
        self._site, self._clock = site, site.clock
        #: It reads the VMs again at every multiple of `cache_for` after `last_read`.
        self.cache_for, self.last_read = "600s", START
        #: The machines that its cache shows as shut down, and the Nodes that have its taint.
        self._shut_down, self._tainted = [], set()
        self._will_read = False
        #: The machines whose nodes it has put out of service while pods could run on them.
        self.misjudged = []

    def notice_stop(self):
        """Has it read the VMs when its cache runs out. While they all run, there is no need."""
        if not self._will_read:
            self._will_read, period = True, span(self.cache_for)
            self._clock.after(period - (self._clock.now - self.last_read) % period, self.read_vms)

    def notice_change(self, node):
        if self._taints_for(node) != node.taints:
            self._clock.soon(self._site.with_api_server, self._reconcile, node)

    def read_vms(self):
        self._will_read = False
        off = [each for each in self._site.machines if each.exists and each.power != "running"]
        self._shut_down = [each for each in off if each.provisioning == "succeeded"]
        for machine in self._shut_down:
            if machine.node:
                self.notice_change(machine.node)
        if off:
            self.notice_stop()

    def _taints_for(self, node):
        """It takes NoExecute off any node that is Ready, whoever put it there."""
        taints, is_tainted = node.taints, node in self._tainted
        if node.ready:
            kept = [taint for taint in taints if (taint.key, taint.effect) != _EXPELS]
            return [taint for taint in kept if not (is_tainted and taint.key == SHUTDOWN)]
        if not (is_tainted or any(machine.node is node for machine in self._shut_down)):
            return taints
        if not node.has_taint(SHUTDOWN):
            return [*taints, Taint(SHUTDOWN, "NoSchedule")]
        if all((taint.key, taint.effect) != _EXPELS for taint in taints):
            return [*taints, Taint(*_EXPELS, "nodeshutdown")]
        return taints

    def _reconcile(self, node):
        taints = self._taints_for(node)
        if taints == node.taints or self._site.kube.objects.get(node.name) is not node:
            return
        if node.ready:
            self._tainted.discard(node)
            self._clock.note(node.name, "the cloud provider takes its taints off")
        else:
            self._tainted.add(node)
            self.misjudged += [each for each in self._shut_down if each.node is node and each.up]
            self._clock.note(node.name, f"the cloud provider adds {taints[-1].key}")
        node.edit(taints=taints)
        self._site.kube.on_news()
