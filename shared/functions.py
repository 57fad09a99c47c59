"""Registers the functions that serve repairs and drains alike. Their names must not change."""

import azure.durable_functions as df
import azure.functions as func
from durabletask.task import OrchestrationContext

from shared import sweep as sweeping
from shared.alerts import outbox
from shared.alerts.error_alerts import alert_on_error
from shared.commands import answering
from shared.durable import cluster_jobs, runs
from shared.durable.calls import Steps
from shared.durable.messages import Payload
from shared.model.ids import ClusterId
from shared.policy.units import ncrontab
from shared.services import app_services

blueprint = df.Blueprint()
_app = app_services().policy.app

# The Functions worker takes only plain classes as the annotations of a binding.
# mypy: disable-error-code="type-arg"


@blueprint.orchestration_trigger("ctx")
def cluster_job(ctx: OrchestrationContext, payload: Payload) -> Steps[None]:
    """Runs one cluster's scan, inventory, sweep or requests. The timer's next tick is the retry."""
    yield ctx.call_activity(payload["activity"], input={"cluster": payload["cluster"]})


@blueprint.timer_trigger("timer", schedule=ncrontab(_app.sweep_every), use_monitor=False)
@blueprint.durable_client_input("client")
def sweep(timer: func.TimerRequest, client: df.SyncDurableFunctionsClient) -> None:
    """Starts a sweep of each cluster."""
    cluster_jobs.dispatch(app_services(), client, "sweep_cluster")


@blueprint.activity_trigger("payload")
@blueprint.durable_client_input("client")
def sweep_cluster(payload: dict, client: df.SyncDurableFunctionsClient) -> None:
    """Sweeps one cluster."""
    cluster = ClusterId.parse(payload["cluster"])
    with alert_on_error(app_services(), cluster, "sweep") as services:
        sweeping.sweep(services, client, cluster)


@blueprint.activity_trigger("payload")
def stop_incident(payload: dict) -> dict:
    """Records that a person terminated one stage of an incident's run."""
    return runs.serve(app_services(), None, payload, sweeping.stop)


@blueprint.timer_trigger("timer", schedule=ncrontab(_app.alerts_every), use_monitor=False)
@blueprint.durable_client_input("client")
def send_alerts(timer: func.TimerRequest, client: df.SyncDurableFunctionsClient) -> None:
    """Delivers the alerts in the outbox, and answers the command line.

    One timer does both, since every tick of a timer is billed.
    """
    with (
        answering.beside(app_services(), client),
        alert_on_error(app_services(), None, "alert") as services,
    ):
        outbox.deliver(services)
