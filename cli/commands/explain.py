"""Implements `nodemend explain` on a file or the current kubeconfig, with no stored history."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cli import node_verdicts
from cli.arguments import policy_of, time_of
from cli.dumps import documents
from cli.dumps.node_list import newest_heartbeat, nodes_in
from cli.dumps.scope import scope_of
from cli.output import CommandResult, Line
from cli.unusable import Unusable
from cli.without_history import assess_file, judge_conditions
from shared.model.kube_objects import Node
from shared.model.pools import steps_by_pool
from shared.model.text import listing
from shared.model.times import moment
from shared.model.verdicts import Verdict
from shared.policy.schema import Policy

#: A kubelet posts an unchanged status every five minutes.
_STALE = timedelta(minutes=10)


def explain(
    file: str | None, at: str | None, policy_file: Path | None, cluster: str | None
) -> CommandResult:
    """Judges each node by the app's own rules."""
    given, policy = time_of("--at", at) if at is not None else None, policy_of(policy_file)
    scope, notes = scope_of(policy, cluster)
    if file is None:
        from cli.dumps import kubeconfig

        pages, about = kubeconfig.read()
        nodes, notes = nodes_in(pages), notes + about
    else:
        with documents.naming(file):
            nodes = nodes_in(documents.read(file))
    if unreported := [node.name for node in nodes if "Ready" not in node.conditions]:
        notes.append(f"Without a Ready condition, these count as not Ready: {listing(unreported)}.")
    now = given or datetime.now(UTC)
    try:
        found = _judge(nodes, policy, now, scope)
        if file and not given and (newest := newest_heartbeat(nodes)) and now - newest > _STALE:
            notes.append(
                f"The newest heartbeat in the file is from {moment(newest)}. To judge it as it "
                f"was then, add --at {newest.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
            )
    except OverflowError:
        raise Unusable("A time in the input is too near the year 1 or 9999.") from None
    heading = f"{node_verdicts.summary(found, len(found))} Judged at {moment(now)}."
    pools = steps_by_pool(nodes, None, lambda pool: policy.rules(scope, pool).repair.ladder)
    return CommandResult(
        {
            "nodes": [node_verdicts.as_json(name, verdict) for name, verdict in found.items()],
            "pools": [node_verdicts.pool_as_json(pool) for pool in pools],
        },
        [
            Line(heading, bold=True),
            *node_verdicts.as_lines(found),
            *node_verdicts.pools_as_lines(pools),
        ],
        notes,
    )


def _judge(
    nodes: Sequence[Node], policy: Policy, now: datetime, cluster: str | None
) -> dict[str, Verdict]:
    assessment = assess_file(nodes, policy, now, cluster)
    return {
        node.name: node_verdicts.combined(
            assessment.verdict(node.name),
            None
            if node.vm_kind.left_alone
            else judge_conditions(node, policy.rules(cluster, node.pool), now),
        )
        for node in nodes
    }
