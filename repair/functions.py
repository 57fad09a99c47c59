"""Declares the repair's triggers, orchestrators and activities, whose names must not change."""

import azure.durable_functions as df
import azure.functions as func
from durabletask.task import OrchestrationContext

from repair.health import resource_health
from repair.scan import cluster_scan, inventory
from repair.workflow import evidence, orchestrators, repair_activities, requested_repairs
from shared.adapters import eventgrid_envelope
from shared.alerts.error_alerts import alert_on_error
from shared.commands import take_requests
from shared.durable import bindings, cluster_jobs, runs
from shared.durable.calls import Steps
from shared.durable.messages import Payload
from shared.model.errors import NotForUs, Unreadable
from shared.model.ids import ClusterId
from shared.policy.units import ncrontab
from shared.services import app_services

blueprint = df.Blueprint()
_app = app_services().policy.app

# The Functions worker takes only plain classes as the annotations of a binding.
# mypy: disable-error-code="type-arg"


@blueprint.timer_trigger("timer", schedule=ncrontab(_app.scan_every), use_monitor=False)
@blueprint.durable_client_input("client")
def scan_clusters(timer: func.TimerRequest, client: df.SyncDurableFunctionsClient) -> None:
    """Starts a scan of each cluster, every app.scan_every."""
    cluster_jobs.dispatch(app_services(), client, "scan_cluster")


@blueprint.activity_trigger("payload")
@blueprint.durable_client_input("client")
def scan_cluster(payload: dict, client: df.SyncDurableFunctionsClient) -> None:
    """Scans one cluster, and starts the repairs and failovers that are due."""
    cluster = ClusterId.parse(payload["cluster"])
    with alert_on_error(app_services(), cluster, "scan") as services:
        cluster_scan.scan(services, client, cluster)


@blueprint.timer_trigger("timer", schedule=ncrontab(_app.inventory_every), use_monitor=False)
@blueprint.durable_client_input("client")
def take_inventory(timer: func.TimerRequest, client: df.SyncDurableFunctionsClient) -> None:
    """Starts an inventory of each cluster, every app.inventory_every."""
    cluster_jobs.dispatch(app_services(), client, "inventory_cluster")


@blueprint.activity_trigger("payload")
def inventory_cluster(payload: dict) -> None:
    """Finds the running VMs of one cluster that have no Node."""
    cluster = ClusterId.parse(payload["cluster"])
    with alert_on_error(app_services(), cluster, "inventory") as services:
        inventory.take_inventory(services, cluster)


@blueprint.activity_trigger("payload")
@blueprint.durable_client_input("client")
def take_repair_requests(payload: dict, client: df.SyncDurableFunctionsClient) -> None:
    """Answers the `nodemend repair` requests that wait for one cluster."""
    cluster = ClusterId.parse(payload["cluster"])
    with alert_on_error(app_services(), cluster, "request") as services:
        take_requests.take(services, client, cluster, "repair", requested_repairs.propose)


@blueprint.event_grid_trigger("event")
def on_health_event(event: func.EventGridEvent) -> None:
    """Stores a Resource Health event about one of our VMs, and acknowledges any other."""
    with alert_on_error(app_services(), None, "health_event") as services:
        try:
            resource_health.receive(services, eventgrid_envelope.unwrap(event))
        except (NotForUs, Unreadable) as why:
            eventgrid_envelope.ignore(event, why)


@blueprint.orchestration_trigger("ctx")
def repair_node(ctx: OrchestrationContext, payload: Payload) -> Steps[Payload | None]:
    """Orchestrates one repair from its first check to its outcome."""
    return (yield from orchestrators.repair_node(ctx, payload))


bindings.add_stages(blueprint, orchestrators.STAGES)


@blueprint.activity_trigger("payload")
@blueprint.durable_client_input("client")
def check_repair(payload: dict, client: df.SyncDurableFunctionsClient) -> dict:
    """Reads the node and its VM, and says what the repair does next."""
    return runs.serve(app_services(), client, payload, repair_activities.check)


@blueprint.activity_trigger("payload")
def save_evidence(payload: dict) -> dict:
    """Saves the node's evidence before a step."""
    return runs.serve(app_services(), None, payload, evidence.save)


@blueprint.activity_trigger("payload")
@blueprint.durable_client_input("client")
def send_attempt(payload: dict, client: df.SyncDurableFunctionsClient) -> dict:
    """Sends one attempt at a step to ARM, if a fresh check still calls for it."""
    return runs.serve(app_services(), client, payload, repair_activities.send_attempt)


@blueprint.activity_trigger("payload")
def hand_to_person(payload: dict) -> dict:
    """Closes a repair that needs a person. It has its own name for the dashboard's sake."""
    return runs.serve(app_services(), None, payload, repair_activities.close)


@blueprint.activity_trigger("payload")
def close_repair(payload: dict) -> dict:
    """Closes a repair that needs nobody."""
    return runs.serve(app_services(), None, payload, repair_activities.close)
