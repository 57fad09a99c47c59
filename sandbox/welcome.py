"""What `sandbox up` says of a sandbox that is ready."""

from collections import defaultdict

import yaml

from sandbox.layout import Cluster
from sandbox.plan import Plan
from shared.model.ids import ClusterId
from shared.model.text import listing
from shared.model.times import span
from shared.policy.loader import parse_policy


def describe_policy(plan: Plan) -> str:
    """As it applies to each pool, overrides included."""
    policy, cluster = parse_policy(yaml.safe_load(plan.policy)), plan.clusters[0]
    pools: defaultdict[str, list[str]] = defaultdict(list)
    for pool in cluster.pools:
        rules = policy.rules(ClusterId.parse(cluster.id), pool.name)
        due = span(rules.health.repair_after)
        pools[f"mode is {rules.mode}; a repair is due after {due}."].append(pool.name)
    if len(pools) == 1:
        return f"Its {next(iter(pools))}"
    return "\n".join(f"In {listing(names, 10)} the {words}" for words, names in pools.items())


def node_to_try(cluster: Cluster) -> str:
    """One that nodemend would repair."""
    copied = (pool for pool in cluster.pools if pool.shapes)
    pool = max(copied, key=lambda p: (p.owner == "aks", len(p.shapes)), default=None)
    return next(iter(pool.shapes)) if pool else "aks-apps-31415926-vmss000003"
