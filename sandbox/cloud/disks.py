"""Azure's managed disks: which VM has each one."""

from sandbox.cloud.model import Machine
from sandbox.folder import Journal, Json

DRIVER = "disk.csi.azure.com"
ZONE_LABEL = f"topology.{DRIVER}/zone"


class Disks:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._attached: dict[str, tuple[Machine, str]] = {}
        #: These stand in for the times of each VM's pace.
        self.attach_seconds: float | None = None
        self.detach_seconds: float | None = None

    def seconds_to_attach(self, vm: Machine) -> float:
        """Returns how long it takes to attach a disk to the VM."""
        return vm.pace.attach if self.attach_seconds is None else self.attach_seconds

    def seconds_to_detach(self, vm: Machine) -> float:
        """Returns how long it takes to detach a disk from the VM."""
        return vm.pace.detach if self.detach_seconds is None else self.detach_seconds

    def holder(self, disk: str) -> Machine | None:
        return self._attached[disk][0] if disk in self._attached else None

    def attach(self, disk: str, volume: str, vm: Machine) -> None:
        if disk not in self._attached:
            self._attached[disk] = (vm, volume)
            self._record("attach", disk)

    def detach(self, disk: str, vm: Machine) -> None:
        """Azure does not ask whether the VM still writes to it."""
        if self.holder(disk) is vm:
            self._record("detach", disk)
            del self._attached[disk]

    def detach_all(self, vm: Machine) -> None:
        for disk in list(self._attached):
            self.detach(disk, vm)

    def _record(self, operation: str, disk: str) -> None:
        vm, volume = self._attached[disk]
        self._journal.add(kind="disk", operation=operation, node=vm.name, volume=volume, disk=disk)


def handle_of(volume: Json) -> str | None:
    """None for a PersistentVolume that is not an Azure disk."""
    source = volume["spec"].get("csi", {})
    return source["volumeHandle"] if source.get("driver") == DRIVER else None
