"""Gives one cell its copy of a shape, in a namespace and a pool of its own."""

import time
from dataclasses import replace

from benchmarks.workloads.arena import LEASE_SECONDS, Arena
from benchmarks.workloads.cells import Cell, Event
from benchmarks.workloads.deployed import Deployed
from benchmarks.workloads.shape import Site
from benchmarks.workloads.times import ZONAL
from sandbox import Pool

#: A zone takes two nodes with it. So many more are added elsewhere, so that it is at most a third.
_BYSTANDERS = 3


class Subject(Deployed):
    """A Subject is the workload that a cell's event hits."""

    def __init__(self, arena: Arena, cell: Cell) -> None:
        """Returns when every pod is Ready, the budgets know it, and the spare nodes are there."""
        box, shape, side = arena.box, cell.shape, arena.side(cell.way)
        is_zonal = cell.event is Event.ZONE
        name = arena.new_name(cell.way) + (ZONAL if is_zonal else "")
        # A zone that fails is the cell's own. The spare nodes are in one that never does.
        own_zones = [f"{name}{number}" for number in range(shape.nodes)] if is_zonal else []
        pool = Pool(
            name,
            shape.nodes,
            spot=cell.event is Event.PREEMPT,
            zones=(*own_zones, "1"),
            lease_seconds=LEASE_SECONDS,
            images=False,
        )
        nodes = box.add_pool(pool, side.cluster)
        super().__init__(box, side, shape, Site(name, name, nodes[0]))
        self.add_budgets()
        if shape.spare:
            box.add_nodes(name, shape.spare, side.cluster, zone="1")
        self._pools = [name]
        if is_zonal:
            #: This is the zone of the first pod. An empty node goes down with that pod's.
            self.zone = own_zones[nodes.index(self.first_node())]
            box.add_nodes(name, 1, side.cluster, zone=self.zone)
            others = replace(pool, name=f"beside-{name}", nodes=_BYSTANDERS, zones=("2", "3"))
            box.add_pool(others, side.cluster)
            self._pools.append(others.name)
            time.sleep(arena.times.new_for)
        time.sleep(arena.times.scan)  # nodemend has known a real node for a while
        self.learn_needs()
        self.begin()

    def has_left_the_node(self) -> bool:
        """Says whether none of its pods is on the node that the event hits."""
        return all(pod.node != self.node for pod in self.pods())

    def remove(self) -> None:
        """Removes the workload and its pools."""
        super().remove()
        for pool in self._pools:
            self._box.remove_pool(pool, self._side.cluster)
