"""Finds the pods that a selector matches without trying each pod of the namespace."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from shared.model.kube_objects import Pod
from shared.workloads.selectors import Selector


class PodsByLabel:
    """Indexes pods by label, one key at a time as selectors ask for it."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self._all: dict[str, list[Pod]] = defaultdict(list)
        self._with: dict[tuple[str, str, str], list[Pod]] = defaultdict(list)
        self._indexed: set[tuple[str, str]] = set()
        for pod in pods:
            self._all[pod.namespace].append(pod)

    def matching(self, namespace: str, selector: Selector | None) -> list[Pod]:
        """Returns the namespace's pods that the selector matches."""
        if selector is None:
            return []
        choices = [
            [self._labelled(namespace, key, value) for value in set(values)]
            for key, values in selector.required_labels().items()
        ]
        fewest = min(choices, key=lambda lists: sum(map(len, lists)), default=None)
        lists = [self._all[namespace]] if fewest is None else fewest
        return [pod for pods in lists for pod in pods if selector.matches(pod.labels)]

    def _labelled(self, namespace: str, key: str, value: str) -> Sequence[Pod]:
        if (namespace, key) not in self._indexed:
            self._indexed.add((namespace, key))
            for pod in self._all[namespace]:
                if key in pod.labels:
                    self._with[namespace, key, pod.labels[key]].append(pod)
        return self._with.get((namespace, key, value), ())
