"""The app's settings, policy, clock and adapters.

Each adapter is imported when it is first used, so that a cold drain does not wait for the
Compute SDK to load.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from shared.adapters import protocols
from shared.caches import Caches
from shared.model.cluster_rows import ADDRESS, Address
from shared.model.errors import Forbidden, Gone, TimedOut, Unavailable, Unreadable
from shared.model.ids import ClusterId
from shared.model.models import Cluster
from shared.policy.loader import load_policy
from shared.policy.schema import Policy
from shared.settings import Settings
from shared.table.transaction import Table, Transaction
from shared.threads import within

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential

    from shared.adapters.aks import AksAdapter
    from shared.adapters.kube.access import Access

#: In seconds: how long work that has another way waits for ARM.
ARM_PATIENCE = 0.5


class Services:
    def __init__(
        self, settings: Settings, policy: Policy, credential: "TokenCredential | None" = None
    ) -> None:
        self.settings = settings
        self.policy = policy
        self._made: dict[object, Any] = {"credential": credential} if credential else {}
        self._making = threading.RLock()
        self.caches = Caches()

    def now(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0, seconds))

    def background(self, work: Callable[[], None]) -> None:
        """Work that outlasts its invocation. It dies with the instance, so it must not be alone."""
        threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()

    def call_later(self, seconds: float, work: Callable[[], None]) -> Callable[[], None]:
        """Runs `work` on a thread after that long. Returns the call that cancels it."""
        timer = threading.Timer(seconds, work)
        timer.daemon = True
        timer.start()
        return timer.cancel

    def begin(self, partition: ClusterId | str) -> Transaction:
        key = partition.key if isinstance(partition, ClusterId) else partition
        return Transaction(self.table, key, self._met_unreadable)

    def _met_unreadable(self, partition: str, key: str, error: Unreadable) -> None:
        self.caches.unreadable[partition, key] = str(error)

    def cluster(self, cluster: ClusterId, *, cached: bool = False) -> Cluster:
        """`cached` is for what never changes, such as the node resource group."""
        if not cached or cluster not in self.caches.clusters:
            self.caches.clusters[cluster] = self.aks.cluster(cluster)
        return self.caches.clusters[cluster]

    def kube(self, cluster: ClusterId) -> protocols.Kube:
        def make() -> protocols.Kube:
            from shared.adapters.kube.client import KubeAdapter

            return KubeAdapter(lambda: self._access(cluster), self.policy.app.parallel_evictions)

        return self.once(cluster, make)

    def stored_address(self, cluster: ClusterId) -> Address | None:
        if cluster not in self.caches.addresses:
            with suppress(Unavailable):
                if address := within(5, "Table Storage", lambda: self.begin(cluster).get(ADDRESS)):
                    self.caches.addresses[cluster] = address
        return self.caches.addresses.get(cluster)

    def _access(self, cluster: ClusterId) -> "Access":
        """From ARM, or as last known if ARM fails or is slow."""
        from shared.adapters.kube.access import last_known

        def from_arm() -> "Access":
            access = self._aks().access(cluster)
            if access.entra:
                self.caches.servers[cluster] = access.server, access.authority
            return access

        try:
            return within(ARM_PATIENCE, "ARM", from_arm)
        except (Forbidden, Gone):
            raise
        except Unavailable as error:
            known = self.caches.servers.get(cluster)
            if not known and (stored := self.stored_address(cluster)):
                known = stored.server, stored.authority
            if known and (access := last_known(*known, self.settings, self.credential)):
                return access
            if isinstance(error, TimedOut):
                return from_arm()
            raise

    @property
    def credential(self) -> "TokenCredential":
        def make() -> "TokenCredential":
            from shared.adapters.azure_common import managed_identity

            return managed_identity(self.settings)

        return self.once("credential", make)

    @property
    def table(self) -> Table:
        def make() -> Table:
            from shared.adapters.tables import AzureTable

            return AzureTable(self.settings, self.credential)

        return self.once("table", make)

    @property
    def aks(self) -> protocols.Aks:
        return self._aks()

    def _aks(self) -> "AksAdapter":
        def make() -> "AksAdapter":
            from shared.adapters.aks import AksAdapter

            return AksAdapter(self.settings, self.credential)

        return self.once("aks", make)

    @property
    def compute(self) -> protocols.Compute:
        def make() -> protocols.Compute:
            from shared.adapters.compute import ComputeAdapter

            return ComputeAdapter(self.settings, self.credential)

        return self.once("compute", make)

    @property
    def teams(self) -> protocols.Channels:
        def make() -> protocols.Channels:
            from shared.adapters.teams import Teams

            return Teams(self.settings)

        return self.once("teams", make)

    @property
    def pagerduty(self) -> protocols.Channels:
        def make() -> protocols.Channels:
            from shared.adapters.pagerduty import PagerDuty

            return PagerDuty(self.settings)

        return self.once("pagerduty", make)

    @property
    def webhook(self) -> protocols.Channels:
        def make() -> protocols.Channels:
            from shared.adapters.webhook import Webhook

            return Webhook(self.settings)

        return self.once("webhook", make)

    @property
    def topic(self) -> protocols.Topic:
        def make() -> protocols.Topic:
            from shared.adapters.topic import TopicAdapter

            return TopicAdapter(self.settings, self.credential)

        return self.once("topic", make)

    def once[T](self, key: object, make: Callable[[], T]) -> T:
        if key not in self._made:
            with self._making:  # two threads that import one SDK at once can deadlock
                if key not in self._made:
                    self._made[key] = make()
        made: T = self._made[key]
        return made


@cache
def app_services() -> Services:
    """Built when the app is indexed, so that a bad setting or policy stops it with the cause."""
    settings = Settings()
    services = Services(settings, load_policy(settings.policy_file, mode=settings.mode))
    if settings.app_insights:
        from shared.adapters.monitor import export

        threading.Thread(target=lambda: export(settings, services.credential), daemon=True).start()
    return services
