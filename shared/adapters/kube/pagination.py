"""Reads a list in pages, which are all of one resourceVersion."""

from collections.abc import Iterator

from shared.adapters.kube.http import ApiMethod, KubeHttp, parsing
from shared.adapters.kube.manifests import ListPage, Wire, decode_page

PAGE = 500


def pages[T: Wire](
    http: KubeHttp, model: type[T], request: ApiMethod, *args: str, **query: object
) -> Iterator[ListPage[T]]:
    """Yields each page of a list. An empty value is left out of the query."""
    query = {"limit": PAGE} | {name: value for name, value in query.items() if value}
    while True:
        with parsing():
            page = decode_page(http.call(request, *args, **query), model)
        yield page
        if not page.metadata.next_page:
            return
        query = query | {"_continue": page.metadata.next_page, "resource_version": None}
