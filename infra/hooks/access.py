"""Brings what lies outside the app's resource group in line with a list of clusters.

One cluster's failure does not stop the others. Whatever could not be taken back stays in the
ledger, for the next run.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from infra.hooks import (
    arm,
    bindings,
    budgets,
    clusters,
    environment,
    events,
    gitops,
    ledger,
    powered_off,
    roles,
)
from infra.hooks.clusters import Cluster
from infra.hooks.programs import HookError
from shared.policy.optional_roles import BUDGETS, POWER_OFF


def reconcile(app_id: str, watched: Sequence[Cluster], topics: Sequence[str]) -> None:
    """Grants the app access to these clusters and topics, and takes it back from all others."""
    app = app_id.rpartition("/")[2]
    wanted = [*(cluster.id for cluster in watched), *topics]
    unwanted = [id_ for id_ in ledger.targets() if id_.lower() not in map(str.lower, wanted)]
    failures: dict[str, HookError] = {}

    for subscription in sorted(set(map(arm.subscription_of, ledger.targets()))):
        with _noting(failures, subscription):
            _set_roles(app_id, subscription, watched, topics)
    for cluster in watched:
        with _noting(failures, cluster.id):
            _bind(app, cluster)
    for cluster_id in filter(clusters.is_cluster, unwanted):
        with _noting(failures, cluster_id), budgets.advising():
            _unbind(app, cluster_id)

    left = [id_ for id_ in unwanted if id_ in failures or arm.subscription_of(id_) in failures]
    ledger.keep(wanted + left)
    if failures:
        raise HookError("\n".join(f"{where}: {error}" for where, error in failures.items()))


@contextmanager
def _noting(failures: dict[str, HookError], where: str) -> Iterator[None]:
    try:
        yield
    except HookError as error:
        failures[where] = error


def _set_roles(
    app_id: str, subscription: str, watched: Sequence[Cluster], topics: Sequence[str]
) -> None:
    app = app_id.rpartition("/")[2]
    watched = [cluster for cluster in watched if cluster.subscription == subscription]
    topics = [topic for topic in topics if arm.subscription_of(topic) == subscription]
    with _naming_vms_left_off(app, subscription, watched):
        if watched or topics:
            print(f"Granting roles in {subscription}", flush=True)
            roles.grant(app, subscription, watched, topics)
        else:
            print(f"Removing roles from {subscription}", flush=True)
            roles.revoke(app, subscription)
    if not watched:
        events.unsubscribe(app_id, subscription)


@contextmanager
def _naming_vms_left_off(app: str, subscription: str, watched: Sequence[Cluster]) -> Iterator[None]:
    """Names the VMs that are off wherever a change of roles takes the right to start them away."""
    allowed = environment.flag(POWER_OFF.parameter)
    kept = {cluster.node_group_id.lower() for cluster in watched if allowed}
    lost = [each for each in roles.may_start_vms_in(app, subscription) if each.lower() not in kept]
    try:
        yield
    finally:  # a change that fails halfway may have taken it, and the next run could not tell
        for group_id in sorted(lost):
            for line in powered_off.warnings(group_id):
                print(line, flush=True)


def _bind(app: str, cluster: Cluster) -> None:
    if not cluster.entra:
        print(f"{cluster.name}: without Entra ID, nodemend is an admin there; no role limits it.")
    elif folder := gitops.folder():
        print(f"Writing the ClusterRoles of {cluster.name} under {folder}", flush=True)
        could_make_budgets = gitops.binds(folder, app, cluster.id, BUDGETS.name)
        gitops.write(folder, app, cluster)
        if could_make_budgets and not environment.flag(BUDGETS.parameter):
            print(budgets.advice(f"in {cluster.name} once the new files are applied"))
    elif cluster.stopped:
        print(f"{cluster.name} is stopped. Once it runs, run `azd hooks run postprovision`.")
    else:
        print(f"Applying the ClusterRoles to {cluster.name}", flush=True)
        bindings.bind(app, cluster)


def _unbind(app: str, cluster_id: str) -> None:
    name = cluster_id.rpartition("/")[2]
    if folder := gitops.folder():
        print(f"Removing the files of {cluster_id} from {folder}. Commit that.", flush=True)
        gitops.remove(folder, app, cluster_id)
        print(budgets.advice(f"in {name} once its roles are pruned"))
    elif (cluster := clusters.find(cluster_id)) and cluster.entra:
        print(f"Removing the ClusterRoles from {name}", flush=True)
        bindings.unbind(app, cluster)
    elif cluster:
        # The app was an admin there, so it could make budgets whatever the parameters said.
        print(budgets.advice(f"in {name}"))
