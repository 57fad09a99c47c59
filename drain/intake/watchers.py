"""Shares the clusters among the timers that read their nodes' conditions.

Each timer has an instance of its own, which is billed while the timer runs. So one takes all that
it can, and the others only a larger fleet.
"""

import math
import time
from collections.abc import Sequence
from datetime import timedelta

from drain.intake import conditions
from shared import telemetry
from shared.alerts.error_alerts import alert_unreadable_rows
from shared.durable.runs import Engine
from shared.model.ids import ClusterId
from shared.services import Services

#: infra/modules/app.bicep keeps those that have clusters always ready.
TIMERS = ("watch_conditions", "watch_conditions_2", "watch_conditions_3", "watch_conditions_4")
CLUSTERS_EACH = 25
#: A timer never overlaps itself. So its watches outlast its run, and overlap those of the next.
RUN_SECONDS, WATCH_SECONDS = 27, 35
#: A run starts at the first tick after the last has ended.
TICK = timedelta(seconds=5)


def needed(clusters: int) -> int:
    return min(len(TIMERS), math.ceil(clusters / CLUSTERS_EACH))


def share_of(timer: str, clusters: Sequence[ClusterId]) -> Sequence[ClusterId]:
    number, timers = TIMERS.index(timer), needed(len(clusters))
    return clusters[number::timers] if number < timers else ()


def run(services: Services, client: Engine, timer: str) -> None:
    clusters = share_of(timer, services.settings.clusters)
    if services.settings.conditions == "poll":
        conditions.read_all(services, client, clusters, conditions.Reader.poll).shutdown()
    elif clusters:
        with telemetry.outlasted():
            end = time.monotonic() + RUN_SECONDS
            watches = conditions.read_all(services, client, clusters, _watch)
            watches.shutdown(wait=False)
            while (left := end - time.monotonic()) > 0:
                telemetry.log_late_lines()
                time.sleep(min(left, 1))
    alert_unreadable_rows(services)


def _watch(reader: conditions.Reader) -> None:
    reader.watch(WATCH_SECONDS)
