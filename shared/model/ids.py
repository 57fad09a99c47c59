"""Parses the ARM ids of clusters and machines. Azure varies their case, so they ignore it."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import lru_cache
from string import ascii_lowercase, digits
from typing import Self

# These are narrow on purpose: a node writes its own providerID, and these parts end up in ARM URLs.
_NAME = r"\w[\w.()-]{0,89}"
_GROUP = (
    r"/subscriptions/(?P<subscription>[0-9a-f-]{36})"
    r"/resourceGroups/(?P<group>[\w.()-]{0,89}[\w()-])"
)
_CLUSTER = re.compile(
    rf"{_GROUP}/providers/Microsoft\.ContainerService/managedClusters/(?P<name>{_NAME})/?", re.I
)
_MACHINE = re.compile(
    rf"(?:azure://)?{_GROUP}/providers/Microsoft\.Compute"
    rf"(?:/virtualMachineScaleSets/(?P<scale_set>{_NAME}))?/virtualMachines/(?P<name>{_NAME})",
    re.I,
)


@lru_cache(20_000)
def digest(text: str, length: int = 16) -> str:
    """Returns a short hash of the text, for a key that must be brief and plain."""
    return hashlib.sha256(text.encode()).hexdigest()[:length]


@dataclass(frozen=True, slots=True)
class ClusterId:
    """A ClusterId is the ARM id of a managed cluster. It keeps the case that it was given in."""

    subscription: str = field(compare=False)
    group: str = field(compare=False)
    name: str = field(compare=False)
    #: This is the cluster's partition in Table Storage, whose keys cannot hold a raw ARM id.
    key: str

    @classmethod
    @lru_cache(1000)
    def parse(cls, text: str) -> Self:
        """Reads a cluster's ARM id. Raises ValueError, with the right form, for anything else."""
        match = _CLUSTER.fullmatch(text)
        if not match:
            raise ValueError(
                f"{text!r} is not a cluster's ARM id: /subscriptions/ID/resourceGroups/GROUP"
                "/providers/Microsoft.ContainerService/managedClusters/NAME"
            )
        key = f"{match['name'].lower()}-{digest(text.lower().rstrip('/'), 8)}"
        return cls(match["subscription"], match["group"], match["name"], key)

    def __str__(self) -> str:
        return (
            f"/subscriptions/{self.subscription}/resourceGroups/{self.group}"
            f"/providers/Microsoft.ContainerService/managedClusters/{self.name}"
        )


@dataclass(frozen=True, slots=True)
class MachineId:
    """A MachineId is the ARM id of a scale set VM or of a plain one, in lower case."""

    subscription: str
    group: str
    scale_set: str | None
    #: This is the instance id in a scale set, and otherwise the VM's name.
    name: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Reads an ARM id or a providerID. Returns None if it names no Azure VM."""
        match = _MACHINE.fullmatch(text.lower())
        if not match:
            return None
        name = match["name"]
        if match["scale_set"] and name.isdecimal():
            name = str(int(name))  # "07" must not pass for another machine than "7"
        return cls(match["subscription"], match["group"], match["scale_set"], name)

    @property
    def key(self) -> str:
        """Returns a short name for the machine, for the keys of rows."""
        return digest(str(self))

    @property
    def label(self) -> str:
        """Returns the VM's name as Azure shows it."""
        return f"{self.scale_set}_{self.name}" if self.scale_set else self.name

    @property
    def usual_name(self) -> str:
        """Returns the host name that Azure gives the VM.

        In a scale set that is the set's name, and then the instance id in base 36.
        """
        if not (self.scale_set and self.name.isdecimal()):
            return self.name
        places = (int(self.name) // 36**power % 36 for power in range(5, -1, -1))
        return self.scale_set + "".join((digits + ascii_lowercase)[place] for place in places)

    def __str__(self) -> str:
        parent = f"/virtualMachineScaleSets/{self.scale_set}" if self.scale_set else ""
        return (
            f"/subscriptions/{self.subscription}/resourceGroups/{self.group}"
            f"/providers/Microsoft.Compute{parent}/virtualMachines/{self.name}"
        )
