"""Shares the clusters among the timers that read their nodes' conditions.

Each timer has an instance of its own, which is billed while the timer runs. So one timer takes as
many clusters as it can, and the others are only used by a larger fleet.
"""

import math
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

from drain.controller import controller
from drain.intake.conditions import ConditionReader
from shared.alerts.error_alerts import alert_unreadable_rows, isolated
from shared.durable.runs import Engine
from shared.model.ids import ClusterId
from shared.services import Services
from shared.threads import Threads

#: infra/modules/app.bicep keeps those that have clusters always ready.
TIMERS = ("watch_conditions", "watch_conditions_2", "watch_conditions_3", "watch_conditions_4")
CLUSTERS_EACH = 25
#: A timer never overlaps itself. So its watches outlast its run, and overlap those of the next.
RUN_SECONDS, WATCH_SECONDS = 27, 35
#: A run starts at the first tick after the last has ended.
TICK = timedelta(seconds=5)


def needed(clusters: int) -> int:
    """Returns how many of the timers a fleet of this size keeps busy."""
    return min(len(TIMERS), math.ceil(clusters / CLUSTERS_EACH))


def share_of(timer: str, clusters: Sequence[ClusterId]) -> Sequence[ClusterId]:
    """Returns the clusters that this timer reads."""
    number, timers = TIMERS.index(timer), needed(len(clusters))
    return clusters[number::timers] if number < timers else ()


def run(services: Services, engine: Engine, timer: str) -> None:
    """Polls or watches each of the timer's clusters, on a thread for each."""
    clusters, polls = (
        share_of(timer, services.settings.clusters),
        services.settings.conditions == "poll",
    )
    end = time.monotonic() + RUN_SECONDS

    def isolating(cluster: ClusterId, work: str, call: Callable[[], None]) -> None:
        with isolated(services, cluster, work):
            call()

    def read(cluster: ClusterId) -> None:
        drains = controller(services, engine, cluster)
        reader = services.once((ConditionReader, cluster), lambda: ConditionReader(drains))
        # The other two calls run apart, so that one that hangs keeps no node from being watched.
        services.background(partial(isolating, cluster, "open_drains", drains.follow_open_drains))
        read_nodes = reader.poll if polls else partial(reader.watch, WATCH_SECONDS)
        isolating(cluster, "conditions", read_nodes)
        services.background(partial(isolating, cluster, "conditions", reader.read_hidden))

    readers = Threads(max(1, len(clusters)), thread_name_prefix="conditions")
    for cluster in clusters:
        readers.submit(read, cluster)
    readers.shutdown(wait=polls)
    if clusters and not polls:  # Azure may stop an instance on which no function is running
        time.sleep(max(0, end - time.monotonic()))
    alert_unreadable_rows(services)
