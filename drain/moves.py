"""Holds what one check of a drain goes by, and the moves that can follow from it."""

from dataclasses import dataclass, field
from datetime import datetime

from shared.model.incidents import Drain
from shared.model.kube_objects import Node
from shared.model.phases import DrainPhase
from shared.model.scheduled_events import VmEvent, VmEvents
from shared.nodes.drain_plan_words import Forecast
from shared.policy.schema import Rules


@dataclass(frozen=True, slots=True, kw_only=True)
class DrainObservation:
    """An observation is all that was read for one decision."""

    event: VmEvent
    #: All of the VM's events, and our own calls to it.
    known: VmEvents
    node: Node | None
    vm_gone: bool = False
    rules: Rules
    now: datetime
    #: In observe mode, once the drain is due: what would be done with each pod.
    would_do: Forecast = field(default_factory=Forecast)


@dataclass(frozen=True, slots=True)
class Pending:
    """This move leaves the drain alone until a time."""

    message: str
    until: datetime
    #: The phase that the drain waits in. None leaves the phase as it is.
    phase: DrainPhase | None
    #: The state for the run's status, if the stored drain does not show it, such as `failing`.
    state: str | None = None


@dataclass(frozen=True, slots=True)
class Evict:
    """This move cordons the node and makes a pass of evictions."""

    node: Node
    #: Whether it stops after the cordon, as a condition's rule may ask.
    only_cordon: bool = False


@dataclass(frozen=True, slots=True)
class Close:
    """This move ends the drain, which has its outcome and its last entry."""

    #: The Node to uncordon, if our cordon is on it.
    uncordon: Node | None = None


type Move = Pending | Evict | Close


@dataclass(frozen=True, slots=True)
class Decision:
    """A decision is a move, with the drain and its event as they are to be saved."""

    drain: Drain
    event: VmEvent
    move: Move
