"""Finding a deployment with no clone: from `az login` and a simulated ARM."""

import json
from pathlib import Path

import pytest
import typer
from azure.core.credentials import AccessToken

from cli import credentials, deployment
from cli.finding import programs
from cli.finding.hints import DeploymentHints
from cli.main import app
from sandbox import Cluster
from tests.cli.arm import Arm, refusal
from tests.cli.conftest import AZ

SHOP, BLOG = Cluster().id, Cluster(name="aks-blog").id
CLOUD = """
import json, sys
if sys.argv[1:3] == ["cloud", "show"]:
    print(json.dumps({{"name": "AzureCloud", "endpoints": {{"resourceManager": "{url}/"}}}}))
    sys.exit()
"""


def settings(cluster, table):
    return {"NODEMEND_CLUSTERS": cluster, "NODEMEND_TABLES_ENDPOINT": table, "TASKHUB_NAME": "x"}


@pytest.fixture
def arm(program, tmp_path, monkeypatch):
    """And an az that is not signed in."""
    arm = Arm()
    program("az", CLOUD.format(url=arm.url) + "sys.exit(\"Please run 'az login'.\")")
    (tmp_path / "ca.pem").write_text(arm.authority)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("AZURE_ENV_NAME", raising=False)
    arm.add_group("Shared", "rg-nodemend-notes")
    yield arm
    arm.close()


@pytest.fixture
def signed_in(monkeypatch):
    operator = credentials.UserCredential(lambda _: AccessToken("token", 2**40))
    monkeypatch.setattr(credentials, "signed_in", lambda *_: operator)


@pytest.fixture
def finds(arm, signed_in, nodemend, monkeypatch):
    """Runs a command as far as its deployment. Gives that, or else how the command ended."""

    class Found(Exception):
        pass

    def stop(where, connect=deployment.connect):
        raise Found(connect(where))

    def run(command):
        try:
            return nodemend(*command.split())
        except Found as found:
            return found.args[0]

    monkeypatch.setattr(deployment, "connect", stop)
    monkeypatch.setattr(programs, "arm_endpoint", lambda: arm.url)  # to spare starting az
    return run


@pytest.fixture
def two(arm):
    arm.deploy("Production", "prod", settings(SHOP, "prod"))
    return arm.deploy("Staging", "staging", settings(BLOG, "staging"))


def test_the_only_deployment_is_found_and_named(arm, signed_in, program, capsys):
    program("azd", "raise SystemExit('ERROR: no project exists')")
    id_ = arm.deploy("Production", "prod", settings(f"{SHOP},{BLOG}", "prod"))
    found = deployment.connect(DeploymentHints())
    assert [each.name for each in found.clusters()] == ["aks-shop", "aks-blog"]
    assert (found.app_id.split("/")[4], found.principal_id) == ("rg-nodemend-prod", "the-principal")
    assert found.options == ("--subscription", id_, "--resource-group", "rg-nodemend-prod")
    assert "Using rg-nodemend-prod in subscription Production" in capsys.readouterr().err
    assert {request.method for request in arm.requests} == {"GET"}


@pytest.mark.parametrize(
    "command",
    [
        "status --subscription staging",
        "--subscription {id} history",
        "-g rg-nodemend-prod pause --reason x -g RG-nodemend-staging",
        "approve node --cluster aks-blog",
        "explain --resource-group rg-nodemend-staging",
    ],
)
def test_one_of_several_is_chosen(finds, two, command):
    assert finds(command.format(id=two)).services.settings.tables_endpoint == "staging"


def test_every_command_that_reaches_a_deployment_takes_the_options():
    commands = typer.main.get_command(app).commands.values()
    options = {each.name: {o for p in each.params for o in p.opts} for each in commands}
    live = {name for name, own in options.items() if "--dir" in own} - {"demo"}
    assert {"status", "explain", "doctor"} <= live
    assert all({"--subscription", "--resource-group"} <= options[name] for name in live)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("status", "`--resource-group rg-nodemend-prod` (aks-shop), `--resource-group rg-n"),
        ("status --cluster other", "There are 2 deployments"),
        ("status --subscription Shared", "sees no nodemend deployment in 1 subscription (Shared)"),
        ("status --subscription typo", "only Production, Shared, Staging"),
        ("status -g typo", "sees no resource group 'typo' in 3 subscriptions"),
        ("status -g rg-nodemend-notes", "has no record of deploying nodemend"),
        ("status -g rg-nodemend-prod --dir box", "--dir names a sandbox"),
    ],
)
def test_none_and_several_are_explained(finds, two, command, message):
    result = finds(command)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_a_clusters_name_never_settles_it_if_another_deployment_may_watch_one(finds, two, arm):
    id_ = arm.deploy("Recovery", "prod", settings(SHOP, "recovery"))
    result = finds("pause --reason x --cluster aks-shop")
    assert f"`--subscription {id_} --resource-group rg-nodemend-prod`" in result.stderr
    arm.failing["rg-nodemend-prod"] = refusal(500, "InternalServerError")
    assert "(cannot be read)" in finds("pause --reason x --cluster aks-blog").stderr


@pytest.mark.parametrize(
    ("failing", "status", "message"),
    [
        ("rg-nodemend-prod", 403, "may not read rg-nodemend-prod in subscription Production. Ask"),
        ("production", 403, "may not list the resource groups of Production. Ask to join"),
        ("production", 429, "Subscription Production could not be searched"),
    ],
)
def test_a_refusal_is_explained(finds, arm, failing, status, message):
    arm.deploy("Production", "prod", settings(SHOP, "prod"))
    arm.failing[failing] = refusal(status, "AuthorizationFailed" if status == 403 else "Throttled")
    result = finds("status")
    assert (result.exit_code, message in result.stderr) == (1, True), result.stderr


def test_an_operator_with_no_role_at_all_is_told_whom_to_ask(finds, arm):
    arm.subscriptions.clear()
    assert "no role in any subscription of this tenant" in finds("status").stderr


def test_one_who_is_not_signed_in_is_told_to(arm, nodemend):
    result = nodemend("status")
    assert (result.exit_code, "az login" in result.stderr, arm.requests) == (1, True, [])


def test_a_provision_that_failed_is_told_of(arm, signed_in, capsys):
    arm.deploy("Production", "prod", settings(SHOP, "prod"), state="Failed")
    assert deployment.connect(DeploymentHints()).clusters()[0].name == "aks-shop"
    assert "is Failed" in capsys.readouterr().err


def test_the_azd_environment_wins_unless_another_is_named(finds, two, azd, arm):
    azd(settings(SHOP, "azd"))
    assert (finds("status").services.settings.tables_endpoint, arm.requests) == ("azd", [])
    assert finds("status --subscription Staging").services.settings.tables_endpoint == "staging"


def test_no_deployment_stands_in_for_an_azd_environment(finds, arm, azd, program, monkeypatch):
    arm.deploy("Production", "prod", settings(SHOP, "prod"))
    azd({"AZURE_ENV_NAME": "new"})
    assert "Run `azd up`" in finds("status").stderr
    program("azd", "raise SystemExit('ERROR: environment does not exist')")
    monkeypatch.setenv("AZURE_ENV_NAME", "stagnig")
    assert "AZURE_ENV_NAME is stagnig" in finds("status").stderr
    assert arm.requests == []


@pytest.mark.sandbox
def test_az_alone_reaches_the_table_and_the_deployed_policy(box, arm, program, nodemend, tmp_path):
    given = box.manifest["operator_settings"]
    token = AZ.format(endpoint=given["IDENTITY_ENDPOINT"], header=given["IDENTITY_HEADER"])
    program("az", CLOUD.format(url=arm.url) + token)
    (tmp_path / "ca.pem").write_text(arm.authority + Path(given["NODEMEND_CA_BUNDLE"]).read_text())
    arm.deploy("Production", "prod", settings(SHOP, given["NODEMEND_TABLES_ENDPOINT"]))
    found = deployment.connect(DeploymentHints("Production"))

    def has_the_sandboxs_policy():  # another test's may be stored until the app's next tick
        found.use_deployed_policy()
        return found.policy.rules(SHOP, "careful").guards.approval.steps == ("restart",)

    assert box.wait_for(has_the_sandboxs_policy)
    result = nodemend("status", "-o", "json")
    assert [each["id"] for each in json.loads(result.stdout)["clusters"]] == [SHOP]
