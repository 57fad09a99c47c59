"""Reads a cluster's nodes, workloads and volumes, from a dump or the current kubeconfig."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from cli.dumps import documents
from cli.dumps.objects import Object, is_namesake, objects_in
from cli.unusable import Unusable
from shared.model.text import counted, listing, plain

#: Maps each kind that is read to kubectl's word for it.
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
    """A Dump yields each object once, with its kind, and keeps none: they may be gigabytes."""

    def __init__(self, file: str | None) -> None:
        #: "-" stands for standard input, and None for the current kubeconfig's cluster.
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
        """Returns the kinds that the dump lacks, once it has been read.

        kubectl's List does not show whether a kind was asked for, so a kind with no object counts.
        """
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
