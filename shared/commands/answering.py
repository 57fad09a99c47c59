"""Answers what the command line has left in the table: requests, and `doctor`'s questions."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shared.alerts.error_alerts import alert_on_error
from shared.commands import self_check, take_requests
from shared.durable.runs import Engine
from shared.services import Services
from shared.threads import Threads


def answer(services: Services, client: Engine) -> None:
    """Starts the jobs for requests that are due, and answers `doctor`."""
    with alert_on_error(services, None, "request"):
        take_requests.dispatch(services, client)
    with alert_on_error(services, None, "doctor"):
        self_check.serve(services)


@contextmanager
def beside(services: Services, client: Engine) -> Iterator[None]:
    """Answers the command line on another thread while the caller delivers alerts.

    A slow answer so holds up no alert. It goes on through later ticks, which start no second one.
    """
    caches = services.caches
    if caches.answering is None or caches.answering.done():
        pool = Threads(1, thread_name_prefix="answer")
        caches.answering = pool.submit(answer, services, client)
        pool.shutdown(wait=False)
    yield
    with suppress(TimeoutError):
        caches.answering.result(services.policy.app.alerts_every.total_seconds() / 2)
