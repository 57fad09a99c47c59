"""Finds what a group of failed nodes share that healthy nodes lack. It is pure."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from math import comb

from repair.scan.scan_facts import Facts
from shared.model.arm_objects import pool_of
from shared.model.kube_objects import IMAGE_LABEL, Node
from shared.model.mass_failures import Trait, TraitKind

#: This share of the failed nodes must have a trait, so that one stray failure does not hide it.
_MOST = 0.9
#: A trait is named if chance would give it to so many failed nodes no more often than this.
_WORTH_NAMING = 0.25
#: AKS makes an upgrade's surge nodes before its first cordon, which is when its record begins.
_SURGE_BEFORE = timedelta(minutes=15)
#: Of traits that the very same nodes have, the first is taken for the likelier cause.
_ORDER: tuple[TraitKind, ...] = ("upgrade", "zone", "pool", "image", "subnet")


def traits_of(node: Node, facts: Facts) -> set[tuple[TraitKind, str]]:
    """Returns the kind and the name of each trait that the node has."""
    pool = pool_of(facts.cluster, node.pool)
    is_upgraded = node.created is not None and any(
        each.pool == node.pool
        and each.began - _SURGE_BEFORE <= node.created <= (each.ended or facts.now)
        for each in facts.upgrades
    )
    found: dict[TraitKind, str] = {
        "upgrade": node.pool if is_upgraded else "",
        "zone": node.zone,
        "pool": node.pool,
        "image": node.labels.get(IMAGE_LABEL, ""),
        "subnet": pool.subnet_name if pool else "",
    }
    return {(kind, name) for kind, name in found.items() if name}


def shared_by(
    failed: Sequence[Node], everyone: Sequence[Node], facts: Facts, *, are_cut_off: bool
) -> tuple[Trait, ...]:
    """Returns what the failed nodes share, the likeliest cause first. `everyone` includes them."""
    totals = Counter(trait for node in everyone for trait in traits_of(node, facts))
    counts = Counter(trait for node in failed for trait in traits_of(node, facts))
    traits = [
        Trait(kind=kind, name=name, failed=count, total=totals[kind, name])
        for (kind, name), count in counts.items()
        if count >= _MOST * len(failed)
    ]

    def rank(trait: Trait) -> tuple[float, int]:
        is_suspect = are_cut_off and trait.kind == "subnet"
        return chance(trait, len(everyone)), -1 if is_suspect else _ORDER.index(trait.kind)

    return tuple(sorted((each for each in traits if rank(each)[0] <= _WORTH_NAMING), key=rank))


def chance(trait: Trait, nodes: int) -> float:
    """Returns how often so many nodes, picked at random from the cluster, would all have it."""
    return comb(trait.total, trait.failed) / comb(nodes, trait.failed)
