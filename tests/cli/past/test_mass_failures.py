"""Many nodes at once are one entry in `status`, and one row in `report`."""

import csv
import io

import pytest

from shared.model.copying import replace
from shared.model.mass_failures import CLOSED_MASS_FAILURES, DOWN, MassFailure, Trait, closed_key
from shared.model.outages import Downtime, Shortfall
from shared.table.transaction import Transaction
from tests.cli.past.records import ODD, Page, outage, put
from tests.world.clock import span
from tests.world.controllers import Controllers

ZONE = Trait(kind="zone", name="westeurope-1", failed=12, total=12)


def store(world, began, **fields):
    names = tuple(f"n{n:02}" for n in range(12))
    usual = {"symptom": DOWN, "shared": (ZONE,), "down_in_azure": 12, "ended": began + span("20m")}
    about = {"cluster": str(world.id), "began": began, "latest": began, "pools": ("apps",)}
    failure = MassFailure(id="mass-failure-1", size=12, nodes=names, **about, **usual | fields)
    Transaction(world.table, world.id.key).write(CLOSED_MASS_FAILURES, closed_key(failure), failure)
    return failure


def sheet(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def past_zone(world):
    """Twelve nodes that each record the same five minutes of one workload, and a lone outage."""
    began = world.now - span("2h")
    failure, gap = store(world, began), {"since": began, "until": began + span("5m")}
    short = (Shortfall(budget="web", needs=1, **gap),)
    web = Downtime(workload="Deployment shop/web", label="", was_down=True, shortfalls=short, **gap)
    part = outage(began, diagnosis="host_failed", downtimes=(web,), mass_failure=failure.id)
    put(world, *(replace(part, node=name) for name in failure.nodes))
    put(world, outage(began + span("1h"), "30m", node="lone"))


@pytest.mark.usefixtures("past_zone")
def test_the_terminal_and_the_page_have_one_row_and_the_advice_once(run):
    text, page = run("report"), " ".join(Page(run("report", "-o", "html")).text)
    for shown in text, page:
        assert shown.count("Host failed: zone westeurope-1") == 1
        assert shown.count("Azure Service Health") == 1
    rows = text.partition("Began (UTC)")[2].splitlines()[1:3]
    assert ["lone" in rows[0], "12 nodes" in rows[1], "n11" in text] == [True, True, False]


@pytest.mark.usefixtures("past_zone")
def test_json_keeps_each_outage_and_counts_a_workload_once(ask):
    data = ask("report")
    (failure,) = data["mass_failures"]
    assert [each["mass_failure"] for each in data["outages"]] == [None, *[failure["id"]] * 12]
    assert [each["seconds"] for each in failure["downtime"] + failure["below_budget"]] == [300, 300]
    summary = data["summary"]
    assert (summary["mass_failures"], summary["workload_downtime_seconds"]) == (1, 300)


@pytest.mark.usefixtures("past_zone")
def test_the_sheet_has_one_row_and_another_sheet_has_each_node(run):
    lone, row = sheet(run("report", "-o", "csv"))
    assert (lone["nodes"], lone["mass_failure"], row["nodes"]) == ("1", "", "12")
    assert (row["shared"], row["cause"]) == ("zone westeurope-1", "host_failed")
    seconds = (row[key] for key in ("workload_seconds", "below_budget_seconds", "node_seconds"))
    assert list(map(float, seconds)) == [300, 300, 7200]
    assert len(sheet(run("report", "-o", "csv", "--sheet", "nodes"))) == 13


def test_one_with_no_outages_has_its_row_even_among_longer_outages(world, run):
    store(world, world.now - span("2h"), symptom="ContainerRuntimeProblem", down_in_azure=0)
    assert "No outage is on record" not in run("report", "-o", "html")
    assert [row["cause"] for row in sheet(run("report", "-o", "csv"))] == [
        "ContainerRuntimeProblem"
    ]
    put(world, *(outage(world.now - span("5h"), "1h", node=f"long{n}") for n in range(11)))
    assert "ContainerRuntimeProblem: zone westeurope-1  Cleared" in run("report")


def test_it_counts_in_the_periods_that_it_overlaps(world, ask):
    store(world, world.now - span("3h"))
    data = ask("report", "--since", "2h")
    assert (data["mass_failures"], data["previous"]["mass_failures"]) == ([], 1)


def test_an_outage_whose_mass_failure_is_not_stored_keeps_its_row(world, run):
    put(world, outage(world.now - span("1h"), node="orphan", mass_failure="mass-failure-0"))
    assert [row["node"] for row in sheet(run("report", "-o", "csv"))] == ["orphan"]


def test_what_a_node_says_of_itself_stays_text(world, run):
    traits = tuple(replace(ZONE, name=f"{name}\x1b[2J") for name in ODD)
    store(world, world.now - span("2h"), symptom="=1+1", shared=traits)
    assert {"img", "script"}.isdisjoint(Page(run("report", "-o", "html")).tags)
    assert sheet(run("report", "-o", "csv"))[0]["cause"] == "'=1+1"
    assert "\x1b[2J" not in run("report")


@pytest.fixture
def zone(world, apps):
    """The hosts of zone 1 have failed, under a Deployment and a StatefulSet."""
    world.configure("{guards: {max_unhealthy: 20%}, workloads: {failover: true}}")
    down = [machine for machine in world.machines if machine.zone == "1"]
    controllers = Controllers(world)
    controllers.deployment("web", on=down[:2])
    controllers.stateful_set("db", on=[down[2]])
    world.run("1m")
    for machine in down:
        machine.fail("hung", fixed_by="nothing")
        world.grid.report_health(machine, "Unavailable", context="Platform Initiated")
    world.run("7m")
    return down


def test_a_zone_that_the_scan_finds_is_one_entry_and_then_one_row(world, zone, run, ask):
    text, data = run("status"), ask("status")
    (failure,) = data["mass_failures"]
    assert "5 nodes are down: zone westeurope-1" in text
    assert "Still no Ready pod: StatefulSet shop/db" in text
    assert not any(title in text for title in ("On hold", "Open incidents", "Not started yet"))
    assert len(text.splitlines()) == len(set(text.splitlines()))
    assert (len(data["holds"]), failure["pods_moved"]) == (5, 2)
    assert {each["id"] for each in failure["incidents"]} == {i["id"] for i in data["incidents"]}
    (node,) = ask("explain", "--live", zone[0].name)["nodes"]
    assert node["mass_failure"] == failure["id"]
    assert "zone westeurope-1" in run("explain", "--live", zone[0].name)
    assert [row["ended"] for row in sheet(run("report", "-o", "csv"))] == [""]

    zone[0].mend()
    world.run("4m")
    text = run("status")
    assert ("4 of the 5 still have the fault" in text, "moved 2 pods" in text) == (True, True)

    for machine in zone:
        machine.mend()
    world.run("10m")
    assert ask("status")["mass_failures"] == []
    (row,) = sheet(run("report", "-o", "csv"))
    assert (row["nodes"], bool(row["ended"])) == ("5", True)
    total = ask("report")["summary"]["workload_downtime_seconds"]
    assert float(row["workload_seconds"]) == total


def test_an_approval_and_a_hand_over_stay_in_sight(world, apps, run):
    world.configure("guards: {max_in_flight: 4, approval: {steps: [restart]}}")
    down = [machine for machine in world.machines if machine.zone == "1"]
    for machine in down:
        machine.fail()
    world.run("7m")
    run("cancel", down[0].name)
    world.run("1m")
    text = run("status")
    assert "5 nodes are down" in text
    assert "awaiting_approval" in text.partition("Open incidents")[2]
    assert down[0].name in text.partition("Handed to a person")[2]


def test_a_condition_that_only_alerts_is_one_entry_and_one_row(world, apps, run):
    for machine in apps[:6]:
        machine.image = "AKSUbuntu-new"
        machine.register(long_ago=True)
        machine.fail("ContainerRuntimeProblem")
    world.run("12m")
    text = run("status")
    assert "6 nodes have ContainerRuntimeProblem: node image AKSUbuntu-new" in text
    assert "On hold" not in text
    assert "Still lasts" in run("report")


def test_explain_refuses_a_node_that_there_is_not(world, nodemend):
    result = nodemend("explain", "--live", "typo")
    world.host.stack.clear()
    assert (result.exit_code, "There is no node typo" in result.stderr) == (2, True)
