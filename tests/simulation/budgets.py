"""Judges that no optional eviction, and no reboot of ours, takes a workload below its budget.

It goes by the pods that really serve. Each deletion by failover must be on a timeline.

These are excused:

- A forced drain: a Redeploy, Preempt or Terminate is pending, the Node's mark still names one that
  has ended or did so at a read just before the act, or ARM holds our step.
- A pod that became Ready after that invocation read the node, and the reboot of a node that was
  still silent at that read. So is the removal of a pod from such a node, if its VM has been well
  for less than a minute.
- A budget that is short only for pods that still looked Ready, at the act or at that read, and that
  we had not stopped. Unless something else failed meanwhile, that does not excuse a pod whose node
  has been silent for `health.silent_after` and three scans, or whose event Event Grid delivered.
"""

from tests.simulation.acts import Cause, Judge
from tests.simulation.violations import BUDGETS, require
from tests.world.clock import span


class Budgets(Judge):
    def __init__(self, world, site, shop, policy, diary, tally):
        self._world, self._site, self._shop, self._tally = world, site, shop, tally
        self._step_takes = span(policy["repair"]["operation_timeout"])
        self._diary = diary
        self._to_notice = span(policy["health"]["silent_after"]) + 3 * span(
            policy["app"]["scan_every"]
        )
        #: The pods that the app chose to remove, and those that failover has deleted.
        self._removed, self._deleted = set(), []

    def removal(self, act, pod, cause, how):
        if cause is Cause.FAILOVER and how == "deletion":
            self._deleted.append(pod)
        if cause in (Cause.OPTIONAL, Cause.FAILOVER):
            self._check(act, [pod], how)
            self._removed.add(pod)

    def step(self, act, call):
        if act.looked_silent:
            return
        self._check(act, self._shop.running_on(act.machine.name, unheard=False), "reboot")

    def check_the_end(self):
        timelines = "\n".join(
            entry.message for each in self._site.failovers() for entry in each.timeline
        )
        for pod in self._deleted:
            self._tally["checked: failover's deletion on record"] += 1
            require(pod.label in timelines, BUDGETS, f"no timeline has the deletion of {pod.label}")

    def _check(self, act, pods, how):
        going = [pod for pod in pods if pod.serves]
        for budget in dict.fromkeys(budget for pod in going for budget in pod.budgets):
            self._tally[f"checked: {how} under a budget"] += 1
            others = [pod for pod in budget.workload.all_pods if pod not in going]
            others = [pod for pod in others if budget in pod.budgets]
            left = [pod for pod in others if pod.serves and not self._is_taken_by_us(pod)]
            if len(left) >= budget.needs:
                continue
            own = [pod for pod in going if budget in pod.budgets]
            excuse = self._excuse(act, own, budget.needs - len(left), set(others) - set(left))
            what = f"the {how} of {[pod.label for pod in own]} on {act.machine}"
            require(excuse, BUDGETS, f"{what} leaves {len(left)} of the {budget.needs} needed")
            self._world.clock.note("judge", f"excuses {what}: {excuse}")
            self._tally[f"excused: {excuse}"] += 1

    def _excuse(self, act, going, short_by, lost):
        if not any(map(act.saw_ready, going)):
            return "Ready since the read"
        well_since = act.machine.well_since
        if act.looked_silent and well_since and self._world.now - well_since < span("1m"):
            return "well again, but not yet heard"
        unseen = (pod for pod in lost if pod.model.serving or act.saw_ready(pod))
        if sum(not (self._is_taken_by_us(p) or self._was_noticed(p)) for p in unseen) >= short_by:
            return "a peer was lost unseen"
        return None

    def _was_noticed(self, pod):
        """Says whether the app had the means to know that the pod's node is down."""
        if not (machine := pod.runs_on and pod.runs_on[0]):
            return False
        silent_since = machine.up and machine.node and machine.node.lease_stopped
        lately = self._world.now - self._to_notice
        if silent_since and silent_since <= lately:
            return self._is_unhindered(lately)
        return not machine.up and any(
            event.status == "Started"
            and event.type != "Freeze"
            and self._was_delivered(event)
            and self._is_unhindered(event.announced)
            for event in machine.events
            if not event.ours
        )

    def _was_delivered(self, event):
        return any(
            sent.get("EventId") == event.id and sent["NotBefore"] == event.date()
            for at, sent in self._world.grid.delivered
            if at < event.not_before
        )

    def _is_unhindered(self, since):
        return not self._diary.was_hindered(self._world, since)

    def _is_taken_by_us(self, pod):
        """Says whether a choice of ours has stopped the pod, or is about to."""
        if pod in self._removed or not pod.runs_on:
            return pod in self._removed
        now = self._world.now
        return any(
            (call.state == "running" and now - call.at < self._step_takes)
            or (call.state == "succeeded" and call.ended >= pod.started and not pod.runs)
            for call in pod.runs_on[0].calls
        )
