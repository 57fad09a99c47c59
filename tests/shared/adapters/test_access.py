import pytest

from shared.adapters.kube.access import last_known
from shared.settings import Settings


@pytest.mark.parametrize(
    ("server", "trusted"),
    [
        ("https://shop-1a2b.hcp.westeurope.azmk8s.io:443", True),
        ("https://shop.privatelink.westeurope.azmk8s.io", True),
        ("https://shop.azmk8s.io.invalid", False),
        ("https://elsewhere.invalid\\@shop.azmk8s.io", False),
        ("http://shop.azmk8s.io", False),
        ("https://[", False),
        ("", False),
    ],
)
def test_our_token_goes_only_to_a_stored_address_that_is_akss(server, trusted):
    assert bool(last_known(server, "", Settings(), None)) == trusted
