"""Holds the moves that a running repair can make, and says which steps a machine can get.

The guards and failover need these too, so they lie below `workflow`, which chooses the moves.

This module is pure.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from shared.model.arm_objects import Vm
from shared.model.kube_objects import Node
from shared.model.node_history import Fault
from shared.model.pools import VmTraits
from shared.model.reasons import Outcome
from shared.model.steps import Half, Step, VmAction
from shared.model.verdicts import Verdict
from shared.policy.schema import Rules

#: A read that is older than this, as after slow storage, is not acted on.
FRESH = timedelta(seconds=10)


@dataclass(frozen=True, slots=True)
class CheckAgain:
    """This move sends nothing now, and has the repair checked again later."""

    message: str
    #: The next check comes no sooner than this.
    until: datetime | None = None
    #: Set to check sooner than repair.check_every.
    every: timedelta | None = None
    #: The step that the repair is preparing for.
    before: Step | None = None


@dataclass(frozen=True, slots=True)
class SaveEvidence:
    """This move saves the node's evidence before a step."""

    before: Step


@dataclass(frozen=True, slots=True)
class Try:
    """This move makes one attempt at a step."""

    step: Step
    #: Set for a restart that is made as a power-off and a start.
    half: Half | None = None

    @property
    def action(self) -> VmAction:
        """Returns the call that the attempt makes."""
        return self.half or self.step


@dataclass(frozen=True, slots=True)
class End:
    """This move closes the repair with an outcome."""

    outcome: Outcome
    message: str
    cured_by: Step | None = None
    #: What a person should do first, if the usual advice would not help.
    advice: str = ""


#: A Verdict puts the repair on hold.
type RepairMove = CheckAgain | SaveEvidence | Try | End | Verdict


def hand_over(message: str) -> End:
    """Returns the move that ends the repair and pages a person."""
    return End(Outcome.HANDED_OVER, message)


def steps_for(rules: Rules, fault: Fault, node: Node | None, vm: Vm | None) -> tuple[Step, ...]:
    """Returns repair.ladder from the fault's first step on, without steps this VM cannot get."""
    ladder = rules.repair.ladder
    first = ladder.index(fault.first_step) if fault.first_step in ladder else 0
    return VmTraits.of(node, vm).steps(ladder[first:])
