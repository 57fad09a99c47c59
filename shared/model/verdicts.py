"""Defines the verdict, which is what every rule about a node returns."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from shared.model.steps import Step

#: The most pressing comes first.
Action = Literal["drain", "repair", "cordon", "hold", "wait", "none"]
ACTIONS = get_args(Action)


@dataclass(frozen=True, slots=True)
class Verdict:
    """A Verdict is what nodemend decides to do about one node, and why."""

    action: Action
    #: This is a Hold if the action is `hold`, and otherwise a Finding.
    reason: str
    message: str
    steps: tuple[Step, ...] = ()
    look_again: datetime | None = None
