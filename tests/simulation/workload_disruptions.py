"""Deploys a seed's workloads, and adds the disruptions that are aimed at them."""

from tests.simulation import catalogue
from tests.simulation.disruptions import Disruptions

_SHAPES = list(catalogue.SHAPES)
#: The Eviction API does not keep these within their budgets, so only nodemend can. Their pods stay
#: through a restart, or a webhook answers for them.
_UNGUARDED = (
    "emptyDir data",
    "StatefulSet with emptyDir data",
    "local volume",
    "unknown operator with a webhook",
)
_ONE_TO_SPARE = {"min_available": None, "max_unavailable": 1}


class WorkloadDisruptions(Disruptions):
    """Plans with dice of its own, so that a new shape changes no other disruption of a seed."""

    def __init__(self, world, dice, diary, tally, on_event, *, shops, own_dice, policy):
        super().__init__(world, dice, diary, tally, on_event)
        self._shops, self._own = shops, own_dice
        self._failover, guards = policy["workloads"]["failover"], policy["guards"]
        self._two_at_once = (
            guards["max_in_flight"] in ("2", "50%")
            and guards["max_unhealthy"] != "20%"
            and guards["rate"]["repairs"] > 1
        )

    def deploy(self, machines):
        for machine in dict.fromkeys(machines):
            self._shops[machine.world].detach_takes = self._own.choice((30, 30, 60, 120))
            for shape in self._own.sample(_SHAPES, self._own.choice((1, 2, 2, 3))):
                self.deploy_shape(shape, machine)
            self._shops[machine.world].full = self._own.random() < 0.1

    def plan_for_workloads(self, struck):
        """Deploys workloads where disruptions strike. Returns those, and any that it adds."""
        dice = self._own
        if dice.random() < 0.7:
            deaths = (self._plan_death, self._plan_failed_reboot, self._plan_status_without_lease)
            plans = [self._plan_ailment] * 2 + [self._plan_ailing_pair] * 6 * self._two_at_once
            plans += deaths * self._failover
            when, machine = dice.uniform(5, 90), dice.choice(list(self._world.pools["apps"]))
            dice.choice(plans)(when, machine)
            struck = [*struck, (when, machine)]
        self.deploy(machine for _, machine in struck)
        for when, machine in struck:
            self.plan_follow_up(when, machine, 240)
        return struck

    def plan_follow_up(self, when, machine, within):
        follow_ups = (self.roll_out, self.delete_deployment, self.cancel_events, self.crash_a_pod)
        if self._own.random() < 0.3:
            self._plan(when + self._own.uniform(0, within), self._own.choice(follow_ups), machine)

    def put_right(self):
        super().put_right()
        for shop in self._shops.values():
            shop.make_room()
            for workload in shop.workloads:
                workload.change(quota=None)

    def roll_out(self, machine):
        # With a disk for one node, Kubernetes itself may start a second copy on that node.
        if deployments := [each for each in self._deployments(machine) if each.disk != "once"]:
            self._own.choice(deployments).change(hash=f"v{self._clock.now.timestamp()}")

    def delete_deployment(self, machine):
        if deployments := self._deployments(machine):
            self._own.choice(deployments).change(replicas=None)

    def cancel_events(self, machine):
        for event in machine.events:
            if event.source == "Platform":
                event.cancel()

    def crash_a_pod(self, machine):
        shop = self._shops[machine.world]
        serving = [pod for each in shop.workloads for pod in each.pods if pod.serves]
        if serving and not machine.world.api_outage:
            pod = self._own.choice(serving)
            self._clock.note(pod.node, f"{pod.label} crashes")
            shop.restart_container(pod)

    def failed_reboot(self, machine):
        """Somebody's restart fails before the VM goes down. Azure completes its event even so."""
        if machine.power == "running" and not machine.operation:
            machine.world.arm.operate_as_another(machine, "restart", fate="InternalExecutionError")

    def unrelated_success(self, machine):
        """An operation that is no reboot succeeds, such as the detaching of a disk."""
        if not machine.operation:
            self._clock.note(machine.name, "an operation that is no reboot succeeds")
            machine.provisioning, machine.changed = "succeeded", self._clock.now

    def status_without_lease(self, machine):
        """After its next boot the kubelet posts its status and starts pods, but renews no Lease."""

        def cut_off_again(node, lease):
            if machine.exists and machine.node is node and not self._over:
                machine.fail("cut_off", fixed_by=self._own.choice(("restart", "nothing")))
                node.lease_stopped = lease

        self.fault(machine, "cut_off", "restart")
        machine.takes["boot"] = "0s"
        if node := machine.node:
            lease = node.lease_stopped
            machine.after_next_boot = lambda: self._clock.after(3, cut_off_again, node, lease)

    def _plan_ailment(self, when, machine):
        """A Ready node is repaired, under a budget that may not be able to spare its pods."""
        other, third = self._own.sample([each for each in machine.pool if each is not machine], 2)
        on = [machine, self._own.choice((machine, other)), third]
        self.deploy_shape(self._own.choice(_UNGUARDED), machine, on=on, **_ONE_TO_SPARE)
        self._plan_condition(when, machine)

    def _plan_ailing_pair(self, when, machine):
        """Two Ready nodes are repaired, under one budget that can spare only one of their pods."""
        other, third = self._own.sample([each for each in machine.pool if each is not machine], 2)
        shape = self._own.choice((*_UNGUARDED, "plain"))
        self.deploy_shape(shape, machine, on=[machine, other, third], **_ONE_TO_SPARE)
        self._plan_condition(when, machine)
        self._plan_condition(when + self._own.choice((0, 0, 60)), other)

    def _plan_condition(self, when, machine):
        condition = self._own.choice(("KernelDeadlock", "KernelDeadlock", "GPUMissing"))
        self._plan(when, self.fault, machine, condition)

    def _plan_death(self, when, machine, kind=None, cure=None):
        self.deploy_shape("StatefulSet", machine, starts_in="1s")
        self._plan(when, self.fault, machine, kind or self._own.choice(("cut_off", "hung")), cure)

    def _plan_failed_reboot(self, when, machine):
        self._plan_death(when, machine, "cut_off", "nothing")
        when += self._own.uniform(60, 150)
        self._plan(when, self.failed_reboot, machine)
        self._plan(when + self._own.uniform(45, 200), self.unrelated_success, machine)

    def _plan_status_without_lease(self, when, machine):
        self.deploy_shape("StatefulSet", machine, starts_in="1s")
        self._plan(when, self.status_without_lease, machine)

    def deploy_shape(self, shape, machine, **fixed):
        self._tally[f"workload: {shape}"] += 1
        catalogue.deploy(self._shops[machine.world], self._own, shape, machine, **fixed)

    def _deployments(self, machine):
        workloads = self._shops[machine.world].workloads
        return [each for each in workloads if each.kind in ("Deployment", "Rollout")]

    def _furnish(self, machine):
        super()._furnish(machine)
        # Failover's proof rests on ARM's word, so ARM then reports no reboot that never was.
        for step, fates in machine.fates.items() if self._failover else ():
            if step != "power-off":  # which the VM's power state has to bear out
                machine.fates[step] = [fate for fate in fates if fate != "no_reboot"]
