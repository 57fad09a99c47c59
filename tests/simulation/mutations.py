"""Guards that can be taken out of the app, each with the invariant that must then break."""

from contextlib import ExitStack
from copy import replace
from unittest.mock import patch

from repair.failover.proof import Proof
from repair.repair_moves import steps_for
from repair.workflow import attempts
from shared.model.models import OUT_OF_SERVICE
from shared.model.signs_of_life import Reboot
from shared.nodes import marks
from shared.nodes.optional_drains import OtherNodes
from shared.services import Services
from tests.simulation import violations as must
from tests.simulation.seed import simulate

_steps, _watched, _release_patch = steps_for, attempts.watched, marks.release_patch
_met_unreadable = Services._met_unreadable


def nothing(*args, **kwargs):
    return None


def never_well(*args):
    return replace(_watched(*args), well_since=None)


def same_ladder_for_windows(rules, fault, node, vm):
    return _steps(rules, fault, None, None)


def lift_any_cordon(node, incident):
    release = _release_patch(node, incident)
    return release and (release[0], {**release[1], "unschedulable": None}, *release[2:])


def only_deployments_run_twice(pod, known):
    return None if pod.kind == "Deployment" else "it is not a Deployment's"


def left_alone(services, kube, pod, known):
    return "left alone"


def as_planned(plan, *facts):
    return plan


def without_other_repairs(**nodes):
    return replace(OtherNodes(**nodes), going=(), ahead=())


def any_later_success(silence, vm, done):
    for event in done.events if vm.provisioning == "succeeded" else ():
        if event.type == "Reboot" and event.status == "completed" and not event.ours:
            yield Reboot("A Reboot of its VM", event.announced)


def same_lease(silence, node, pods):
    return node.lease_renewed == silence.signs.lease


def stop_at_a_bad_row(services, partition, key, error):
    _met_unreadable(services, partition, key, error)
    raise error


#: As if the intent were not stored before the call.
forget_intent = property(lambda attempt: attempt.state == "running")

MUTATIONS = {
    "no fresh read of the node": (must.HEALTHY, {"repair.workflow.attempts.watched": never_well}),
    "no exemptions": (must.HEALTHY, {"repair.guards.checks.exemption": nothing}),
    "no stored intent": (must.ONCE, {"shared.model.incidents.Attempt.in_progress": forget_intent}),
    "no cap on repairs in flight": (must.CAPS, {"repair.guards.caps._in_flight": nothing}),
    "no cap on the rate": (must.CAPS, {"repair.guards.caps._rate": nothing}),
    "no cap for one node": (must.CAPS, {"repair.guards.caps._node_rate": nothing}),
    "no breaker": (must.CAPS, {"repair.guards.breaker.share_of": lambda share, nodes: nodes}),
    "no cap on optional drains": (must.CAPS, {"drain.rules.is_full": nothing}),
    "no rule for Windows": (
        must.WINDOWS,
        {"repair.workflow.ladder.steps_for": same_ladder_for_windows},
    ),
    "no sweep of cordons": (must.CORDONS, {"shared.sweep._uncordon_orphans": nothing}),
    "no owner of a cordon": (must.CORDONS, {"shared.nodes.marks.release_patch": lift_any_cordon}),
    "no resuming of lost runs": (must.ENDS, {"shared.sweep._resume": nothing}),
    "blind time counts": (must.WELL, {"repair.health.monitoring_gaps.merged": lambda *spells: ()}),
    "one bad row stops the rest": (
        must.TOLD,
        {"shared.services.Services._met_unreadable": stop_at_a_bad_row},
    ),
    "no drain without the table": (must.DRAINED, {"drain.backstop.passes.without_table": nothing}),
    "no record of a missed event": (must.DRAINED, {"drain.intake.claims.was_missed": nothing}),
    "no word of a blind spell": (
        must.DRAINED,
        {"repair.scan.scan_alerts._blind_spell": lambda *facts: (None, [])},
    ),
    "an error in one item": (
        must.BROKE,
        {"drain.backstop.follow.node_changed": lambda *args: 1 / 0},
    ),
    "no budget for pods that stay": (
        must.BUDGETS,
        {"shared.nodes.optional_drains.with_reboot": as_planned},
    ),
    "no thought of other repairs": (
        must.BUDGETS,
        {"shared.nodes.other_nodes.OtherNodes": without_other_repairs},
    ),
    "no turns between drains": (must.BUDGETS, {"shared.nodes.other_nodes._is_first": nothing}),
    "no budget where a webhook answers": (
        must.BUDGETS,
        {"shared.nodes.optional_drains._within_budgets": as_planned},
    ),
    "no word of failover's deletions": (
        must.BUDGETS,
        {"repair.failover.failover_words._with_removals": lambda failover, *_, **__: failover},
    ),
    "no pod is spared": (must.DATA, {"shared.workloads.known.Workloads.losses": lambda *_: []}),
    "no approval for a local volume": (must.DATA, {"repair.guards.approval.why_needed": nothing}),
    "every emptyDir is data": (must.MOVED, {"shared.workloads.storage._is_scratch": nothing}),
    "no proof before the taint": (
        must.PROVED,
        {"repair.failover.silence_reads.proof": lambda *_: Proof("Sure.")},
    ),
    "any later success is proof": (
        must.PROVED,
        {"repair.failover.proof._others_reboots": any_later_success},
    ),
    "only the Lease is a sign of life": (
        must.PROVED,
        {"repair.failover.silence.is_unbroken": same_lease},
    ),
    "the taint spares no pod": (
        must.KEPT,
        {"repair.failover.failover_rules.DeadNode.taint": lambda *_: OUT_OF_SERVICE},
    ),
    "any pod may run twice": (
        must.ONE_COPY,
        {
            "shared.workloads.surge.why_not_twice": only_deployments_run_twice,
            "shared.workloads.copies.why_not_twice": only_deployments_run_twice,
        },
    ),
    "no settling of released pods": (
        must.NO_STRAYS,
        {"shared.nodes.surge_patches._settle": left_alone},
    ),
    "no lifting of the taint": (must.NO_STRAYS, {"repair.failover.taint.lift": nothing}),
}


def simulate_with(mutants, seed, simulate=simulate):
    with ExitStack() as mutated:
        for guard, mutant in mutants.items():
            mutated.enter_context(patch(guard, mutant))
        return simulate(seed)
