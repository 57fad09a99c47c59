"""Describes where an API server is, and how to get a token for it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from azure.core.credentials import TokenCredential
from azure.core.exceptions import AzureError

from shared.model.errors import NotSent
from shared.settings import Settings

#: This is the scope of the AKS server application, which is the same in every cloud.
AKS_SCOPE = "6dae42f8-4368-4678-94ff-3960e28e3630/.default"
_AKS_DOMAINS = (".azmk8s.io", ".azmk8s.us", ".azk8s.cn")


@dataclass(frozen=True)
class Access:
    """An Access is an API server's address, its CA in PEM, and a source of tokens."""

    server: str
    authority: str = field(repr=False)
    token: Callable[[], str] = field(repr=False)
    entra: bool = False


def with_entra(server: str, authority: str, credential: TokenCredential) -> Access:
    """Returns an access whose tokens come from Entra ID."""

    def token() -> str:
        """Returns a token, which the credential caches and renews before it expires."""
        try:
            return credential.get_token(AKS_SCOPE).token
        except AzureError as error:
            raise NotSent(f"No token for the API server: {error.message}") from error

    return Access(server, authority, token, entra=True)


def last_known(
    server: str, authority: str, settings: Settings, credential: TokenCredential
) -> Access | None:
    """Returns an access for a stored address, or None if that address is not to be trusted.

    Operators can write the stored address, so our token goes only to AKS or to ARM's host.
    """
    try:
        url = urlsplit(server)
    except ValueError:
        return None
    host = url.hostname or ""
    trusted = host.endswith(_AKS_DOMAINS) or host == urlsplit(settings.arm_endpoint).hostname
    plain = url.scheme == "https" and re.fullmatch(r"[\w.:-]+", url.netloc)
    return with_entra(server, authority, credential) if trusted and plain else None
