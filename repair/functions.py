"""Declares the repair's triggers, orchestrator and activities."""

import azure.durable_functions as df
import azure.functions as func
from durabletask.task import OrchestrationContext

from repair.health import resource_health
from repair.scan import cluster_scan, inventory
from repair.workflow import evidence, following, orchestrators, repair_activities, requested_repairs
from repair.workflow.repair_stages import STEP_STAGES, RepairStage
from shared import sweep, telemetry, temporary_budgets
from shared.adapters import eventgrid_envelope
from shared.alerts.error_alerts import alert_on_error
from shared.commands import take_requests
from shared.durable import bindings, runs
from shared.durable.messages import Payload
from shared.durable.stages import Steps
from shared.model.errors import NotForUs, Unreadable
from shared.periodic import chores, cluster_jobs
from shared.periodic.cluster_jobs import ClusterJobs, Job
from shared.policy.units import ncrontab
from shared.services import app_services

blueprint = df.Blueprint()

JOBS = [
    Job("scan", lambda app: app.scan_every, cluster_scan.scan_until_settled),
    Job(
        "inventory",
        lambda app: app.inventory_every,
        lambda services, _, cluster: inventory.take_inventory(services, cluster),
    ),
    Job("sweep", lambda app: app.sweep_every, sweep.sweep),
    Job(
        "budgets",
        lambda app: app.sweep_every,
        lambda services, _, cluster: temporary_budgets.remove_unattended(services, cluster),
        needs_lease=False,
    ),
]
chores.FOR_EACH_CLUSTER["open_repairs"] = chores.to_find_incidents, following.follow_open_repairs
take_requests.PROPOSERS["repair"] = requested_repairs.propose


def _add_scanner(number: int) -> None:
    """Registers one timer that does the JOBS of its share of the clusters."""

    def timer(timer: func.TimerRequest, client: df.SyncDurableFunctionsClient) -> None:
        services = app_services()
        with telemetry.invocation():
            services.once(ClusterJobs, lambda: ClusterJobs(services, JOBS)).run(client, number)

    timer.__name__ = timer.__qualname__ = "scan_clusters" + (f"_{number + 1}" if number else "")
    schedule = ncrontab(cluster_jobs.tick(JOBS, app_services().policy.app))
    blueprint.timer_trigger("timer", schedule=schedule, use_monitor=False)(
        blueprint.durable_client_input("client")(timer)
    )


for _number in range(cluster_jobs.timers_needed(app_services().settings.clusters)):
    _add_scanner(_number)


@blueprint.event_grid_trigger("event")
def on_health_event(event: func.EventGridEvent) -> None:
    """Stores a Resource Health event about one of our VMs, and acknowledges any other.

    Event Grid's subscriptions name this function, so its name must not change.
    """
    with telemetry.invocation(), alert_on_error(app_services(), None, "health_event") as services:
        try:
            resource_health.receive(services, eventgrid_envelope.unwrap(event))
        except (NotForUs, Unreadable) as why:
            eventgrid_envelope.ignore(event, why)


@blueprint.orchestration_trigger("ctx")
def repair_node(ctx: OrchestrationContext, payload: Payload) -> Steps[Payload | None]:
    """Orchestrates one repair from its first check to its outcome."""
    return (yield from orchestrators.repair_node(ctx, payload))


bindings.add_activities(
    blueprint,
    (RepairStage.CHECK, RepairStage.HOLD, RepairStage.APPROVAL),
    lambda payload, client: runs.serve(app_services(), client, payload, repair_activities.check),
)
bindings.add_activities(
    blueprint,
    (RepairStage.EVIDENCE,),
    lambda payload, _: runs.serve(app_services(), None, payload, evidence.save),
)
bindings.add_activities(
    blueprint,
    STEP_STAGES,
    lambda payload, client: runs.serve(
        app_services(), client, payload, repair_activities.send_attempt
    ),
)
bindings.add_activities(
    blueprint,
    (RepairStage.PERSON, RepairStage.CLOSE),
    lambda payload, _: runs.serve(app_services(), None, payload, repair_activities.close),
)
