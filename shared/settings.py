"""Holds the app settings, which say where things are. The policy says what to do."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from shared.model.errors import Forbidden
from shared.model.ids import ClusterId
from shared.policy.schema import RouteKind

APP_ROOT = Path(__file__).parent.parent
_URL = re.compile(r"(https://|http://127\.0\.0\.1:).+", re.S), "an https URL"
_FORMS = {
    "teams": _URL,
    "pagerduty": (re.compile(r"[A-Za-z0-9]{32}"), "an integration key of 32 characters"),
    "webhook": _URL,
}


def setting_of(kind: RouteKind, channel: str) -> str:
    """Returns the name of the app setting that holds a channel's URL or key."""
    return f"NODEMEND_{kind}__{channel}".upper()


class Settings(BaseSettings):
    """Settings holds the environment's NODEMEND_ variables, and two of Azure's own."""

    model_config = SettingsConfigDict(
        env_prefix="NODEMEND_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        hide_input_in_errors=True,
        populate_by_name=True,
        frozen=True,
    )

    #: Lists the ARM ids of the managed clusters, separated by commas.
    clusters: Annotated[tuple[ClusterId, ...], NoDecode] = ()
    #: Replaces the policy's top-level `mode`.
    mode: Literal["observe", "enforce"] | None = None
    policy_file: Path = APP_ROOT / "policy.yaml"
    tables_endpoint: str = ""
    arm_endpoint: str = "https://management.azure.com"
    #: Names the CA for ARM, Table Storage and all that takes alerts, where it is not a public one.
    ca_bundle: Path | None = None
    #: Allows clusters without Entra ID, which hand out only an admin credential.
    allow_admin_credential: bool = False
    conditions: Literal["watch", "poll"] = "watch"
    #: Holds Workflows URLs by channel: NODEMEND_TEAMS__DEFAULT, NODEMEND_TEAMS__ONCALL and so on.
    teams: dict[str, SecretStr] = {}
    #: Holds integration keys by channel: NODEMEND_PAGERDUTY__DEFAULT and so on.
    pagerduty: dict[str, SecretStr] = {}
    pagerduty_endpoint: str = "https://events.pagerduty.com/v2/enqueue"
    #: Holds URLs by channel: NODEMEND_WEBHOOK__DEFAULT and so on.
    webhook: dict[str, SecretStr] = {}
    #: Names an Event Grid topic that gets every alert.
    events_endpoint: str | None = None
    dashboard_url: str | None = None
    client_id: str | None = Field(None, validation_alias="AZURE_CLIENT_ID")
    app_insights: SecretStr | None = Field(
        None, validation_alias="APPLICATIONINSIGHTS_CONNECTION_STRING"
    )

    @field_validator("clusters", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        """Reads the clusters' ARM ids from one text, and keeps each once."""
        if not isinstance(value, str):
            return value
        return tuple(dict.fromkeys(map(ClusterId.parse, value.replace(",", " ").split())))

    def channels(self, kind: RouteKind) -> dict[str, SecretStr]:
        """Returns the secret of each channel of this kind, by the channel's name."""
        return {"teams": self.teams, "pagerduty": self.pagerduty, "webhook": self.webhook}[kind]

    def secret(self, kind: RouteKind, channel: str) -> str:
        """Returns a channel's URL or key. Raises Forbidden if the setting cannot be one."""
        secret, (form, what) = self.channels(kind)[channel].get_secret_value().strip(), _FORMS[kind]
        # A Key Vault reference that the platform could not resolve is left as it was written.
        if not form.fullmatch(secret):
            raise Forbidden(
                f"{setting_of(kind, channel)} is not {what}. Check its secret in Key Vault."
            )
        return secret
