"""A cluster's nodes, workloads and volumes, from a dump or from the current kubeconfig."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from cli.dumps import documents
from cli.dumps.objects import Object, is_namesake, objects_in
from cli.errors import Unusable
from shared.model.text import counted, listing, plain

#: Each kind, with kubectl's word for it.
KINDS = {
    "Node": "nodes",
    "Pod": "pods",
    "PodDisruptionBudget": "pdb",
    "Deployment": "deployments",
    "ReplicaSet": "replicasets",
    "StatefulSet": "statefulsets",
    "PersistentVolumeClaim": "pvc",
    "PersistentVolume": "pv",
}
COMMAND = f"kubectl get {','.join(KINDS.values())} -A -o json"
MAX_OBJECTS = 500_000
_EXPECTED = f"Expected the output of `{COMMAND}`."


class Dump:
    """Gives each object once, with its kind, and keeps none: together they may be gigabytes."""

    def __init__(self, file: str | None) -> None:
        #: "-" is standard input, and None the current kubeconfig's cluster.
        self.file = file
        self.counts: Counter[str] = Counter()
        self._listed: set[str] = set()

    def __iter__(self) -> Iterator[tuple[str, Object]]:
        for total, (kind, item) in enumerate(objects_in(self._documents(), _EXPECTED)):
            if total == MAX_OBJECTS:
                raise Unusable(f"it holds more than {MAX_OBJECTS:,} objects.")
            if not is_namesake(kind, item):
                self.counts[kind] += 1
                yield kind, item
        if "Node" not in self.counts:
            others = listing([counted(n, plain(kind, 40)) for kind, n in self.counts.items()])
            raise Unusable(f"it holds no Node{f', only {others}' * bool(others)}. {_EXPECTED}")

    @property
    def lacking(self) -> list[str]:
        """Once it has been read. kubectl's List does not show whether a kind was asked for."""
        return [kind for kind in KINDS if kind not in self.counts and kind not in self._listed]

    def _documents(self) -> Iterator[Any]:
        if self.file is None:
            from cli.dumps import kubeconfig

            found = kubeconfig.read_cluster(COMMAND)
        else:
            found = documents.stream(self.file, COMMAND)
        for document in found:
            if isinstance(document, dict):  # the API server's own list says so even when empty
                self._listed.add(str(document.get("kind")).removesuffix("List"))
            yield document
