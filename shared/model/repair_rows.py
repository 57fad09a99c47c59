"""Holds the rows that repairs keep beside their incidents: the ledger, handovers and evidence."""

from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct, field

from shared.model.kinds import Kind
from shared.model.steps import Step


@dataclass(frozen=True, slots=True, kw_only=True)
class Started:
    """Holds one repair in the ledger."""

    machine: str
    vm_id: str
    pool: str
    at: datetime
    ended: datetime | None = None
    recovered: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Ledger:
    """The ledger lists a cluster's recent repairs, for the caps.

    Whatever takes a place under a cap rewrites this row, so that only one of two writers wins.
    """

    repairs: tuple[Started, ...] = ()
    turn: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Handover:
    """A hand-over leaves a machine to a person, until it recovers or they hand it back."""

    node: str
    vm_id: str
    incident: str
    at: datetime
    message: str
    #: Whether `nodemend cancel` led to it. The node's pods are then not failed over either.
    cancelled: bool = False


class Evidence(Struct, frozen=True, kw_only=True):
    """Holds what was saved of a node before a step that could destroy it."""

    incident: str
    node: str
    time: datetime
    before: Step
    #: Lines by section: conditions, events, pods, instance_view, resource_health, serial_log.
    sections: dict[str, tuple[str, ...]]
    #: Why a section is not there.
    missing: dict[str, str] = field(default_factory=dict)
    #: Whether the serial log is missing only because boot diagnostics are off, as is usual.
    boot_diagnostics_off: bool = False
    clue: str = ""


LEDGER = Kind("ledger", Ledger)
HANDOVERS = Kind("handover", Handover)  # by machine
EVIDENCE = Kind("evidence", Evidence)  # by incident and step
