"""Problems that an earlier release stored are not alerted on again, and their pages still end."""

import json

import pytest

from shared.alerts import pagerduty_events
from shared.model.alert_rows import OUTBOX
from shared.model.cluster_rows import BOOKMARK
from shared.model.ids import digest
from shared.model.kube_objects import REMEDIATOR_TAINT
from shared.model.node_history import HISTORIES
from shared.model.open_pages import PAGES
from shared.model.problems import ProblemKind
from tests.compatibility.fixtures import HERE, read_lines, store
from tests.compatibility.test_rows import opened
from tests.world.controllers import Controllers
from tests.world.world import World

RELEASE = HERE / "format-1-version-2.0-fe23826"
PAGER = "{channel: oncall, kind: pagerduty, severity: warning}"


def recorded(kind):
    return [row for path in sorted(RELEASE.glob(f"rows*/{kind}.jsonl")) for row in read_lines(path)]


@pytest.fixture
def world():
    with World({"system": 1, "apps": 10}, {"health": {"repair_after": "1m"}}) as world:
        world.add_channels("pagerduty", "oncall")
        world.configure(f"{{alerts: {{routes: [{PAGER}]}}, guards: {{max_unhealthy: 100%}}}}")
        world.run(0)
        yield world


def rewrite(world, kind, change):
    for key, row in list(world.table.partitions[world.id.key].items()):
        if key.startswith(kind.row("")):
            body = json.loads(row.body)
            change(body)
            world.table.write(world.id.key, key, json.dumps(body))


def upgrade_from(world, alerted):
    """Puts the rows into the form that fe23826 gave them, and restarts the app on them."""
    rewrite(world, HISTORIES, lambda history: history.update(alerted=alerted))
    rewrite(world, PAGES, lambda page: page["alert"].pop("problem"))
    rewrite(world, OUTBOX, lambda alert: alert.pop("problem"))
    world.host.restart()


def actions(world):
    assert len({event["dedup_key"] for event in world.pagerduty.events}) == 1
    return [event["event_action"] for event in world.pagerduty.events]


@pytest.mark.parametrize("row", recorded("page"), ids=lambda row: row["body"]["alert"]["reason"])
def test_a_recorded_page_keeps_its_key_and_its_group(row):
    page = opened(row)
    assert PAGES.row(pagerduty_events.page_key(page.channel, page.alert)) == row["key"]
    group = page.dedup_key.rpartition("/")[0]
    assert pagerduty_events.dedup_key(page.alert) == f"{group}/{page.alert.id}"


def paused(world, machines):
    world.operator.pause()
    for machine in machines:
        machine.fail()


def paused_under_a_database(world, machines):
    Controllers(world).stateful_set("db", on=machines[0])
    paused(world, machines)


def with_a_bad_condition(world, machines):
    world.configure("health: {conditions: {GPUMissing: {after: 0s}}}")
    machines[0].fail("GPUMissing")


def observed(world, machines):
    world.configure("mode: observe")
    machines[0].fail()


def long_exempt(world, machines):
    world.configure("guards: {max_hold: 1m}")
    machines[0].node.taint("ToBeDeletedByClusterAutoscaler")
    machines[0].fail()


def handed_over(world, machines):
    world.configure("repair: {ladder: [restart], recover_within: 10s, attempts: 1}")
    machines[0].fail(fixed_by="nothing")
    world.run("15m")


@pytest.mark.parametrize(
    ("bring_about", "nodes", "alerted"),
    [
        (paused, 1, ["held", "held:paused"]),
        (paused_under_a_database, 1, ["held", "held:paused"]),
        (paused, 3, ["held", "held:paused", "held:summary"]),
        (with_a_bad_condition, 1, ["held", "held:alert_only:GPUMissing"]),
        (observed, 1, ["observed"]),
        (long_exempt, 1, ["held", "held:exempt_taint", "exempt_taint"]),
        (handed_over, 1, ["held", "held:handed_over"]),
    ],
)
def test_a_broken_node_is_not_alerted_on_again_and_its_page_ends_with_its_fault(
    world, bring_about, nodes, alerted
):
    machines = world.pools["apps"][:nodes]
    bring_about(world, machines)
    world.run("4m")
    before = world.alerts()
    upgrade_from(world, alerted)
    world.run("4m")
    assert (world.alerts(), len(world.pagerduty.open)) == (before, 1)
    for machine in machines:
        machine.mend()
    world.run("3m")
    assert actions(world)[-1] == "resolve"


def test_a_stale_taint_is_not_alerted_on_again(world):
    world.configure("drain: {stale_taint_after: 30s}")
    world.pools["apps"][0].node.taint(REMEDIATOR_TAINT)
    world.run("2m")
    upgrade_from(world, ["stale_taint"])
    world.run("3m")
    assert (len(world.alerts()), actions(world)) == (1, ["trigger"])


def test_an_alert_that_was_waiting_opens_a_page_that_ends_with_its_problem(world):
    no_pager, no_nodes = world.wire.fail("pagerduty.post"), world.wire.fail("kube.nodes")
    world.run_until(lambda: world.rows(PAGES))
    upgrade_from(world, [])
    no_pager.remove()
    world.run("20m")
    assert (len(world.alerts("scan_failed")), actions(world)) == (1, ["trigger"])
    no_nodes.remove()
    world.run("1m")
    assert actions(world) == ["trigger", "resolve"]


def test_an_unreadable_row_keeps_its_one_page_through_the_next_days_alert(world):
    (sent,) = (row for row in recorded("told") if row["body"]["row"] == BOOKMARK.row(""))
    text, page = sent["body"]["text"], recorded("page")[0]
    alert = {name: page["body"]["alert"][name] for name in ("id", "time", "title", "cluster")}
    alert |= {"reason": "unreadable_row", "severity": "critical", "text": text}
    body = page["body"] | {"channel": "oncall", "alert": alert}
    store(world.table, page, key=f"page|oncall|row-{digest(text, 12)}", body=body)
    store(world.table, sent)
    world.table.write(world.id.key, BOOKMARK.row(""), "{")
    world.host.restart()
    world.run("5m")
    assert [page.alert.problem.kind for page in world.rows(PAGES).values()] == [
        ProblemKind.UNREADABLE_ROW
    ]
    assert world.alerts("unreadable_row") == []

    world.skip("24h")
    world.host.restart()
    world.run("20m")
    assert len(world.alerts("unreadable_row")) == 1
    assert not [event for event in world.pagerduty.events if "/row/" in event["dedup_key"]]
    world.table.write(world.id.key, BOOKMARK.row(""), None)
    world.run("1m")
    last = world.pagerduty.events[-1]
    assert (last["event_action"], last["dedup_key"]) == ("resolve", body["dedup_key"])
