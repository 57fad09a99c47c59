"""Which token goes to which server."""

import base64
import time

import pytest
import yaml
from azure.core.credentials import AccessToken

from sandbox import Cluster
from shared.adapters.kube.access import AKS_SCOPE
from shared.model.errors import Forbidden, Refused
from shared.model.ids import ClusterId, MachineId
from shared.policy.loader import load_policy
from shared.services import Services
from shared.settings import Settings
from tests.shared.adapters.server import Answer

NO_NODES = Answer(200, {"items": []})
UNAUTHORIZED = Answer(401, {"message": "Unauthorized"})
SHOP, BANK = (ClusterId.parse(Cluster(name).id) for name in ("shop", "bank"))


class Identity:
    generation = 1

    def get_token(self, scope, **_):
        audience = "aks" if scope == AKS_SCOPE else "arm"
        return AccessToken(f"{audience}-{self.generation}", int(time.time()) + 3600)


@pytest.fixture
def connect(serve, tmp_path):
    """Services for an ARM that knows these API servers, by the names of their clusters."""

    def build(api_servers, *, entra=True):
        def answer(request):
            name = request.path.lower().partition("/managedclusters/")[2].partition("/")[0]
            if request.method == "GET":
                profile = {"aadProfile": {"managed": True}} if entra else {}
                return Answer(200, {"properties": {"nodeResourceGroup": name, **profile}})
            server = api_servers[name]
            cluster = {"server": server.url, "certificate-authority-data": b64(server.authority)}
            user = {"token": f"admin-of-{name}"}
            config = yaml.safe_dump({"clusters": [{"cluster": cluster}], "users": [{"user": user}]})
            return Answer(200, {"kubeconfigs": [{"name": "user", "value": b64(config)}]})

        arm = serve(answer)
        (bundle := tmp_path / "ca.pem").write_text(arm.authority)
        settings = Settings(arm_endpoint=arm.url, ca_bundle=bundle, allow_admin_credential=True)
        return Services(settings, load_policy(), Identity()), arm

    return build


def b64(text):
    return base64.b64encode(text.encode()).decode()


def test_the_api_server_gets_the_identitys_current_token_and_never_arms(serve, connect):
    shop = serve(lambda _: NO_NODES)
    services, arm = connect({"shop": shop})

    services.kube(SHOP).nodes()
    services.credential.generation = 2
    services.kube(SHOP).nodes()

    assert shop.tokens() == ["Bearer aks-1", "Bearer aks-2"]
    assert set(arm.tokens()) == {"Bearer arm-1"}


def test_a_token_that_has_just_expired_is_replaced_and_the_call_repeated_once(serve, connect):
    def answer(request):
        services.credential.generation = 2
        return UNAUTHORIZED if request.headers["authorization"] == "Bearer aks-1" else NO_NODES

    shop = serve(answer)
    services, _ = connect({"shop": shop})

    assert services.kube(SHOP).nodes() == []
    assert shop.tokens() == ["Bearer aks-1", "Bearer aks-2"]


def test_a_second_refusal_is_an_error_that_does_not_quote_the_token(serve):
    server = serve(lambda _: UNAUTHORIZED)

    with pytest.raises(Forbidden, match="401") as raised:
        server.kube(token=lambda: "hunter2").nodes()

    assert len(server.requests) == 2
    assert "hunter2" not in str(raised.value)


def test_two_clusters_never_share_a_credential(serve, connect):
    shop, bank = serve(lambda _: NO_NODES), serve(lambda _: NO_NODES)
    services, _ = connect({"shop": shop, "bank": bank}, entra=False)

    for cluster in (SHOP, BANK, SHOP, BANK):
        services.kube(cluster).nodes()

    assert shop.tokens() == ["Bearer admin-of-shop"] * 2
    assert bank.tokens() == ["Bearer admin-of-bank"] * 2


@pytest.mark.parametrize("disguise", ["{other}/operations/1", "{arm}@{other_host}/operations/1"])
def test_an_operation_url_on_another_origin_is_never_called(serve, connect, disguise):
    other = serve(lambda _: Answer(200, {"status": "Succeeded"}))
    services, arm = connect({})
    machine = MachineId(SHOP.subscription, "group", "set", "1")
    host = other.url.removeprefix("https://")
    url = disguise.format(other=other.url, arm=arm.url, other_host=host)

    with pytest.raises(Refused, match="does not belong to ARM"):
        services.compute.poll(machine, url)

    assert other.requests == arm.requests == []
