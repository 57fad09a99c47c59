"""Decides which of a policy's overrides apply to a dump, which does not name its cluster."""

from cli.unusable import Unusable
from shared.model.text import listing
from shared.policy.schema import Policy


def scope_of(policy: Policy, cluster: str | None) -> tuple[str | None, list[str]]:
    """Returns the policy's entry for the cluster, and any notes for the user.

    Both the entry and `cluster` may be a name or an ARM id.
    """
    entries = [name for name, pool in policy.scopes if name and pool is None]
    if cluster is None:
        unused = f"The overrides for {listing(entries)} are not applied without --cluster."
        return None, [unused] if entries else []
    wanted = cluster.lower().rstrip("/")
    if wanted in entries:
        return wanted, []
    same = [e for e in entries if e.endswith(f"/{wanted}") or wanted.endswith(f"/{e}")]
    if len(same) > 1:
        raise Unusable(f"The policy has several clusters named {cluster}. Give its ARM id.")
    if same and "/" in same[0]:
        return same[0], []
    found = policy.layers.applying(wanted, None)
    return (wanted, []) if found else (None, [f"The policy has no overrides for {cluster}."])
