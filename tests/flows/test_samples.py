"""Every file in tests/samples, in both schemas, moved to the flow's own pool and to the present."""

import json
import re
import uuid
from datetime import UTC, datetime
from email.utils import format_datetime, parsedate_to_datetime

import pytest

from sandbox import Pool
from shared.model.node_history import HOST_HEALTH
from tests.flows.director import flow
from tests.flows.notices import SAMPLES, notice, properties
from tests.timeline import has_noted

SAMPLED_AT = datetime(2026, 3, 10, 9, tzinfo=UTC)
SCHEMAS = pytest.mark.parametrize("schema", ["Event Grid", "CloudEvents"])
_NAMES = {"topic": "source", "eventType": "type", "eventTime": "time"}


def load(scene, name):
    text, shift = (SAMPLES / name).read_text(), datetime.now(UTC) - SAMPLED_AT
    text = re.sub(r"aks-(apps|spot)-\d{8}-vmss", Pool(scene.pool).prefix, text)
    text = text.replace("aks-default-", f"aks-{scene.pool}-")
    text = re.sub(
        r"\w{3}, \d\d \w{3} 2026 [\d:]{8} GMT",
        lambda found: format_datetime(parsedate_to_datetime(found[0]) + shift, usegmt=True),
        text,
    )
    text = re.sub(
        r"2026-03-\d\dT[\d:]{8}",
        lambda found: f"{datetime.fromisoformat(found[0]) + shift:%Y-%m-%dT%H:%M:%S}",
        text,
    )
    return json.loads(text)


def deliver(scene, schema, *events, health=False):
    for event in events:
        if schema == "CloudEvents":
            kept = (key for key in event if key not in ("dataVersion", "metadataVersion"))
            event = {_NAMES.get(key, key): event[key] for key in kept} | {"specversion": "1.0"}
        assert scene.box.deliver(event, health=health) == 202


def is_logged_as_ignored(scene, event_id):
    lines = scene.box.app_log().splitlines()
    return any('"event_ignored"' in line and event_id in line for line in lines)


@SCHEMAS
@pytest.mark.parametrize(
    ("name", "instance"), [("redeploy", 46), ("preempt", 7), ("terminate", 12)]
)
def test_a_redeploy_preempt_or_terminate_is_one_drain(scene, schema, name, instance):
    node, bystander = scene.nodes((instance, 1), spot=name == "preempt")
    scene.workloads.pods(node)
    scheduled, started, completed = load(scene, f"eventgrid-{name}.json")

    deliver(scene, schema, scheduled)
    scene.drained(node)
    assert scene.workloads.running(node) == []
    deliver(scene, schema, started)
    assert scene.kube.is_cordoned(node)
    if name != "redeploy":
        scene.box.remove_vms(node)
    deliver(scene, schema, completed)

    drain = scene.drain(node)
    assert (drain.event_type.lower(), drain.outcome) == (name, "drained")
    assert scene.incidents() == [drain]
    assert scene.is_open(node if name == "redeploy" else bystander)


@SCHEMAS
@pytest.mark.parametrize(
    ("name", "instances"), [("freeze-two-vms", (3, 46)), ("reboot-user", (5,))]
)
def test_a_freeze_or_a_reboot_is_only_recorded(scene, schema, name, instances):
    nodes = scene.nodes(instances)

    deliver(scene, schema, *load(scene, f"eventgrid-{name}.json"))

    for node in nodes:
        assert [event.ending for event in scene.vm_events(node)] == ["completed"]
    assert scene.incidents() == scene.writes() == []


@SCHEMAS
def test_a_redeploy_a_week_away_waits_and_is_cancelled_without_a_cordon(scene, schema):
    (node,) = scene.nodes((9,))
    scheduled, cancelled = load(scene, "eventgrid-redeploy-canceled.json")

    deliver(scene, schema, scheduled)
    scene.drain(node, lambda drain: has_noted(drain, "DrainScheduled") and drain.vm_id)
    deliver(scene, schema, cancelled)

    assert scene.drain(node).outcome == "cancelled"
    assert scene.actions() == []


@SCHEMAS
def test_a_plain_vms_redeploy_is_drained_for(scene, schema):
    (node,) = scene.nodes((f"aks-{scene.pool}-k7p2x",), plain_vms=True)

    deliver(scene, schema, *load(scene, "eventgrid-standalone-vm.json"))

    scene.drained(node)
    assert scene.kube.is_cordoned(node)


@SCHEMAS
def test_resource_health_is_kept_and_a_customers_shutdown_is_known_as_such(scene, schema):
    (node,) = scene.nodes((46,))

    deliver(scene, schema, *load(scene, "eventgrid-health.json"), health=True)

    health = scene.row(HOST_HEALTH, scene.machines[node].key)
    assert (health.state, health.by_customer) == ("unavailable", True)
    assert scene.incidents() == scene.writes() == []


def test_a_batch_of_cloud_events_drains_just_the_nodes_that_lose_their_vm(scene):
    redeployed, preempted, terminated, *spared = scene.nodes((46, 7, 12, 3, 5))

    for event in load(scene, "cloudevents-scheduled.json"):
        assert scene.box.deliver(event) == 202

    scene.drained(preempted)
    scene.drained(terminated)
    scene.drain(redeployed)
    assert len(scene.incidents()) == 3
    assert all(scene.is_open(node) for node in (redeployed, *spared))


def test_node_conditions_drain_just_the_nodes_that_lose_their_vm(scene):
    scene.nodes((0, 3, 5, 6, 7, 8, 12, 46))
    by_instance = {int(machine.name): node for node, machine in scene.machines.items()}

    for sample in reversed(load(scene, "node-conditions.json")["items"]):
        conditions = [c for c in sample["status"]["conditions"] if c["type"] != "Ready"]
        scene.kube.patch_node(sample["metadata"]["name"], {"status": {"conditions": conditions}})

    expected = {
        by_instance[46]: "Redeploy",
        by_instance[12]: "Terminate",
        by_instance[7]: "Preempt",
    }
    for node in expected:
        scene.drained(node)
    scene.until(lambda: scene.vm_events(by_instance[3]) and scene.vm_events(by_instance[5]))
    assert {drain.node: drain.event_type for drain in scene.incidents()} == expected
    assert {entry["objectRef"]["name"] for entry in scene.writes("nodes")} == expected.keys()


@SCHEMAS
def test_what_is_malformed_or_not_ours_is_acknowledged_and_logged(scene, schema):
    node = scene.node()
    good = notice(scene.machines[node], "Redeploy")

    def changed(**values):
        event = json.loads(json.dumps(good))
        properties(event).update(values)
        return event

    events = [
        *load(scene, "eventgrid-aks-cluster.json"),
        *load(scene, "eventgrid-health.json"),
        json.loads(json.dumps(good).replace("MC_rg-shop_aks-shop", "MC_rg-bank_aks-bank")),
        good | {"data": load(scene, "imds-document.json")},
        good | {"data": None},
        good | {"data": "text"},
        changed(EventType="SpotRebalanceRecommendation"),
        changed(EventStatus="Postponed"),
        changed(NotBefore="soon"),
        changed(Resources=[]),
        changed(Resources=7),
    ]
    for event in events:
        event["id"] = str(uuid.uuid4())

        deliver(scene, schema, event)

        assert is_logged_as_ignored(scene, event["id"]), event
    assert scene.incidents() == scene.writes() == []


def test_a_bare_metadata_document_is_acknowledged_and_logged(scene):
    scene.nodes((46,))

    assert scene.box.deliver(load(scene, "imds-document.json")) == 202

    assert is_logged_as_ignored(scene, '"id": "None"')
    assert scene.incidents() == scene.writes() == []


@flow(alone=True)
def test_a_fault_that_a_retry_can_cure_fails_the_delivery(scene):
    node = scene.node()
    # A due drain needs only the API server, so that has to fail as well as the table.
    scheduled = notice(scene.machines[node], "Redeploy")
    try:
        scene.box.outage("tables")
        scene.box.outage("api-server", kubelets=False)
        assert scene.box.deliver(scheduled) == 500
    finally:
        scene.box.restore()

    assert scene.box.deliver(scheduled) == 202
    scene.drained(node)
