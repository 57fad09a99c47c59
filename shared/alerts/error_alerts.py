"""Keeps an error in one row, Node, notice or alert from stopping the others, and alerts on it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from cachetools import cached

from shared import telemetry
from shared.model.alert_rows import DAILY_ALERTS, Alert, DailyAlert, cluster_alert
from shared.model.copying import replace
from shared.model.errors import Conflict, Unavailable
from shared.model.ids import ClusterId, digest
from shared.model.problems import Problem, ProblemKind, fire
from shared.model.reasons import Finding
from shared.model.text import plain, redact
from shared.services import Services
from shared.storage import journal
from shared.threads import within

_LASTS = timedelta(days=1)
_CACHE_LOCK = threading.Lock()


def mend_row(delete_with: str) -> str:
    """Returns the advice for an unreadable row, which its alert and `doctor` both give."""
    return (
        "If a newer nodemend wrote the row, deploy that release. If somebody edited it, undo the "
        f"edit. Delete it only as a last resort, with {delete_with}. nodemend then forgets what "
        "the row recorded: a pause or a hand-over ends, a repair may start again from its first "
        "step, and a scheduled event may go undrained."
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
    reason, title = Finding.INTERNAL_ERROR, "Unexpected error"
    alert = cluster_alert(cluster, services.now(), "warning", reason, title, text, advice)
    # The node is not in the subject, because an error that every node meets is still one error.
    alert_once_a_day(services, f"{work}/{type(error).__name__}", replace(alert, node=node))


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
        advice = mend_row("the command that `nodemend doctor` prints")
        alert = cluster_alert(cluster, services.now(), "critical", reason, title, text, advice)
        alert_once_a_day(services, f"{partition}/{row}", alert, partition=partition, row=row)


def alert_once_a_day(
    services: Services, subject: str, alert: Alert, *, partition: str = "", row: str = ""
) -> None:
    """Fires a problem that no scan looks for. Nothing sees its end, so it is stored for a day.

    `partition` and `row` name the row that cannot be read, if that is the problem.
    This never raises: a problem that lasts is met again, and is alerted on then.
    """
    problem = Problem(ProblemKind.UNREADABLE_ROW if row else ProblemKind.NEWS, subject)
    cluster, now = ClusterId.parse(alert.cluster), alert.time
    key, known = digest(f"{cluster.key}/{subject}"), services.caches.daily_alerts

    def store() -> datetime:
        """Stores the problem with its alert, if it is new. Returns when its day is over."""
        tx = services.begin(cluster)
        last = tx.get(DAILY_ALERTS, key)
        stored = {problem: last.at} if last and now - last.at < _LASTS else {}
        for fired in fire(stored, {problem: alert}):
            tx.put(
                DAILY_ALERTS, key, DailyAlert(at=now, text=fired.text, partition=partition, row=row)
            )
            journal.send(tx, fired)
        tx.commit()
        return stored.get(problem, now) + _LASTS

    @cached(known, lambda: key, _CACHE_LOCK)  # an error that every node meets costs one read
    def store_unless_known() -> datetime:
        return within(5, "Table Storage", store)

    try:
        store_unless_known()
    except Exception as error:
        telemetry.log("alert_failed", cluster, warning=True, channel="", error=repr(error))
