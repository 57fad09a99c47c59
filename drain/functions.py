"""The drain's triggers, its orchestrators and its activities. Their names are a contract."""

import azure.durable_functions as df
import azure.functions as func
from durabletask.task import OrchestrationContext

from drain import activities, orchestrators
from drain.intake import eventgrid as scheduled_events
from drain.intake import requested, watchers
from shared.adapters import eventgrid_envelope
from shared.alerts.error_alerts import alert_on_error
from shared.commands import take_requests
from shared.durable import bindings, runs
from shared.durable.calls import Steps
from shared.durable.messages import Payload
from shared.model.errors import NotForUs, Unreadable
from shared.model.ids import ClusterId
from shared.policy.units import DAILY, ncrontab
from shared.services import app_services

blueprint = df.Blueprint()

# The Functions worker takes only plain classes as the annotations of a binding.
# mypy: disable-error-code="type-arg"


@blueprint.event_grid_trigger("event")
@blueprint.durable_client_input("client")
def on_scheduled_event(event: func.EventGridEvent, client: df.SyncDurableFunctionsClient) -> None:
    """Raising fails the delivery, and repeated failures make Event Grid delay other events."""
    with alert_on_error(app_services(), None, "notice") as services:
        try:
            scheduled_events.deliver(services, client, eventgrid_envelope.unwrap(event))
        except (NotForUs, Unreadable) as why:
            eventgrid_envelope.ignore(event, why)


def _add_watcher(name: str) -> None:
    """A function's name does not depend on a setting, so one with no cluster is there too."""

    def timer(timer: func.TimerRequest, client: df.SyncDurableFunctionsClient) -> None:
        watchers.run(app_services(), client, name)

    settings, app = app_services().settings, app_services().policy.app
    busy = bool(watchers.share_of(name, settings.clusters))
    every = app.poll_every if settings.conditions == "poll" else watchers.TICK
    timer.__name__ = timer.__qualname__ = name
    blueprint.timer_trigger(
        "timer", schedule=ncrontab(every) if busy else DAILY, run_on_startup=busy, use_monitor=False
    )(blueprint.durable_client_input("client")(timer))


for _name in watchers.TIMERS:
    _add_watcher(_name)


@blueprint.activity_trigger("payload")
@blueprint.durable_client_input("client")
def take_drain_requests(payload: dict, client: df.SyncDurableFunctionsClient) -> None:
    cluster = ClusterId.parse(payload["cluster"])
    with alert_on_error(app_services(), cluster, "request") as services:
        take_requests.take(services, client, cluster, "drain", requested.propose)


@blueprint.orchestration_trigger("ctx")
def drain_node(ctx: OrchestrationContext, payload: Payload) -> Steps[Payload | None]:
    return (yield from orchestrators.drain_node(ctx, payload))


bindings.add_stages(blueprint, orchestrators.STAGES)


@blueprint.activity_trigger("payload")
@blueprint.durable_client_input("client")
def check_drain(payload: dict, client: df.SyncDurableFunctionsClient) -> dict:
    return runs.serve(app_services(), client, payload, activities.check)


@blueprint.activity_trigger("payload")
@blueprint.durable_client_input("client")
def evict_pods(payload: dict, client: df.SyncDurableFunctionsClient) -> dict:
    return runs.serve(app_services(), client, payload, activities.evict)


@blueprint.activity_trigger("payload")
def uncordon_node(payload: dict) -> dict:
    return runs.serve(app_services(), None, payload, activities.close)


@blueprint.activity_trigger("payload")
def close_drain(payload: dict) -> dict:
    return runs.serve(app_services(), None, payload, activities.close)
