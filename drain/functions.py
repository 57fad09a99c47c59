"""Registers the drain's triggers, orchestrators and activities. Their names are a contract."""

from functools import partial

import azure.durable_functions as df
import azure.functions as func
from durabletask.task import OrchestrationContext

from drain import drain_activities, orchestrators
from drain.intake import eventgrid as scheduled_events
from drain.intake import requested_drains, watchers
from shared import telemetry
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
    """Takes a scheduled event from Event Grid.

    Raising fails the delivery, and repeated failures make Event Grid delay other events. So an
    event that a second delivery would not help is acknowledged.
    """
    with telemetry.invocation(), alert_on_error(app_services(), None, "notice") as services:
        try:
            scheduled_events.deliver(services, client, eventgrid_envelope.unwrap(event))
        except (NotForUs, Unreadable) as why:
            eventgrid_envelope.ignore(event, why)


def _add_watcher(name: str) -> None:
    """Registers one timer that reads node conditions. With no cluster to read, it fires daily."""

    def timer(timer: func.TimerRequest, client: df.SyncDurableFunctionsClient) -> None:
        with telemetry.invocation():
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
    """Plans or starts the drains that `nodemend drain` has asked for in one cluster."""
    cluster = ClusterId.parse(payload["cluster"])
    with alert_on_error(app_services(), cluster, "request") as services:
        take_requests.take(services, client, cluster, "drain", requested_drains.propose)


@blueprint.orchestration_trigger("ctx")
def drain_node(ctx: OrchestrationContext, payload: Payload) -> Steps[Payload | None]:
    """Runs one drain, as the Durable dashboard shows it."""
    return (yield from orchestrators.drain_node(ctx, payload))


bindings.add_stages(blueprint, orchestrators.STAGES)


def _check(payload: dict, client: df.SyncDurableFunctionsClient) -> dict:
    work = partial(drain_activities.check, engine=client, stage=payload.get("stage"))
    with telemetry.invocation():
        return runs.serve(app_services(), client, payload, work)


@blueprint.activity_trigger("payload")
@blueprint.durable_client_input("client")
def check_drain(payload: dict, client: df.SyncDurableFunctionsClient) -> dict:
    """Reconciles a drain that is waiting for its time, for a hold to end, or for its event."""
    return _check(payload, client)


@blueprint.activity_trigger("payload")
@blueprint.durable_client_input("client")
def evict_pods(payload: dict, client: df.SyncDurableFunctionsClient) -> dict:
    """Reconciles a drain whose pods are leaving."""
    return _check(payload, client)


@blueprint.activity_trigger("payload")
def uncordon_node(payload: dict) -> dict:
    """Ends the run of a drain that has uncordoned its node."""
    return runs.serve(app_services(), None, payload, drain_activities.finish)


@blueprint.activity_trigger("payload")
def close_drain(payload: dict) -> dict:
    """Ends the run of a drain that had no cordon to take off."""
    return runs.serve(app_services(), None, payload, drain_activities.finish)
