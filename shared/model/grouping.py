"""Groups items by a key, for the many rules that work on one workload, pool or reason at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable


def grouped[T, K](items: Iterable[T], key: Callable[[T], K]) -> defaultdict[K, list[T]]:
    """Returns the items by their keys, in the order given. A key that no item has gives []."""
    groups = defaultdict[K, list[T]](list)
    for item in items:
        groups[key(item)].append(item)
    return groups
