"""Spreads periodic work over the Durable engine, one run for each cluster.

Any instance of the app may pick a run up, and a cluster that hangs holds up no other. A job's id is
always the same, so the engine itself keeps two from overlapping, whatever an instance forgets.
"""

import re
from collections.abc import Callable
from datetime import UTC, timedelta
from functools import partial

from shared.alerts.error_alerts import isolated
from shared.durable import runs
from shared.durable.messages import VERSION
from shared.durable.runs import ENDED, Engine
from shared.model.ids import ClusterId
from shared.services import Services
from shared.threads import in_parallel

#: A job that runs for longer is terminated, or its cluster would never get another.
_LONGEST = timedelta(minutes=5)


def dispatch(services: Services, client: Engine, activity: str) -> None:
    """Starts a job that runs the activity, for each cluster."""
    for_each_cluster(services, "start", partial(start, services, client, activity))


def for_each_cluster(services: Services, work: str, call: Callable[[ClusterId], None]) -> None:
    """Makes the call for all clusters at once. One that fails or hangs holds up no other."""

    def run(cluster: ClusterId) -> None:
        with isolated(services, cluster, work):
            call(cluster)

    in_parallel(run, services.settings.clusters, 16)


def start(services: Services, client: Engine, activity: str, cluster: ClusterId) -> None:
    """Starts the activity's job for one cluster, unless the last such job is still running."""
    name = re.sub(
        r"[^\w.-]", "-", f"{activity.removesuffix('_cluster')}-{cluster.key}", flags=re.ASCII
    )
    last = runs.ask(lambda: client.get_orchestration_state(name, fetch_payloads=False))
    if last and last.runtime_status not in ENDED:
        if services.now() - last.created_at.replace(tzinfo=UTC) > _LONGEST:
            runs.ask(lambda: client.terminate_orchestration(name))
        return
    if last:
        runs.ask(lambda: client.purge_orchestration(name))
    runs.ask(
        lambda: client.schedule_new_orchestration(
            "cluster_job",
            input={"activity": activity, "cluster": str(cluster)},
            instance_id=name,
            tags={"kind": "job", "cluster": cluster.name},
            version=VERSION,
        )
    )
