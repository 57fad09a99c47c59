"""Makes plain calls to ARM, such as the one that asks what the caller may do."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from azure.core import PipelineClient
from azure.core.credentials import TokenCredential
from azure.core.pipeline.policies import BearerTokenCredentialPolicy
from azure.core.rest import HttpRequest, HttpResponse

from shared.adapters.azure_common import calling_arm, client_options
from shared.model.errors import Forbidden, Unavailable
from shared.settings import Settings

_AUDIENCE = "https://management.azure.com/.default"

type Resource = dict[str, Any]


class Arm:
    """An Arm client makes plain calls, for resource types that would each need their own SDK."""

    def __init__(self, settings: Settings, credential: TokenCredential) -> None:
        self._endpoint = settings.arm_endpoint.rstrip("/")
        self._client: PipelineClient[HttpRequest, Any] = PipelineClient(
            self._endpoint,
            policies=[BearerTokenCredentialPolicy(credential, _AUDIENCE)],
            transport=client_options(settings)["transport"],
        )

    def get(self, path: str, version: str) -> Resource:
        """Returns the resource at this path, in this API version."""
        return self._read(f"{self._endpoint}{path}?api-version={version}", path)

    def each(self, path: str, version: str) -> Iterator[Resource]:
        """Yields every resource of a collection, page by page."""
        page = self.get(path, version)
        yield from page.get("value") or ()
        while link := page.get("nextLink"):
            page = self._read(link, path)
            yield from page.get("value") or ()

    def post(self, path: str, version: str) -> HttpResponse:
        """Sends a POST with no body, once, and returns the answer whatever its status."""
        request = HttpRequest("POST", f"{self._endpoint}{path}?api-version={version}")
        response: HttpResponse = self._client.send_request(request)
        return response

    def lacking(self, scope: str, actions: Sequence[str]) -> list[str]:
        """Does as `missing_actions`, but takes a caller who may not ask to lack every action."""
        try:
            return self.missing_actions(scope, actions)
        except Forbidden:  # each of our roles may read its own permissions
            return list(actions)

    def missing_actions(self, scope: str, actions: Sequence[str]) -> list[str]:
        """Returns those of the actions that none of the caller's roles allows on the scope.

        ARM's answer leaves deny assignments out, so an action may still be refused.
        """
        path = f"{scope}/providers/Microsoft.Authorization/permissions"
        roles = list(self.each(path, "2022-04-01"))
        return [action for action in actions if not any(allows(role, action) for role in roles)]

    def _read(self, url: str, path: str) -> Resource:
        # The request carries our token. ARM writes the default port into some of its links.
        if not url.startswith((f"{self._endpoint}/", f"{self._endpoint}:443/")):
            raise Unavailable(f"nodemend did not follow a link for {path}: it leads away from ARM.")
        with calling_arm(f"read {'/'.join(path.split('/')[-2:])}"):
            response = self._client.send_request(HttpRequest("GET", url))
            response.raise_for_status()
        try:
            return msgspec.json.decode(response.content, type=dict[str, Any])
        except msgspec.DecodeError as error:
            raise Unavailable(f"ARM's answer cannot be read: {error}") from error


def allows(role: Resource, action: str) -> bool:
    """Says whether one role allows the action.

    A role's notActions narrow only that role, so another may still allow the action.
    """

    def listed(key: str) -> bool:
        return any(fnmatchcase(action.lower(), pattern.lower()) for pattern in role.get(key) or ())

    return listed("actions") and not listed("notActions")
