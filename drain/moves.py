"""What one check of a drain goes by, and the moves that can follow from it."""

from dataclasses import dataclass, field
from datetime import datetime

from shared.model.incidents import Drain
from shared.model.models import Node
from shared.model.phases import DrainPhase
from shared.model.scheduled_events import VmEvent, VmEvents
from shared.nodes.drain_plan_words import Forecast
from shared.policy.schema import Rules


@dataclass(frozen=True, slots=True, kw_only=True)
class DrainObservation:
    event: VmEvent
    #: All of the VM's events, and our own calls to it.
    known: VmEvents
    node: Node | None
    vm_gone: bool
    rules: Rules
    now: datetime
    #: In observe mode, once the drain is due: what would be done with each pod.
    would_do: Forecast = field(default_factory=Forecast)


@dataclass(frozen=True, slots=True)
class Pending:
    message: str
    until: datetime
    #: What it waits as. None: as before.
    phase: DrainPhase | None
    #: For the run's status, where the stored drain does not tell: failing or awaiting_ready.
    state: str | None = None


@dataclass(frozen=True, slots=True)
class Evict:
    node: Node


@dataclass(frozen=True, slots=True)
class Close:
    #: With its outcome and its last entry.
    drain: Drain
    #: The Node to lift our cordon from.
    uncordon: Node | None = None


type Move = Pending | Evict | Close


@dataclass(frozen=True, slots=True)
class Decision:
    """A move, with the drain and its event as they are to be stored meanwhile."""

    drain: Drain
    event: VmEvent
    move: Move
