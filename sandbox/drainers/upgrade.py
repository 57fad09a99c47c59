"""Upgrades a pool's node image as AKS does: a check, surge nodes, then the old nodes in batches."""

from collections.abc import Iterable

from sandbox.cloud.fleet import Fleet
from sandbox.cloud.model import UPGRADE_FAILED, AgentPool, Machine, Upgrade, new_id
from sandbox.drainers.upgrade_steps import UpgradeSteps
from sandbox.errors import SandboxError
from sandbox.folder import Journal, Json
from sandbox.kube.informer import key_of
from sandbox.kube.paths import BUDGETS
from sandbox.layout import UpgradeSettings
from sandbox.tasks import spawn, together


class Upgrader:
    """The Upgrader runs the upgrades of every pool, one at a time in each."""

    def __init__(self, fleet: Fleet, steps: UpgradeSteps, journal: Journal) -> None:
        self._fleet = fleet
        self._steps = steps
        self._journal = journal

    async def begin(self, pool: AgentPool, settings: UpgradeSettings) -> str | None:
        """Starts or resumes an upgrade in the background, or returns why the check refuses it."""
        if pool.layout.owner != "aks":
            raise SandboxError(
                f"{pool.layout.name} is not an agent pool, so AKS cannot upgrade it."
            )
        refusal = await _check(pool)
        if why_busy := pool.why_busy:
            raise SandboxError(f"{pool.layout.name} cannot be upgraded now. {why_busy}")
        self._log(pool, "started")
        if refusal:
            self._log(pool, "failed", reason=refusal)
            return refusal
        pool.upgrade_settings = settings
        _show_upgrading(pool)
        spawn(self._run(pool))
        return None

    async def resume(self, pool: AgentPool) -> None:
        """Finishes a stopped upgrade, as any write to its pool does."""
        self._log(pool, "started")
        if refusal := await _check(pool):
            self._end(pool, refusal)
        else:
            _show_upgrading(pool)
            await self._run(pool)

    async def _run(self, pool: AgentPool) -> None:
        if not pool.upgrade:
            pool.image_upgrades += 1
        upgrade = pool.upgrade = pool.upgrade or Upgrade(old=list(pool.machines.values()))
        try:
            await self._roll(pool, upgrade)
        except SandboxError as error:
            self._end(pool, str(error))
        else:
            pool.upgrade = None
            self._end(pool, None)

    async def _roll(self, pool: AgentPool, upgrade: Upgrade) -> None:
        size = pool.upgrade_settings.surge_nodes(len(pool.machines) - len(_present(upgrade.surge)))
        if not pool.layout.spot:
            missing = min(size, len(_present(upgrade.old))) - len(_present(upgrade.surge))
            ordered = self._fleet.order(pool, max(missing, 0))
            upgrade.surge += ordered
            await together(map(self._steps.surge, ordered))
        while batch := _present(upgrade.old)[:size]:
            await self._empty(pool, batch)
            await together(map(self._steps.reimage, _present(batch)))
            upgrade.old = [vm for vm in upgrade.old if vm not in batch]
        await self._empty(pool, _present(upgrade.surge))
        await together(map(self._steps.delete, _present(upgrade.surge)))

    async def _empty(self, pool: AgentPool, batch: list[Machine]) -> None:
        """Cordons and drains the nodes. If one cannot be drained, all are schedulable again."""
        await together(map(self._steps.cordon, batch))
        if pool.layout.spot:
            return
        try:
            await together(map(self._steps.drain, batch))
        except SandboxError:
            await together(map(self._steps.uncordon, batch))
            raise

    def _end(self, pool: AgentPool, failure: str | None) -> None:
        pool.end_operation(UPGRADE_FAILED if failure else None, failure)
        if failure:
            self._log(pool, "failed", reason=failure)
        else:
            self._log(pool, "succeeded")

    def _log(self, pool: AgentPool, state: str, **details: str) -> None:
        self._journal.add(kind="upgrade", pool=pool.layout.name, state=state, **details)


def is_unsatisfiable(budget: Json) -> bool:
    """Says whether AKS refuses to start an upgrade, of any pool, while this budget exists."""
    return budget["spec"].get("maxUnavailable") in (0, "0%")


async def _check(pool: AgentPool) -> str | None:
    if not pool.cluster.plane.serving.is_set():
        return "The API server is away, so its budgets cannot be checked."
    budgets = filter(is_unsatisfiable, await pool.cluster.plane.items(BUDGETS))
    problems = [f"PDB {key_of(budget)} has maxUnavailable == 0" for budget in budgets]
    return f"UnsatisfiablePDB: {'; '.join(problems)}." if problems else None


def _show_upgrading(pool: AgentPool) -> None:
    pool.provisioning, pool.etag = "UpgradingNodeImageVersion", new_id()


def _present(machines: Iterable[Machine]) -> list[Machine]:
    return [vm for vm in machines if not vm.removed.is_set()]
