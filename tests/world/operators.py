"""Stand-ins for operators that have a say in when their pods leave a node."""

from shared.model.kube_objects import Eviction
from tests.world.budgets import DisruptionBudget
from tests.world.clock import span
from tests.world.workloads import Members

ROLE = "cnpg.io/instanceRole"
_SWITCHOVER = span("5s")


class CloudNativePG(Members):
    """A Postgres cluster, whose first instance is the primary at first.

    One budget never lets the primary go. From three instances on, another lets one replica go at a
    time. When the primary's node is cordoned the operator switches over, but only once every
    instance is Ready and every replica is on another node that is not cordoned.
    """

    def __init__(self, controllers, name, machines, **options):
        options = {"disk": "once", "scratch": ("scratch-data",), **options}
        super().__init__(controllers, "Cluster", name, machines, **options)
        self._primary_name, self._switch_at = f"{name}-0", None
        self._by_role = {"primary": [DisruptionBudget(self, f"{name}-primary", 1)], "replica": []}
        if self.replicas >= 3:
            self._by_role["replica"].append(DisruptionBudget(self, name, self.replicas - 2))
        self.budgets = [*self._by_role["primary"], *self._by_role["replica"]]

    @property
    def primary(self):
        return next((pod for pod in self.pods if pod.model.name == self._primary_name), None)

    def make(self, number, node="", **fields):
        role = "primary" if f"{self.name}-{number}" == self._primary_name else "replica"
        labels = {"cnpg.io/cluster": self.name, ROLE: role}
        return super().make(number, node, labels=labels, budgets=self._by_role[role], **fields)

    def reconcile(self):
        primary = self.primary
        fit = [pod for pod in self.pods if pod is not primary and pod.serves]
        if fit and self._is_to_be_replaced(primary, fit):
            self._switch_at = self._switch_at or self.clock.now + _SWITCHOVER
            if self.controllers.has_come(self._switch_at):
                self._promote(fit[0], primary)
        else:
            self._switch_at = None
        super().reconcile()

    def _is_to_be_replaced(self, primary, fit):
        if not (primary and primary.serves):
            return True
        is_cordoned = self.controllers.is_cordoned
        elsewhere = sum(not is_cordoned(pod.node) for pod in fit)
        return is_cordoned(primary.node) and elsewhere == self.replicas - 1

    def _promote(self, new, old):
        self.clock.note(new.node, f"CloudNativePG makes {new.label} the primary")
        self._primary_name, self._switch_at = new.model.name, None
        self._set_role(new, "primary")
        if old:
            self._set_role(old, "replica")
            self.controllers.restart_container(old)  # it has to come back as a replica

    def _set_role(self, pod, role):
        pod.budgets = tuple(self._by_role[role])
        self.controllers.pods.edit(pod, labels={**pod.model.labels, ROLE: role})


class Strimzi(Members):
    """Kafka's brokers, with the Drain Cleaner.

    Its webhook marks a pod on a real eviction, and not on a dry run. It denies both. In `legacy`
    mode it denies neither, and the budget allows nothing. At its next periodic reconciliation the
    operator rolls the marked pods, each only while all the others serve.
    """

    def __init__(self, controllers, name, machines, *, legacy=False, every="2m", **options):
        options = {"disk": "once", **options}
        super().__init__(controllers, "StrimziPodSet", name, machines, **options)
        self._legacy, self._every, self._roll_at = legacy, span(every).total_seconds(), {}
        self.add_budget(name, self.replicas - (not legacy), left_to_operator=int(legacy))

    def make(self, number, node="", **fields):
        return super().make(number, node, labels={"strimzi.io/cluster": self.name}, **fields)

    def admit(self, pod, *, dry_run):
        if not dry_run and pod not in self._roll_at:
            now = self.clock.now
            self._roll_at[pod] = now + span(self._every - now.timestamp() % self._every)
            self.controllers.wake()
        words = "The pod will be rolled by the Strimzi Cluster Operator"
        return None if self._legacy else Eviction("denied", words)

    def reconcile(self):
        super().reconcile()
        for pod in self.pods:
            due = pod in self._roll_at and self.controllers.has_come(self._roll_at[pod])
            others = sum(each.serves for each in self.pods if each is not pod)
            if due and others == self.replicas - 1 and not pod.model.terminating:
                self.clock.note(pod.node, f"Strimzi rolls {pod.label}")
                self.controllers.pods.terminate(pod, pod.model.grace)


class UnknownOperator(Members):
    """An operator of which nodemend knows nothing.

    With `webhook` it denies every eviction, and answers a real one by deleting the pod 5 s later.
    It asks no budget, so whoever sent the eviction has taken the pod down.
    """

    def __init__(self, controllers, name, machines, *, webhook=False, **options):
        super().__init__(controllers, "RedisCluster", name, machines, **options)
        self._webhook = webhook

    def admit(self, pod, *, dry_run):
        if not self._webhook:
            return None
        if not (dry_run or pod.condemned):
            pod.condemned = self.clock.now
            self.controllers.wake()
        return Eviction("denied", "The operator moves this pod itself")

    def reconcile(self):
        super().reconcile()
        for pod in (pod for pod in self.pods if pod.condemned and not pod.model.terminating):
            if self.controllers.has_come(pod.condemned + span("5s")):
                self.clock.note(pod.node, f"its operator deletes {pod.label}")
                self.controllers.pods.terminate(pod, pod.model.grace)
