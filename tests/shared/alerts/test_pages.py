"""An alert as PagerDuty and webhooks get it, and the commands on it."""

import json
import re
import shlex
from copy import replace
from pathlib import Path

import pytest
import typer.main

from cli.main import app
from sandbox.cloud import pagerduty, webhook
from shared.alerts import card_commands, cards, pagerduty_events
from shared.model.cloud_events import cloud_event
from shared.model.ids import ClusterId
from tests.shared.alerts.test_cards import ALERT, CLUSTER, DASHBOARD, filled_with, lines

KEY = "k" * 32
SHOP = ClusterId.parse(CLUSTER)
NAMESAKE = ClusterId.parse(CLUSTER.replace("/rg/", "/rg(eu)/").replace("shop", "Shop"))
ROOT = Path(__file__).parents[3]


def trigger(alert=ALERT):
    event = json.loads(
        pagerduty_events.trigger(alert, pagerduty_events.dedup_key(alert), DASHBOARD)
    )
    return event | {"routing_key": KEY}


def status(event, service=None):
    return (service or pagerduty.Events([KEY])).enqueue(json.dumps(event).encode())[0]


def test_a_page_says_what_where_and_what_to_do():
    payload = trigger()["payload"]
    assert payload["summary"] == "Node needs a person: node-3 in shop. Nothing cured it."
    assert (payload["source"], payload["severity"]) == ("node-3", "critical")
    assert payload["custom_details"]["what_to_do"] == ALERT.advice
    assert [link["text"] for link in trigger()["links"]] == ["Open the run", "Open the VM"]


@pytest.mark.parametrize("piece", ["", "x", "😀", '"\\', "\x1b\ud800\n"])
def test_the_worst_alert_is_within_pagerdutys_limits(piece):
    worst = replace(filled_with(piece * 20_000, 150), cluster=CLUSTER + "x" * 86)
    assert status(trigger(worst)) == 202
    assert trigger(worst)["payload"]["summary"].isprintable()


@pytest.mark.parametrize(
    ("flaw", "in_payload", "expected"),
    [
        ({"routing_key": "short"}, {}, 400),
        ({"routing_key": "x" * 32}, {}, 400),
        ({"event_action": "close"}, {}, 400),
        ({"event_action": "resolve", "dedup_key": ""}, {}, 400),
        ({"dedup_key": "x" * 256}, {}, 400),
        ({"payload": None}, {}, 400),
        ({"links": [{"text": "no href"}]}, {}, 400),
        ({}, {"summary": "x" * 1025}, 400),
        ({}, {"source": ""}, 400),
        ({}, {"severity": "high"}, 400),
        ({}, {"timestamp": "today"}, 400),
        ({}, {"custom_details": {"log": "x" * pagerduty.MOST_BYTES}}, 413),
    ],
)
def test_the_stand_in_refuses_what_pagerduty_does(flaw, in_payload, expected):
    event = trigger()
    assert status(event | {"payload": event["payload"] | in_payload} | flaw) == expected


def test_the_stand_in_takes_120_events_a_minute():
    service = pagerduty.Events([KEY], iter([0] * 120 + [59, 60]).__next__)
    assert [status(trigger(), service) for _ in range(122)] == [202] * 120 + [429, 202]


def test_an_alert_about_no_node_is_a_cloud_event_without_a_subject():
    event = cloud_event(replace(ALERT, node=""))
    assert webhook.problem(json.dumps(event).encode()) is None
    assert webhook.problem(json.dumps(event | {"subject": ""}).encode())


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("`nodemend deny n` or `nodemend status`", "`nodemend deny n @` or `nodemend status @`"),
        ("It waits for `nodemend approve`.", "It waits for `nodemend approve node-3 @`."),
        ("`nodemend status --cluster other`", "`nodemend status --cluster other`"),
        ("`kubectl uncordon n`", "`kubectl uncordon n --context shop`"),
        ("`nodemend policy check`, `azd up`", "`nodemend policy check`, `azd up`"),
        ("`nodemend/skip` lets nodemend try", "`nodemend/skip` lets nodemend try"),
    ],
)
def test_a_command_names_its_cluster(written, shown):
    alert = card_commands.with_cluster(replace(ALERT, text=written, advice=written), [SHOP])
    assert alert.text == alert.advice == shown.replace("@", "--cluster shop")


def test_a_cluster_that_shares_its_name_is_named_by_its_id_in_a_form_that_a_shell_takes():
    command = card_commands.aimed("`nodemend status`", NAMESAKE, [SHOP, NAMESAKE]).strip("`")
    assert command == f"nodemend status --cluster '{NAMESAKE}'"


def test_a_digest_names_each_of_its_clusters():
    alerts = [ALERT, replace(ALERT, cluster=str(NAMESAKE))]
    shown = " ".join(lines(cards.digest(alerts, None, [SHOP, NAMESAKE])))
    for cluster in (SHOP, NAMESAKE):
        assert f"nodemend status --cluster {shlex.quote(str(cluster))}" in shown


def commands_in_the_app():
    sources = (p for part in ("repair", "drain", "shared") for p in (ROOT / part).rglob("*.py"))
    strings = re.sub(r'(?s)""".*?"""|#[^\n]*', "", "".join(p.read_text() for p in sources))
    return sorted(
        set(re.findall(r"`nodemend [a-z][^`\n]+`", re.sub(r"\{[^}\n]*\}", "NAME", strings)))
    )


@pytest.mark.parametrize("written", commands_in_the_app())
def test_every_command_that_the_app_gives_is_one_that_the_command_line_takes(written):
    _, name, *arguments = shlex.split(card_commands.aimed(written, SHOP, [SHOP], "n").strip("`"))
    command = typer.main.get_command(app).commands[name]
    assert command.make_context(name, arguments).params["cluster"] == "shop"
