"""One bad row, Node, notice or alert holds back only itself, and somebody is told."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from shared import telemetry
from shared.model.alert_rows import TOLD, Alert, Told, cluster_alert
from shared.model.copying import replace
from shared.model.errors import Conflict, Unavailable
from shared.model.ids import ClusterId, digest
from shared.model.reasons import Finding
from shared.model.text import plain, redact
from shared.services import Services
from shared.storage import journal

REPEAT_AFTER = timedelta(days=1)


@contextmanager
def isolated(services: Services, cluster: ClusterId, work: str, node: str = "") -> Iterator[None]:
    """Around one item of a loop. `work` names the job in logs, as in `sweep_failed`."""
    try:
        yield
    except Conflict:
        pass  # somebody else got there first
    except Unavailable as error:
        telemetry.log(f"{work}_failed", cluster, warning=True, node=node, error=error)
    except Exception as error:
        alert_unexpected_error(services, cluster, work, error, node)


@contextmanager
def alert_on_error(services: Services, cluster: ClusterId | None, work: str) -> Iterator[Services]:
    """Around a whole function, which still fails. Without a cluster, the first one is told."""
    try:
        yield services
    except Unavailable:
        raise
    except Exception as error:
        if about := cluster or next(iter(services.settings.clusters), None):
            alert_unexpected_error(services, about, work, error)
        raise
    finally:
        alert_unreadable_rows(services)


def alert_unexpected_error(
    services: Services, cluster: ClusterId, work: str, error: Exception, node: str = ""
) -> None:
    """For an exception that the app was not written to expect."""
    logging.getLogger("nodemend").error("%s failed", work, exc_info=error)
    what = plain(redact(f"{type(error).__name__}: {error}"))
    text = f"The {work.replace('_', ' ')} failed, and what it was about is passed over. {what}"
    advice = "The app's log has the traceback. Please report it."
    alert = cluster_alert(
        cluster, services.now(), "warning", Finding.INTERNAL_ERROR, "Unexpected error", text
    )
    # Not by node: an error that every node meets is still one error.
    alert_once_a_day(
        services, f"{work}/{type(error).__name__}", replace(alert, advice=advice, node=node)
    )


def alert_unreadable_rows(services: Services) -> None:
    """Alerts on the unreadable rows that this instance has met since the last call."""
    clusters = services.settings.clusters
    for partition, row in list(services.caches.unreadable) if clusters else ():
        if not (error := services.caches.unreadable.pop((partition, row), None)):
            continue
        cluster = next((each for each in clusters if each.key == partition), clusters[0])
        text = (
            f"{error} It is in partition {partition}, and is kept. Only what it is about is held."
        )
        alert = cluster_alert(
            cluster,
            services.now(),
            "critical",
            Finding.UNREADABLE_ROW,
            "A stored row cannot be read",
            text,
        )
        alert = replace(
            alert,
            advice="Deploy the newest nodemend, or delete the row. `nodemend doctor` names it.",
        )
        alert_once_a_day(services, f"{partition}/{row}", alert, partition=partition, row=row)


def alert_once_a_day(
    services: Services, about: str, alert: Alert, *, partition: str = "", row: str = ""
) -> None:
    """Best effort: a trouble that lasts is met again, and told then."""
    cluster, now = ClusterId.parse(alert.cluster), alert.time
    key = digest(f"{cluster.key}/{about}")
    if (last := services.caches.told.get(key)) and now - last < REPEAT_AFTER:
        return
    try:
        tx = services.hurried(5).begin(cluster)
        told = tx.get(TOLD, key)
        if told is None or now - told.at >= REPEAT_AFTER:
            told = Told(at=now, text=alert.text, partition=partition, row=row)
            tx.put(TOLD, key, told)
            journal.send(tx, alert)
            tx.commit()
        services.caches.told[key] = told.at
    except Exception as error:
        telemetry.log("alert_failed", cluster, warning=True, channel="", error=repr(error))
