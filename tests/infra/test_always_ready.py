"""The `http` instance is always ready just while scheduled events are sent to the app."""

from unittest import mock

import pytest

from cli.commands import doctor_events
from cli.deployment import Deployment
from sandbox.flex import scale
from shared.model.errors import Forbidden
from shared.model.ids import ClusterId
from shared.policy.loader import parse_policy
from tests.infra import flex
from tests.infra.azd import Azd
from tests.infra.bicep import ROOT
from tests.infra.cloud import HOME, OTHER, SITE, SUBSCRIBER

WATCHER = {"function:watch_conditions"}
BOTH = WATCHER | {"http"}
NEVER_SCALED = ("always-ready", "This test allows no change of scale.")


def ready(cloud):
    [site] = cloud.of_type(SITE)
    return flex.always_ready(site)


def provision(azd):
    azd.hook("preprovision")
    azd.provision()


def scheduled_events(cloud):
    [found] = (each for each in cloud.of_type(SUBSCRIBER) if "scheduled" in each["name"])
    return found


def test_a_default_deployment_takes_health_events_and_never_has_the_instance(azd, cloud):
    cloud.faults.append(NEVER_SCALED)
    azd.up()
    assert [each["name"] for each in cloud.of_type(SUBSCRIBER)] == ["nodemend-health-events"]
    assert (ready(cloud), cloud.faults) == (WATCHER, [NEVER_SCALED])


def test_the_first_up_with_the_preview_in_any_subscription_adds_it(azd, cloud, shop):
    cloud.enable_preview(OTHER)
    azd.set(shop, cloud.add_cluster("bank", OTHER)).up()
    assert ready(cloud) == BOTH
    assert "azd provision" not in azd.said


def test_the_hook_alone_adds_it_once_the_preview_is_on(azd, cloud):
    azd.up()
    cloud.enable_preview(HOME)
    azd.hook("postdeploy")
    assert ready(cloud) == BOTH


def test_a_subscription_that_azure_refuses_gets_none(azd, cloud):
    cloud.enable_preview(HOME)
    cloud.faults.append(("on_scheduled_event", "InvalidRequest"))
    azd.up()
    assert ready(cloud) == WATCHER


def test_a_subscription_that_was_left_failed_gets_none(azd, cloud):
    cloud.enable_preview(HOME)
    azd.up()
    scheduled_events(cloud)["properties"]["provisioningState"] = "Failed"
    provision(azd)
    assert ready(cloud) == WATCHER


@pytest.mark.parametrize("runner", ["same", "new"])
@pytest.mark.parametrize(("preview", "wanted"), [(True, BOTH), (False, WATCHER)])
def test_an_upgrade_keeps_it_throughout_or_drops_it(azd, cloud, shop, runner, preview, wanted):
    if preview:
        cloud.enable_preview(HOME)
    azd.up()
    del azd.env["NODEMEND_HAS_SCHEDULED_EVENTS"]  # an earlier release recorded none
    azd.provision()
    assert ready(cloud) == BOTH

    if runner == "new":
        azd = Azd(cloud, azd.path, "prod").set(shop)
    cloud.faults.append(NEVER_SCALED)
    provision(azd)
    assert ready(cloud) == wanted
    azd.hook("postdeploy")
    assert (ready(cloud), cloud.faults) == (wanted, [NEVER_SCALED])


def test_a_subscription_that_cannot_be_updated_still_delivers_and_keeps_it(azd, cloud):
    cloud.enable_preview(HOME)
    azd.up()
    cloud.faults.append(("on_scheduled_event", "InternalServerError"))
    azd.up()
    assert ready(cloud) == BOTH
    assert scheduled_events(cloud)["id"] in azd.env["NODEMEND_EVENT_SUBSCRIPTIONS"]


@pytest.mark.parametrize(("preview", "wanted"), [(True, BOTH), (False, WATCHER)])
def test_the_app_keeps_what_it_has_while_event_grid_cannot_be_read(azd, cloud, preview, wanted):
    if preview:
        cloud.enable_preview(HOME)
    azd.up()
    cloud.faults += [("systemTopics?", "ServiceUnavailable")] * 10
    azd.up()
    assert ready(cloud) == wanted


def test_another_deployments_subscription_does_not_count(azd, cloud, shop):
    other = Azd(cloud, azd.path, "test").set(shop).up()
    cloud.enable_preview(HOME)
    azd.up()
    provision(other)
    assert flex.always_ready(other.provisioned.of_type(SITE)[0]) == WATCHER


def test_it_goes_with_the_last_cluster_that_had_the_preview(azd, cloud, shop):
    cloud.enable_preview(OTHER)
    azd.set(shop, cloud.add_cluster("bank", OTHER)).up()
    azd.set(shop).up()
    assert ready(cloud) == WATCHER


def test_up_says_when_it_could_not_add_it_and_the_advice_works(azd, cloud):
    cloud.enable_preview(HOME)
    cloud.faults.append(("always-ready", "Conflict"))
    azd.up()
    assert "so they may be late. Run `azd provision`." in azd.said
    provision(azd)
    assert ready(cloud) == BOTH


def doctors_notes(azd, shop):
    """Returns what `doctor` says of the deployment as a whole."""

    def get(path, _):
        found = azd.cloud.resources[path.lower()]
        return found | {"properties": found["properties"] | {"provisioningState": "Succeeded"}}

    services = mock.Mock(**{"cluster.side_effect": Forbidden("No scale sets are simulated.")})
    services.settings.clusters = [ClusterId.parse(shop.id)]
    services.policy = parse_policy({})
    made = tuple(azd.env["NODEMEND_EVENT_SUBSCRIPTIONS"].split(","))
    deployment = Deployment(services, "ada", azd.env["NODEMEND_FUNCTION_APP_ID"], "", made)
    with mock.patch.object(doctor_events, "Arm", return_value=mock.Mock(get=get)):
        return [each.detail for each in doctor_events.check(deployment) if not each.cluster]


@pytest.mark.parametrize(("preview", "said"), [(True, "too late"), (False, "is billed")])
def test_doctor_speaks_of_the_instance_only_if_it_is_wrong(azd, cloud, shop, preview, said):
    if preview:
        cloud.enable_preview(HOME)
    assert doctors_notes(azd.up(), shop) == []
    azd.set(HAS_SCHEDULED_EVENTS=str(not preview).lower()).provision()
    [note] = doctors_notes(azd, shop)
    assert said in note


@pytest.mark.parametrize(("subscribed", "wanted"), [(True, BOTH), (False, WATCHER)])
def test_the_sandbox_reads_either_case_from_the_template(subscribed, wanted):
    template, settings = scale.compiled(ROOT), {"NODEMEND_CLUSTERS": "shop"}
    found = scale.scale_of(template, settings, scheduled_events=subscribed)
    assert set(found.always_ready) == wanted
