"""Only a refusal of the message itself is a plain Refused, for which the outbox gives it up."""

import time
from types import SimpleNamespace

import pytest
from azure.core.credentials import AccessToken

from shared.adapters.pagerduty import PagerDuty
from shared.adapters.teams import Teams
from shared.adapters.topic import TopicAdapter
from shared.adapters.webhook import Webhook
from shared.model.alert_rows import cluster_alert
from shared.model.errors import Forbidden, Refused, Throttled, Unavailable
from shared.settings import Settings
from tests.shared.adapters.server import Answer, Server
from tests.world.clock import START
from tests.world.pools import CLUSTER

KEY = "private".ljust(32, "0")


@pytest.fixture
def answering(request, tmp_path):
    def settings(status, code, key=KEY):
        server = Server(lambda _: Answer(status, {"error": {"code": code, "message": "No."}}))
        request.addfinalizer(server.close)
        (authority := tmp_path / "ca.pem").write_text(server.authority)
        teams = {"default": f"{server.url}/hook?sig=private"}
        return Settings(
            clusters=(CLUSTER,),
            teams=teams,
            webhook=teams,
            pagerduty={"default": key},
            pagerduty_endpoint=server.url,
            events_endpoint=server.url,
            ca_bundle=authority,
        )

    return settings


@pytest.mark.parametrize(
    ("status", "code", "kind", "words"),
    [
        (400, "InvalidRequestContent", Refused, "400"),
        (413, "RequestEntityTooLarge", Refused, "413"),
        (400, "WorkflowTriggerIsNotEnabled", Forbidden, "Switch it on"),
        (400, "MissingApiVersionParameter", Forbidden, "NODEMEND_TEAMS__DEFAULT"),
    ],
)
def test_teams(answering, status, code, kind, words):
    with pytest.raises(Unavailable, match=words) as raised:
        Teams(answering(status, code)).post("default", b"{}")
    assert raised.type is kind
    assert "private" not in str(raised.value)


@pytest.mark.parametrize(
    ("adapter", "status", "code", "kind", "words"),
    [
        (PagerDuty, 400, "'payload' is missing or blank", Refused, "400"),
        (PagerDuty, 400, f"Invalid routing key {KEY}", Forbidden, "NODEMEND_PAGERDUTY__DEFAULT"),
        (PagerDuty, 429, "Request Limit Exceeded", Throttled, "429"),
        (PagerDuty, 500, "", Unavailable, "500"),
        (Webhook, 400, "", Refused, "400"),
        (Webhook, 302, "", Forbidden, "NODEMEND_WEBHOOK__DEFAULT"),
        (Webhook, 410, "", Forbidden, "NODEMEND_WEBHOOK__DEFAULT"),
        (Webhook, 415, "", Forbidden, "cloudevents"),
    ],
)
def test_pagerduty_and_webhooks(answering, adapter, status, code, kind, words):
    with pytest.raises(Unavailable, match=words) as raised:
        adapter(answering(status, code)).post("default", b"{}")
    assert raised.type is kind
    assert "private" not in str(raised.value)


def test_a_key_that_key_vault_did_not_fill_in_is_not_sent(answering):
    settings = answering(202, "", key="@Microsoft.KeyVault(SecretName=pagerduty-default)")
    with pytest.raises(Forbidden, match="is not an integration key"):
        PagerDuty(settings).post("default", b"{}")


@pytest.mark.parametrize(
    ("status", "kind"), [(400, Refused), (413, Refused), (403, Unavailable), (503, Unavailable)]
)
def test_the_topic(answering, monkeypatch, status, kind):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    token = AccessToken("token", int(time.time()) + 3600)
    topic = TopicAdapter(answering(status, "No"), SimpleNamespace(get_token=lambda *_, **__: token))
    with pytest.raises(Unavailable) as raised:
        topic.publish([cluster_alert(CLUSTER, START, "info", "test", "Title", "Text")])
    assert raised.type is kind
