"""Writes structured logs and metrics. The workbook and the alert in infra/ query these names."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

from opentelemetry import metrics
from opentelemetry._logs import SeverityNumber, get_logger

from shared.model.ids import ClusterId

_log = logging.getLogger("nodemend")
_meter = metrics.get_meter("nodemend")

# At INFO the SDK logs every request.
for _noisy in ("azure.core", "azure.identity", "azure.data", "azure.mgmt", "azure.monitor"):
    logging.getLogger(_noisy).setLevel(logging.WARNING)
# A drain that is woken leaves its timer behind, which the worker then warns of.
logging.getLogger("azure.durable_functions.worker").addFilter(
    lambda record: "Ignoring unexpected timerFired" not in str(record.msg)
)
# azure-functions says this of every app that has no HTTP function, whatever level it was given.
logging.getLogger().addFilter(lambda record: "Auth level is not applied" not in str(record.msg))

UNHEALTHY_NODES = _meter.create_gauge("nodemend.nodes.unhealthy")
BREAKER_OPEN = _meter.create_gauge("nodemend.breaker.open")
INCIDENTS = _meter.create_counter("nodemend.incidents")
REPAIR_DURATION = _meter.create_histogram("nodemend.repair.duration", unit="s")
NOTICE_TO_CORDON = _meter.create_histogram("nodemend.drain.notice_to_cordon", unit="s")


def log(event: str, cluster: ClusterId | None, *, warning: bool = False, **fields: object) -> None:
    """Logs one JSON object on one line. That also keeps a cluster's text from forging a line."""
    level = logging.WARNING if warning else logging.INFO
    if _log.isEnabledFor(level):
        record = {"event": event, "cluster": cluster and cluster.name, **fields}
        _log.log(level, "%s", json.dumps(record, default=str))


_invocation_over = ContextVar[Event | None]("invocation_over", default=None)
_late_lines = get_logger("nodemend")


@contextmanager
def invocation() -> Iterator[None]:
    """Wraps a function whose work may go on, on other threads, after it has returned.

    The Functions host drops what is logged for an invocation that has ended. Such lines go
    straight to Application Insights instead, into the same table.
    """
    token = _invocation_over.set(over := Event())
    try:
        yield
    finally:
        over.set()
        _invocation_over.reset(token)


class _LateLines(logging.Handler):
    """Exports each line that the host will drop. It does nothing without Application Insights."""

    def emit(self, record: logging.LogRecord) -> None:
        """Exports the record if its invocation has ended."""
        if (over := _invocation_over.get()) and over.is_set():
            name = "WARN" if record.levelno == logging.WARNING else record.levelname
            _late_lines.emit(body=self.format(record), severity_number=SeverityNumber[name])


_log.addHandler(_LateLines())
