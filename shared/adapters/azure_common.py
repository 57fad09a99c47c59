"""Holds what the Azure SDK clients have in common: tokens, timeouts and errors."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import requests
from azure.core.credentials import TokenCredential
from azure.core.exceptions import AzureError, ClientAuthenticationError, HttpResponseError
from azure.core.pipeline.transport import RequestsTransport

from shared.model.errors import Conflict, Forbidden, Gone, NotSent, Refused, Throttled, Unavailable
from shared.settings import Settings

_LOCKED = ("ScopeLocked", "DenyAssignmentAuthorizationFailed")
_GONE = (
    "NotFound",
    "ResourceNotFound",
    "ParentResourceNotFound",
    "ResourceGroupNotFound",
    "DeploymentNotFound",
    "InvalidScheduledEventId",
)


def managed_identity(settings: Settings) -> TokenCredential:
    """Returns the credential of the app's managed identity."""
    # Not DefaultAzureCredential: every change must be made by the one identity.
    from azure.identity import ManagedIdentityCredential

    return ManagedIdentityCredential(client_id=settings.client_id)


def call_options(settings: Settings) -> dict[str, Any]:
    """Returns the timeouts and the CA for one call through an Azure SDK."""
    verify = str(settings.ca_bundle) if settings.ca_bundle else True
    return {"connection_timeout": 5, "read_timeout": 20, "connection_verify": verify}


def client_options(settings: Settings, *, retries: int = 0) -> dict[str, Any]:
    """Returns the transport and the retry options for an Azure SDK client.

    By default nothing is retried, since the SDK would repeat a POST that wipes a machine.
    """
    session = requests.Session()
    session.mount("https://", requests.adapters.HTTPAdapter(pool_maxsize=64))
    transport = RequestsTransport(session=session, **call_options(settings))
    return {"transport": transport, "retry_total": retries, "retry_backoff_factor": 0.2}


def arm_options(settings: Settings) -> dict[str, Any]:
    """Returns the options for an SDK client that talks to ARM."""
    return {"base_url": settings.arm_endpoint.rstrip("/"), **client_options(settings)}


def field_at(document: Mapping[str, Any], *path: str) -> Any:
    """Returns the value at this path in ARM's JSON, or None if a part of it is absent or null."""
    found: Any = document
    for key in path:
        found = (found or {}).get(key)
    return found


def send_once(begin: Callable[..., Any], *arguments: object, request_id: str) -> str | None:
    """Starts a long-running operation. Returns the URL to poll, if ARM names one."""
    headers = begin(
        *arguments,
        polling=False,
        request_id=request_id,
        cls=lambda response, *_: response.http_response.headers,
    ).result()
    url: str | None = headers.get("Azure-AsyncOperation") or headers.get("Location")
    return url


@contextmanager
def calling_arm(what: str) -> Iterator[None]:
    """Turns the SDK's errors into nodemend's own. `what` completes "Could not ..."."""
    try:
        yield
    except HttpResponseError as error:
        raise _translate(what, error) from error
    except (AzureError, requests.RequestException) as error:
        raise Unavailable(f"ARM did not answer when asked to {what}: {error}") from error


def _translate(what: str, error: HttpResponseError) -> Unavailable:
    """Returns the error that says whether the request had an effect, and how to fix it."""
    status = error.status_code
    code = (error.error and error.error.code) or str(status)
    text = (error.error and error.error.message) or str(error.message)
    if isinstance(error, ClientAuthenticationError):
        return NotSent(f"Could not {what}, because nodemend has no valid token: {text}")
    message = f"Could not {what}: {code}: {text}"
    if code in _LOCKED or (status == 403 and "deny assignment" in text.lower()):
        return Forbidden(
            f"Could not {what}: the node resource group is locked ({code}). Remove the lock, "
            "set the cluster's lockdown to Unrestricted, or, for a node of an AKS pool, set "
            "repair.ladder to [replace]."
        )
    if code == "MissingSubscriptionRegistration":  # a 409, but no later try would fare better
        return Forbidden(message, "Register that resource provider with `az provider register`.")
    if status == 403:
        return Forbidden(
            f"Could not {what}: ARM answered 403 {code}.",
            "Run `azd provision` to grant nodemend-remediator its roles; `nodemend doctor` lists "
            f"what is missing. {text}",
        )
    if status == 429:
        seconds = getattr(error.response, "headers", {}).get("Retry-After", "")
        return Throttled(message, timedelta(seconds=int(seconds)) if seconds.isdecimal() else None)
    if code in _GONE or "not an active virtual machine scale set vm" in text.lower():
        return Gone(message)
    if status in (409, 412):
        return Conflict(message)
    certain = status is not None and 400 <= status < 500 and status != 408
    return Refused(message) if certain else Unavailable(message)
