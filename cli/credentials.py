"""Gives the person's own identity: from az or azd for a deployment, or simulated in a sandbox."""

import base64
import json
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

import urllib3
from azure.core.credentials import AccessToken
from azure.core.exceptions import ClientAuthenticationError

_STORAGE = "https://storage.azure.com/.default"


class UserCredential:
    """Caches the person's tokens, since az takes a second to print each."""

    def __init__(self, fetch: Callable[[str], AccessToken]) -> None:
        self._fetch = fetch
        self._tokens: dict[str, AccessToken] = {}
        self._lock = threading.Lock()

    def get_token(self, *scopes: str, **_: Any) -> AccessToken:
        """Returns a token for the scope that is good for at least another minute."""
        with self._lock:
            token = self._tokens.get(scopes[0])
            if token is None or token.expires_on < time.time() + 60:
                token = self._tokens[scopes[0]] = self._fetch(scopes[0])
            return token

    def name(self) -> str:
        """Returns the person's name from their token.

        The name is only for the record, so the token is not verified here. The table checks it.
        """
        token = self.get_token(_STORAGE).token
        try:
            claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        except (ValueError, IndexError):
            claims = {}
        keys = ("upn", "preferred_username", "unique_name", "appid", "oid")
        return next((str(claims[key]) for key in keys if claims.get(key)), "an operator")


def signed_in(subscription: str | None = None) -> UserCredential:
    """Returns the credential of `az login`, or else of `azd auth login`.

    Given a subscription, az signs for its tenant, which need not be the current one.
    """
    # Not DefaultAzureCredential, which would probe for a managed identity and might act as one.
    from azure.identity import (
        AzureCliCredential,
        AzureDeveloperCliCredential,
        ChainedTokenCredential,
    )

    logging.getLogger("azure.identity").setLevel(logging.CRITICAL)  # it logs what it also raises
    try:
        az = AzureCliCredential(process_timeout=30, subscription=subscription)
    except ValueError:  # the SDK will not hand az a name with brackets, say
        az = AzureCliCredential(process_timeout=30)
    chain = ChainedTokenCredential(az, AzureDeveloperCliCredential(process_timeout=30))
    return UserCredential(chain.get_token)


def in_sandbox(endpoint: str, header: str) -> UserCredential:
    """Returns a credential that takes its tokens from a sandbox's simulated identity."""

    def fetch(scope: str) -> AccessToken:
        try:
            answer = urllib3.request(
                "GET",
                endpoint,
                fields={"resource": scope.removesuffix("/.default")},
                headers={"X-IDENTITY-HEADER": header},
                timeout=20,
                retries=False,
            ).json()
            return AccessToken(answer["access_token"], int(answer["expires_on"]))
        except (urllib3.exceptions.HTTPError, ValueError, LookupError) as error:
            raise ClientAuthenticationError("The sandbox gave no token.") from error

    return UserCredential(fetch)
