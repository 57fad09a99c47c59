"""Lists objects with the current kubeconfig, whose login plug-ins `kubernetes` runs."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import urllib3
from kubernetes import client, config

from cli.dumps.node_list import LEASE_NAMESPACE
from cli.unusable import Unusable
from shared.model.errors import Forbidden, Gone, Unavailable

PAGE = 500
#: These are the seconds to wait for a connection, and for each page.
TIMEOUT = (5, 30)
_ROLLOUTS = ("argoproj.io", "v1alpha1", "rollouts")
_OR_A_FILE = "Or give a FILE, from `{}`."


def read() -> tuple[list[Any], list[str]]:
    """Returns the pages of the Nodes and of their Leases, and any notes for the user."""
    instead = _OR_A_FILE.format("kubectl get nodes -o json")
    api = _connect(instead)
    documents = list(_pages("nodes", api, client.CoreV1Api(api).list_node, instead))
    leases = partial(client.CoordinationV1Api(api).list_namespaced_lease, LEASE_NAMESPACE)
    try:
        return [*documents, *_pages("Leases", api, leases, instead)], []
    except Forbidden:
        note = f"You may not list the Leases in {LEASE_NAMESPACE}, so no node is judged silent."
        return documents, [note]


def read_cluster(command: str) -> Iterator[Any]:
    """Yields the pages of each kind that `risk` reads.

    Only Nodes and pods are required. Another kind that cannot be listed is left out.
    """
    instead = _OR_A_FILE.format(command)
    api = _connect(instead)
    core, apps, policy = client.CoreV1Api(api), client.AppsV1Api(api), client.PolicyV1Api(api)
    yield from _pages("nodes", api, core.list_node, instead)
    yield from _pages("pods", api, core.list_pod_for_all_namespaces, instead)
    lesser: dict[str, Callable[..., Any]] = {
        "budgets": policy.list_pod_disruption_budget_for_all_namespaces,
        "Deployments": apps.list_deployment_for_all_namespaces,
        "ReplicaSets": apps.list_replica_set_for_all_namespaces,
        "StatefulSets": apps.list_stateful_set_for_all_namespaces,
        "claims": core.list_persistent_volume_claim_for_all_namespaces,
        "volumes": core.list_persistent_volume,
        "Services": core.list_service_for_all_namespaces,
        "Jobs": client.BatchV1Api(api).list_job_for_all_namespaces,
        "Rollouts": partial(client.CustomObjectsApi(api).list_cluster_custom_object, *_ROLLOUTS),
    }
    for what, call in lesser.items():
        with suppress(Forbidden, Gone):  # most clusters do not have the kind Rollout
            yield from _pages(what, api, call, instead)


def _connect(instead: str) -> Any:
    """Returns a client for the current kubeconfig. `instead` says what to do if there is none."""
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    settings = client.Configuration()
    try:
        config.load_kube_config(client_configuration=settings, persist_config=False)  # type: ignore[no-untyped-call]
        settings.retries = False
        return client.ApiClient(settings)
    except Exception as error:  # the loader lets through whatever a malformed file causes
        # A YAML error quotes the file, which holds keys.
        cause = error if isinstance(error, config.ConfigException) else type(error).__name__
        raise Unusable(
            f"There is no usable kubeconfig ({str(cause).rstrip('.')}). "
            f"Run `az aks get-credentials`. {instead}"
        ) from None


def _pages(what: str, api: Any, call: Callable[..., Any], instead: str) -> Iterator[Any]:
    """Yields each page of one list, as plain JSON values."""
    server, token = api.configuration.host, None
    while True:
        try:
            # Raw JSON: the package's models take five times as long to build.
            answer = call(
                limit=PAGE, _continue=token, _preload_content=False, _request_timeout=TIMEOUT
            )
            if answer.status != 200:
                raise client.ApiException(answer.status, answer.reason)
            page = json.loads(answer.data)
            token = page.get("metadata", {}).get("continue")
        except client.ApiException as error:
            kind = {403: Forbidden, 404: Gone}.get(error.status, Unavailable)
            refusal = f"{error.status or ''} {error.reason}"
            raise kind(f"{server} would not list {what}: {refusal}. {instead}") from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Unavailable(f"{server} did not answer: {error}. {instead}") from None
        except (ValueError, AttributeError):
            raise Unavailable(f"{server} did not answer as an API server does.") from None
        yield page
        if not token:
            return
