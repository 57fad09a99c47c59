"""A list in pages."""

import json

import pytest

from shared.model.errors import Gone, Unavailable
from tests.shared.adapters.server import Answer

PAGES = 7


def page(request, order=("kind", "metadata", "items")):
    """A node's own text imitates the token."""
    number = int(request.query.get("continue", 0))
    metadata = {"name": f"n{number}", "continue": "6"}
    parts = {
        "kind": "NodeList",
        "metadata": {"continue": str(number + 1)} if number + 1 < PAGES else {},
        "items": [{"metadata": metadata}],
    }
    return json.dumps({key: parts[key] for key in order}, separators=(",", ":"))


@pytest.mark.parametrize("order", [("kind", "metadata", "items"), ("items", "kind", "metadata")])
def test_every_page_comes_once_and_in_order_wherever_the_token_stands(serve, order):
    server = serve(lambda request: Answer(body=page(request, order)))
    assert [node.name for node in server.kube().nodes()] == [f"n{n}" for n in range(PAGES)]
    assert len(server.requests) == PAGES


@pytest.mark.parametrize("failing", ["1", str(PAGES - 1)])
def test_a_page_that_breaks_off_fails_the_whole_list(serve, failing):
    def hang_up():
        raise ConnectionError

    def answer(request):
        stall = hang_up if request.query.get("continue") == failing else None
        return Answer(body=page(request), stall=stall)

    with pytest.raises(Unavailable, match="broke off"):
        serve(answer).kube().nodes()


def test_an_expired_token_fails_the_whole_list(serve):
    expired = Answer(410, {"kind": "Status", "code": 410})
    server = serve(lambda r: expired if r.query.get("continue") == "3" else Answer(body=page(r)))
    with pytest.raises(Gone):
        server.kube().nodes()
