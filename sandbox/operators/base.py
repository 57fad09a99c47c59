"""What the stand-ins share: they reconcile an object whenever it, or something it owns, changes."""

from abc import ABC, abstractmethod
from typing import ClassVar

from sandbox.folder import Json
from sandbox.kube.control_plane import ControlPlane
from sandbox.kube.informer import Informer
from sandbox.kube.paths import item
from sandbox.kube.reconciler import Reconciler
from sandbox.operators.kinds import Kind
from sandbox.tasks import spawn


class Operator(ABC):
    KIND: ClassVar[Kind]

    def __init__(self, plane: ControlPlane, children: Informer) -> None:
        """`children` follows the kind of object that this operator creates."""
        self._api = plane.api
        self._children = children
        objects = Informer(plane.api, self.KIND.path)
        self._work = Reconciler(objects, plane.serving, self.reconcile)
        children.on_change.append(self._queue_owner)
        children.on_delete.append(self._queue_owner)
        spawn(objects.run())

    @abstractmethod
    async def reconcile(self, owner: Json) -> None:
        """Takes one step towards what the object asks for."""

    def _children_of(self, owner: Json) -> dict[str, Json]:
        """Returns what the object owns, by name."""
        return {
            child["metadata"]["name"]: child
            for child in self._children.items.values()
            for reference in child["metadata"].get("ownerReferences", ())
            if reference["uid"] == owner["metadata"]["uid"]
        }

    async def _set_status(self, owner: Json, status: Json) -> None:
        if status != owner.get("status"):
            await self._api.replace(f"{item(owner)}/status", owner | {"status": status})

    def _queue_owner(self, child: Json) -> None:
        for reference in child["metadata"].get("ownerReferences", ()):
            if reference["kind"] == self.KIND.name:
                self._work.queue_key(f"{child['metadata']['namespace']}/{reference['name']}")
