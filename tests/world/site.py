"""One cluster: its API server, its side of ARM and its pools, and the app's rows about it."""

from shared.model.ids import ClusterId, digest
from shared.model.incidents import (
    CLOSED_DRAINS,
    CLOSED_FAILOVERS,
    CLOSED_REPAIRS,
    DRAINS,
    FAILOVERS,
    REPAIRS,
)
from shared.model.node_history import HISTORIES
from shared.table.transaction import Transaction
from tests.world.arm import Arm
from tests.world.clock import START
from tests.world.cloud_provider import CloudProvider
from tests.world.kube import ApiServer
from tests.world.pools import CLUSTER, NODE_GROUP, AgentPool


class Site:
    def __init__(self, world, name, pools):
        self.clock, self.table, self.grid = world.clock, world.table, world.grid
        self.number = len(world.sites)
        #: Sets its scale sets, nodes and VMs apart from those of the first cluster.
        self.suffix = f"-{self.number + 1}" if self.number else ""
        self.id = ClusterId.parse(str(CLUSTER).replace(CLUSTER.name, name))
        self.node_group = NODE_GROUP.replace(CLUSTER.name, name)
        self.kube, self.arm = ApiServer(self.clock), Arm(self.clock, self.node_group)
        self.pools = self.arm.pools
        self.cloud_provider = CloudProvider(self)
        self.kube.on_node_edit = self.cloud_provider.notice_change
        #: While its API server is down, that outage; and when the last one ended.
        self.api_outage, self.api_back = None, START.min.replace(tzinfo=START.tzinfo)
        #: Everybody else who has set about draining its nodes, oldest first.
        self.drainers = []
        #: The first is called when a drainer gets a 500, and the second when it ends.
        self.on_drainer_error = self.on_drainer_end = lambda drainer, *about: None
        world.sites.append(self)
        world.host.connect(self.id, self.kube, world.wire.connect("kube", self.kube, self))
        for pool, size in pools.items():
            system = "windows" if pool == "win" else "linux"
            self.add_pool(pool, size, system=system, spot=pool == "spot")

    @property
    def machines(self):
        return [machine for pool in self.pools.values() for machine in pool]

    def add_pool(self, name, size, **options):
        pool = self.pools[name] = AgentPool(self, name, **options)
        for _ in range(size):
            pool.add(long_ago=True)
        return pool

    def in_zone(self, zone):
        return [machine for machine in self.machines if machine.exists and machine.zone == zone]

    def lose_zone(self, zone, **options):
        """Fails the host of every VM in zone "1", "2" or "3", and gives those machines."""
        for machine in (machines := self.in_zone(zone)):
            machine.lose_host(**options)
        return machines

    def lose_api_server(self, outage):
        self.api_outage = outage
        for machine in self.machines:
            machine.disconnect()

    def regain_api_server(self, outage):
        self.api_outage, self.api_back = None, self.clock.now
        for machine in self.machines:
            machine.reconnect(outage.late(machine))

    def with_api_server(self, action, *args):
        """What a controller or a person does to the cluster: now, or when the server is back."""
        if outage := self.api_outage:
            outage.wakers.append(lambda: self.clock.soon(self.with_api_server, action, *args))
        else:
            action(*args)

    def rows(self, kind, partition=None):
        return Transaction(self.table, partition or self.id.key).all(kind)

    def repairs(self, machine=None):
        """Open and closed, oldest first."""
        return self._incidents(machine, REPAIRS, CLOSED_REPAIRS)

    def drains(self, machine=None):
        return self._incidents(machine, DRAINS, CLOSED_DRAINS)

    def failovers(self, machine=None):
        return self._incidents(machine, FAILOVERS, CLOSED_FAILOVERS)

    def repair(self, machine):
        (only,) = self.repairs(machine)
        return only

    def drain(self, machine):
        (only,) = self.drains(machine)
        return only

    def verdict(self, machine):
        """The last scan's."""
        history = machine.world.rows(HISTORIES).get(digest(machine.name))
        return history and history.verdict

    def _incidents(self, machine, *kinds):
        site = machine.world if machine else self
        found = (incident for kind in kinds for incident in site.rows(kind).values())
        own = (incident for incident in found if machine is None or incident.machine == machine.id)
        return sorted(own, key=lambda incident: incident.opened)
