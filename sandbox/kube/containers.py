"""Which pods really run on which VM, whatever the API server believes."""

from collections import defaultdict
from dataclasses import dataclass

from sandbox.cloud.model import Machine
from sandbox.folder import Journal, Json


@dataclass(eq=False)
class Run:
    """One pod's containers, from their start to their end."""

    pod: Json
    #: The handles of the disks that it has mounted.
    disks: list[str]
    #: Whether its start-up time is over.
    warm: bool = False


class Containers:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._runs: defaultdict[Machine, dict[str, Run]] = defaultdict(dict)

    def on(self, vm: Machine) -> dict[str, Run]:
        """By the pod's UID."""
        return self._runs[vm]

    def start(self, vm: Machine, pod: Json, disks: list[str]) -> Run:
        run = self._runs[vm][pod["metadata"]["uid"]] = Run(pod, disks)
        names = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
        cluster = vm.pool.cluster.layout.name
        self._journal.add(event="start", cluster=cluster, node=vm.name, **names, disks=disks)
        return run

    def stop(self, vm: Machine, uid: str, *, with_vm: bool = False) -> None:
        if self._runs[vm].pop(uid, None):
            self._journal.add(event="stop", node=vm.name, uid=uid, with_vm=with_vm)

    def stop_all(self, vm: Machine) -> None:
        for uid in list(self._runs[vm]):
            self.stop(vm, uid, with_vm=True)
