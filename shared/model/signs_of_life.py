"""Holds what failover remembers of a silent node, to prove that the node's pods have stopped."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class SignsOfLife:
    """Holds the last things that a node's kubelet wrote.

    The times are by the node's clock, so they are only compared with each other.
    """

    node_uid: str
    boot_id: str
    lease: datetime | None
    #: The heartbeat of its Ready condition.
    status: datetime | None
    #: A digest of each thing that it reported of a pod.
    pods: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Reboot:
    """Holds a reboot of a node's VM, which proves that its pods have stopped."""

    #: The name begins a sentence, as "Our restart" does.
    name: str
    ended: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Silence:
    """A silence is a time in which a node has shown no sign of life. Only failover uses it."""

    signs: SignsOfLife
    #: When a scan first saw just these signs. Only a reboot that began later is proof.
    seen: datetime
    #: When the node was last heard from.
    heard: datetime
    #: Whether a later scan has seen the same signs.
    confirmed: bool = False
    #: Our reboot in this silence. It is kept here so that the proof outlasts the repair.
    rebooted: Reboot | None = None
    #: Whether no pod is left on the node that could need failing over.
    emptied: bool = False
    #: These two are copied to the node's fault, also in a scan that does not read its pods.
    is_awaited: bool = False
    kept_pod: str = ""
    #: Says in sentences which pods failover does not move at once, and why.
    pods_left: str = ""
    #: Until when its pods need not be read again, since only news of its VM could free one.
    rests_until: datetime | None = None
