"""Keeps an error in one row, Node, notice or alert from stopping the others, and alerts on it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from shared import telemetry
from shared.model.alert_rows import DAILY_ALERTS, Alert, DailyAlert, cluster_alert
from shared.model.copying import replace
from shared.model.errors import Conflict, Unavailable
from shared.model.ids import ClusterId, digest
from shared.model.problems import Problem, ProblemKind
from shared.model.reasons import Finding
from shared.model.text import plain, redact
from shared.services import Services
from shared.storage import journal
from shared.threads import within

REPEAT_AFTER = timedelta(days=1)
_MEND_ROW = (
    "If a newer nodemend wrote the row, deploy that release. If somebody edited it, undo the edit. "
    "Delete it only as a last resort, with the command that `nodemend doctor` prints. "
    "nodemend then forgets what the row recorded: a pause or a hand-over ends, a repair may start "
    "again from its first step, and a scheduled event may go undrained."
)


@contextmanager
def isolated(services: Services, cluster: ClusterId, work: str, node: str = "") -> Iterator[None]:
    """Catches any error in one item of a loop, so that the loop goes on to the next.

    An unexpected error is alerted on. `work` names the job in logs, as in `sweep_failed`.
    """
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
    """Alerts on an unexpected error in a whole function, and raises it again.

    It also alerts on the unreadable rows that the function met. If there is no cluster, the alert
    goes to the routes of the first one.
    """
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
    """Logs an exception that the app was not written to expect, and alerts on it once a day."""
    logging.getLogger("nodemend").error("%s failed", work, exc_info=error)
    what = plain(redact(f"{type(error).__name__}: {error}"))
    text = (
        f"nodemend hit a bug in its {work.replace('_', ' ')} code, and skipped that piece of work. "
        f"Its other work goes on. The error was {what}"
    )
    advice = "Report it, with the traceback from the app's log."
    # The node is not in the subject, because an error that every node meets is still one error.
    problem = Problem(ProblemKind.NEWS, f"{work}/{type(error).__name__}")
    reason, title = Finding.INTERNAL_ERROR, "Unexpected error"
    alert = cluster_alert(cluster, services.now(), "warning", reason, title, text, advice)
    alert_once_a_day(services, problem, replace(alert, node=node))


def alert_unreadable_rows(services: Services) -> None:
    """Alerts on the unreadable rows that this instance has met since the last call."""
    clusters = services.settings.clusters
    for partition, row in list(services.caches.unreadable) if clusters else ():
        if not (error := services.caches.unreadable.pop((partition, row), None)):
            continue
        cluster = next((each for each in clusters if each.key == partition), clusters[0])
        text = (
            f"{error} The row is in partition {partition}. nodemend leaves it as it is, and holds "
            "only the work that depends on it."
        )
        reason, title = Finding.UNREADABLE_ROW, "A stored row cannot be read"
        alert = cluster_alert(cluster, services.now(), "critical", reason, title, text, _MEND_ROW)
        problem = Problem(ProblemKind.UNREADABLE_ROW, f"{partition}/{row}")
        alert_once_a_day(services, problem, alert, partition=partition, row=row)


def alert_once_a_day(
    services: Services, problem: Problem, alert: Alert, *, partition: str = "", row: str = ""
) -> None:
    """Sends the alert, unless any instance has sent one for this problem within a day.

    This is for problems that no scan looks for, so that no stored set shows their end. It never
    raises: a problem that lasts is met again, and is alerted on then.
    """
    cluster, now = ClusterId.parse(alert.cluster), alert.time
    key = digest(f"{cluster.key}/{problem.subject}")
    if (last := services.caches.told.get(key)) and now - last < REPEAT_AFTER:
        return

    def store() -> None:
        tx = services.begin(cluster)
        sent = tx.get(DAILY_ALERTS, key)
        if sent is None or now - sent.at >= REPEAT_AFTER:
            sent = DailyAlert(at=now, text=alert.text, partition=partition, row=row)
            tx.put(DAILY_ALERTS, key, sent)
            journal.send(tx, replace(alert, problem=problem))
            tx.commit()
        services.caches.told[key] = sent.at

    try:
        within(5, "Table Storage", store)
    except Exception as error:
        telemetry.log("alert_failed", cluster, warning=True, channel="", error=repr(error))
