"""Runs the programs `azd` and `az`, to find where nodemend is deployed."""

import os
import shutil
import subprocess

import msgspec

from cli.unusable import Unusable
from shared.model.errors import Unavailable
from shared.model.text import plain

_SECONDS = 60
OR_A_SANDBOX = "For a sandbox, add --dir DIR."


class NoAnswer(Unusable):
    """The program is not installed, or it failed."""


class _Endpoints(msgspec.Struct, rename="camel"):
    resource_manager: str


class _Cloud(msgspec.Struct):
    endpoints: _Endpoints


def azd_environment() -> dict[str, str]:
    """Returns the values of the azd environment.

    It raises NoAnswer, which lets the caller search instead, only if no environment was meant.
    """
    try:
        values = _ask(dict[str, str], "azd", "env", "get-values", "--output", "json", "--no-prompt")
    except NoAnswer as error:
        if name := os.environ.get("AZURE_ENV_NAME"):
            fix = "Run this where azure.yaml is, or add --resource-group NAME."
            raise Unusable(f"AZURE_ENV_NAME is {name}, but {error} {fix}") from None
        raise
    for name in ("NODEMEND_CLUSTERS", "NODEMEND_TABLES_ENDPOINT"):
        if not values.get(name):
            raise Unusable(
                f"The azd environment has no {name}. Run `azd up`, or `azd env refresh` if it is "
                f"deployed. For another deployment, add --subscription NAME. {OR_A_SANDBOX}"
            )
    return values


def arm_endpoint() -> str:
    """Returns ARM's address in the cloud that az is set to."""
    return _ask(_Cloud, "az", "cloud", "show", "--output", "json").endpoints.resource_manager


def _ask[T](shape: type[T], program: str, *arguments: str) -> T:
    if not (path := shutil.which(program)):
        raise NoAnswer(f"{program} is not installed.")
    command = " ".join((program, *arguments[:2]))
    try:
        done = subprocess.run(
            [path, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"{program} did not answer: {error}") from None
    if done.returncode:
        raise NoAnswer(f"`{command}` failed: {plain(done.stderr or done.stdout).rstrip('.')}.")
    try:
        return msgspec.json.decode(done.stdout, type=shape)
    except msgspec.DecodeError as error:  # not quoted: the environment may hold a Teams URL
        raise Unusable(f"`{command}` printed what cannot be read: {error}.") from None
