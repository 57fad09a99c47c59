"""Stores each cluster's address, which `Services` goes by when ARM does not answer."""

from shared.model.cluster_rows import ADDRESS, Address
from shared.model.ids import ClusterId
from shared.services import Services


def remember_address(services: Services, cluster: ClusterId) -> None:
    """Stores the cluster's address if it has changed. A new instance reads the row once."""
    caches = services.caches
    if not (known := caches.clusters.get(cluster)):
        return
    server, authority = caches.servers.get(cluster, ("", ""))
    stored = caches.addresses.get(cluster)
    address = Address(node_group=known.node_group, server=server, authority=authority)
    if address == stored or (stored and known.entra and not server):
        return
    tx = services.begin(cluster)
    stored = tx.get(ADDRESS)
    # This instance may itself be going by the stored address.
    address = stored if stored and known.entra and not server else address
    tx.write(ADDRESS, "", address)
    caches.addresses[cluster] = address
