"""Loads and connects what a drain needs, before a new instance gets its first notice."""

from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from shared.model.errors import Unavailable
from shared.model.ids import ClusterId
from shared.services import Services
from shared.storage.pauses import read_pauses
from shared.threads import Threads

# In seconds.
_LONGEST = 10.0
_PAUSES_EVERY = 60.0


def warm_up(services: Services) -> None:
    """Reads the pauses, and connects to each cluster.

    A failure is ignored here: the first notice meets it again, and reports it.
    """

    def connect(cluster: ClusterId) -> None:
        services.cluster(cluster, cached=True)
        services.kube(cluster).connect()

    pool = Threads(16, thread_name_prefix="warm")
    # A notice reads the pauses and its VM's row side by side, which takes two connections.
    table = [pool.submit(read_pauses, services) for _ in range(2)]
    clusters = [pool.submit(connect, cluster) for cluster in services.settings.clusters]
    wait(list[Future[Any]]([*table, *clusters]), timeout=_LONGEST)
    pool.shutdown(wait=False)


def start_warming(services: Services) -> None:
    """Warms the instance up in the background, once, and then keeps its pauses fresh."""

    def work() -> None:
        warm_up(services)
        # An instance that only takes notices has no timer, and may get none for days.
        while True:
            services.sleep(_PAUSES_EVERY)
            with suppress(Unavailable):
                read_pauses(services)

    if services.settings.clusters and not services.caches.warming:
        services.caches.warming = True
        services.background(work)
