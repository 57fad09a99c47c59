"""Reads and writes the azd environment: parameters, Bicep's outputs and the hooks' records."""

import os
from collections.abc import Iterable

from infra.hooks.arm import INFRA
from infra.hooks.programs import HookError, run


def optional(name: str) -> str:
    """Returns a variable, which is empty if it is not set."""
    return os.environ.get(name, "").strip()


def required(name: str) -> str:
    """Returns a variable, and fails if it is not set."""
    if not optional(name):
        raise HookError(f"{name} is not set. Run `azd provision`, or `azd env refresh`.")
    return optional(name)


def flag(name: str) -> bool:
    """Returns a variable that must be true or false."""
    # The spellings that azd accepts. It takes any other for the default, and says nothing.
    value = optional(name)
    if value in ("true", "True", "TRUE", "t", "T", "1"):
        return True
    if value in ("false", "False", "FALSE", "f", "F", "0", ""):
        return False
    raise HookError(f"{name} must be true or false, not {value!r}.")


def listed(name: str) -> list[str]:
    """Returns the items of a variable, which commas or spaces separate."""
    return distinct(optional(name).replace(",", " ").split())


def distinct(ids: Iterable[str]) -> list[str]:
    """Drops repeated ids, which Azure compares without case."""
    return list({each.lower(): each for each in (text.rstrip("/") for text in ids)}.values())


def record(name: str, values: Iterable[str]) -> None:
    """Stores a list in the azd environment, and in this process's."""
    value = ",".join(values)
    run(
        *("azd", "env", "set", name, value),
        *("--environment", required("AZURE_ENV_NAME"), "--cwd", str(INFRA.parent)),
    )
    os.environ[name] = value
