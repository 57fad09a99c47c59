"""Shares the clusters among the timers that read their nodes' conditions.

Each timer has an instance of its own, which is billed while the timer runs. So one timer takes as
many clusters as it can, and the others are only used by a larger fleet. It also does their chores.
"""

import math
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial

from drain.controller import controller
from drain.intake import external_drains
from drain.intake.conditions import ConditionReader
from shared.alerts.error_alerts import alert_unreadable_rows, isolated
from shared.durable.runs import Engine
from shared.model.ids import ClusterId
from shared.model.times import last_tick
from shared.periodic import chores
from shared.services import Services
from shared.threads import Threads

#: infra/modules/app.bicep keeps those that have clusters always ready.
TIMERS = ("watch_conditions", "watch_conditions_2", "watch_conditions_3", "watch_conditions_4")
CLUSTERS_EACH = 25
#: A timer never overlaps itself. So its watches outlast its run, and overlap those of the next.
RUN_SECONDS, WATCH_SECONDS = 27, 35
TICK = timedelta(seconds=30)
#: In seconds, how long the end of a run waits for a chore that is under way.
_FOR_CHORES = 2


def needed(clusters: int) -> int:
    """Returns how many of the timers a fleet of this size keeps busy."""
    return min(len(TIMERS), max(1, math.ceil(clusters / CLUSTERS_EACH)))


def share_of(timer: str, clusters: Sequence[ClusterId]) -> Sequence[ClusterId]:
    """Returns the clusters that this timer reads."""
    number, timers = TIMERS.index(timer), needed(len(clusters))
    return clusters[number::timers] if number < timers else ()


def run_length(now: datetime) -> float:
    """Returns the seconds for which a run that starts now goes on.

    It ends just before the next tick, even if it began between two as the first one does. A run
    that outlasted a tick would leave either a gap in the watches or no unbilled pause.
    """
    return max(0, (last_tick(now, TICK) - now).total_seconds() + RUN_SECONDS)


def follow_open_drains(services: Services, engine: Engine, cluster: ClusterId) -> None:
    """Takes up the cluster's stored drains, whichever instance has opened them."""
    controller(services, engine, cluster).follow_open_drains()


def follow_external_drains(services: Services, engine: Engine, cluster: ClusterId) -> None:
    """Keeps the cluster's upgrades, and the drains that others have begun, followed."""
    external_drains.of(controller(services, engine, cluster)).keep_going()


def run(services: Services, engine: Engine, timer: str) -> None:
    """Polls or watches each of the timer's clusters on a thread, and keeps their chores going."""
    clusters, polls = (
        share_of(timer, services.settings.clusters),
        services.settings.conditions == "poll",
    )
    is_first, end = timer == TIMERS[0], time.monotonic() + run_length(services.now())
    if not (clusters or is_first):
        return

    def isolating(cluster: ClusterId, call: Callable[[], None]) -> None:
        with isolated(services, cluster, "conditions"):
            call()

    def read(cluster: ClusterId) -> None:
        drains = controller(services, engine, cluster)
        reader = services.once((ConditionReader, cluster), lambda: ConditionReader(drains))
        isolating(cluster, reader.poll if polls else partial(reader.watch, WATCH_SECONDS))
        # This call runs apart, so that it keeps no node from being watched if it hangs.
        services.background(partial(isolating, cluster, reader.read_hidden))

    until_next_run = services.policy.app.poll_every if polls else timedelta()
    lasts = until_next_run + timedelta(seconds=WATCH_SECONDS)
    chores.of(services).keep_going(engine, clusters, lasts, for_app=is_first)
    readers = Threads(max(1, len(clusters)), thread_name_prefix="conditions")
    for cluster in clusters:
        readers.submit(read, cluster)
    readers.shutdown(wait=polls)
    if not polls:  # Azure may stop an instance on which no function is running
        time.sleep(max(0, end - time.monotonic()))
    chores.of(services).wait(_FOR_CHORES)
    alert_unreadable_rows(services)
