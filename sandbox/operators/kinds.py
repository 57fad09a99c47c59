"""The custom resources that the stand-ins serve, and the owner references that point to them."""

from dataclasses import dataclass

from sandbox.folder import Json


@dataclass(frozen=True)
class Kind:
    group: str
    version: str
    name: str
    #: Where the scale subresource finds the wanted and the present number of pods, if it has one.
    scale: tuple[str, str] | None = None

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}"

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"

    @property
    def path(self) -> str:
        """The objects of every namespace are listed here."""
        return f"/apis/{self.api_version}/{self.plural}"

    def manifest(self, namespace: str, name: str, spec: Json) -> Json:
        metadata = {"namespace": namespace, "name": name}
        return {
            "apiVersion": self.api_version,
            "kind": self.name,
            "metadata": metadata,
            "spec": spec,
        }

    def definition(self) -> Json:
        """Returns a CustomResourceDefinition that accepts any fields."""
        subresources: Json = {"status": {}}
        if self.scale:
            wanted, present = self.scale
            subresources["scale"] = {"specReplicasPath": wanted, "statusReplicasPath": present}
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {
            "name": self.version,
            "served": True,
            "storage": True,
            "schema": {"openAPIV3Schema": anything},
            "subresources": subresources,
        }
        return {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{self.plural}.{self.group}"},
            "spec": {
                "group": self.group,
                "scope": "Namespaced",
                "names": {"kind": self.name, "plural": self.plural},
                "versions": [version],
            },
        }


def owned_by(owner: Json, name: str, labels: dict[str, str]) -> Json:
    """Returns the metadata for an object that `owner` controls."""
    reference = {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": True,
        "blockOwnerDeletion": True,
    }
    return {
        "name": name,
        "namespace": owner["metadata"]["namespace"],
        "labels": labels,
        "ownerReferences": [reference],
    }
