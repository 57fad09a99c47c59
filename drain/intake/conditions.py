"""Scheduled events as the nodes' conditions announce them, by watching or by polling."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from datetime import timedelta

from drain.backstop import follow
from drain.intake.hidden import read_hidden
from drain.intake.receive import receive
from shared import telemetry
from shared.alerts.error_alerts import alert_unexpected_error, isolated
from shared.caches import HandedOn
from shared.durable.runs import Engine
from shared.model.cluster_rows import BOOKMARK, Bookmark
from shared.model.errors import Forbidden, Gone, Unavailable, Unreadable
from shared.model.ids import ClusterId
from shared.model.models import Node
from shared.model.notices import Notice, condition_notices
from shared.services import Services
from shared.table.transaction import retrying
from shared.threads import Threads

#: Nodes of one cluster whose first pass can run at once.
PARALLEL_NODES = 256
_TRIES = 3
# In seconds.
_TABLE_PATIENCE = 0.5
_AT_THE_END = 5.0
_LONGEST_PAUSE = 1.0


def read_all(
    services: Services,
    client: Engine,
    clusters: Sequence[ClusterId],
    read: Callable[["Reader"], None],
) -> Threads:
    """Starts on threads of its own: the app's pool lends only the one that the timer runs on."""

    def run(cluster: ClusterId) -> None:
        pool = Threads(PARALLEL_NODES, thread_name_prefix="notice")
        pool.submit(_follow_open_drains, services, client, cluster)
        with isolated(services, cluster, "conditions"):
            read(Reader(services, client, cluster, pool))
        pool.submit(_read_hidden, services, client, cluster)
        pool.shutdown(wait=False)  # what hangs must not keep the next tick from its watch

    readers = Threads(max(1, len(clusters)), thread_name_prefix="conditions")
    for cluster in clusters:
        readers.submit(run, cluster)
    return readers


def _follow_open_drains(services: Services, client: Engine, cluster: ClusterId) -> None:
    with isolated(services, cluster, "backstop"):
        follow.open_drains(services, client, cluster)


def _read_hidden(services: Services, client: Engine, cluster: ClusterId) -> None:
    with isolated(services, cluster, "conditions"):
        read_hidden(services, client, cluster)


class Reader:
    def __init__(
        self,
        services: Services,
        client: Engine,
        cluster: ClusterId,
        pool: Threads,
    ) -> None:
        self._services = services
        self._client = client
        self._cluster = cluster
        self._pool = pool
        self._kube = services.kube(cluster)
        self._taken: list[Future[bool]] = []

    def poll(self) -> None:
        self._hand_on(self._kube.nodes())
        self._all_stored()

    def watch(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        version, checked, pause = self._bookmark(), False, 0.25
        while (left := round(end - time.monotonic())) > 0:
            try:
                if version and not checked and _is_ahead(version, self._kube.latest_version()):
                    version = ""
                checked = True
                if not version:
                    nodes, version = self._kube.nodes_and_version()
                    self._hand_on(nodes)
                for node, version in self._kube.watch_nodes(version, left):  # noqa: B007, B020
                    self._hand_on([node] if node else [])
            except Gone:
                version = ""
            except Forbidden:
                raise
            except Unavailable as error:
                telemetry.log("conditions_failed", self._cluster, warning=True, error=error)
                time.sleep(min(left, pause := min(pause * 2, _LONGEST_PAUSE)))
        # The bookmark passes a notice only once there is a record of it.
        version = self._services.caches.bookmarks[self._cluster] = (
            version if self._all_stored() else ""
        )
        retrying(lambda: self._save(Bookmark(version)))

    def _bookmark(self) -> str:
        try:
            bookmark = self._services.hurried(_TABLE_PATIENCE).begin(self._cluster).get(BOOKMARK)
        except Unavailable:
            return self._services.caches.bookmarks.get(self._cluster, "")
        return bookmark.version if bookmark else ""

    def _save(self, bookmark: Bookmark) -> None:
        tx = self._services.hurried(_AT_THE_END).begin(self._cluster)
        tx.get(BOOKMARK)
        tx.put(BOOKMARK, "", bookmark)
        tx.commit()

    def _all_stored(self) -> bool:
        end = self._services.now() + timedelta(seconds=_AT_THE_END)
        try:
            return all(
                future.result(max(0, (end - self._services.now()).total_seconds()))
                for future in self._taken
            )
        except TimeoutError:
            return False

    def _hand_on(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            with isolated(self._services, self._cluster, "notice", node.name):
                self._hand_on_one(node)
                follow.node_changed(self._services, self._client, self._cluster, node)

    def _hand_on_one(self, node: Node) -> None:
        handed_on, key = self._services.caches.notices, (self._cluster, node.name)
        notices = condition_notices(node, self._services.now()) if node.machine else []
        if not notices:
            handed_on.pop(key, None)
            return
        # A node repeats its conditions with every status, and both watches see each one.
        last = handed_on.get(key)
        if (
            last is None
            or last.notices != notices
            or (last.stored.done() and not last.stored.result())
        ):
            last = handed_on[key] = HandedOn(notices, self._pool.submit(self._take, node, notices))
        self._taken.append(last.stored)

    def _take(self, node: Node, notices: list[Notice]) -> bool:
        """False if one of them should be taken again."""
        # A Preempt first: the pass for another event could take all of its time.
        ordered = sorted(notices, key=lambda notice: notice.type != "Preempt")
        return all([self._take_one(node, notice) for notice in ordered])  # noqa: C419

    def _take_one(self, node: Node, notice: Notice) -> bool:
        for tries in range(1, _TRIES + 1):
            try:
                receive(self._services, self._client, self._cluster, notice, node)
            except Unreadable:
                return True  # a person is told, and no second try fares better
            except Unavailable as error:
                telemetry.log("notice_failed", self._cluster, warning=True, error=error)
                time.sleep(tries / 2)
            except Exception as error:
                alert_unexpected_error(self._services, self._cluster, "notice", error, node.name)
                return False
            else:
                return True
        return False


def _is_ahead(bookmark: str, latest: str) -> bool:
    """As in a cluster that was made anew. A watch from there stays silent, and gives no error."""
    return not (bookmark.isdecimal() and latest.isdecimal()) or int(bookmark) > int(latest)
