"""Follows the node conditions whose rule cordons or drains, until they have cleared. It is pure.

A scan and a drain each keep their own record with `follow`, so both end a fault by the same rule.
"""

from datetime import datetime

from shared.model.copying import replace
from shared.model.kube_objects import Node
from shared.model.node_history import BadConditions, CordonAction
from shared.policy.schema import Health


def action_for(name: str, rules: Health) -> CordonAction | None:
    """Returns the action of the condition's rule, if that is to cordon or to drain."""
    rule = rules.conditions.get(name)
    return rule.action if rule and (rule.action == "cordon" or rule.action == "drain") else None


def shown(node: Node, rules: Health) -> dict[str, CordonAction]:
    """Returns the action for each such condition that is bad now. A dead node's are stale."""
    return {
        name: action
        for name, condition in (node.conditions.items() if node.ready else ())
        if (action := action_for(name, rules)) and condition.status == rules.conditions[name].status
    }


def follow(
    before: BadConditions | None, node: Node, rules: Health, now: datetime
) -> BadConditions | None:
    """Returns the record after one more look at the node, or None if there is no fault any more.

    The fault ends when its conditions have been clear for health.cordon.lift_after, when the policy
    has no such rule for them, or with its Node. A condition that is Unknown has not cleared, and
    neither has one on a node that is not Ready.
    """
    bad = shown(node, rules)
    if not (before and before.node_uid == node.uid):
        return BadConditions(node_uid=node.uid, names=tuple(sorted(bad))) if bad else None
    names = tuple(sorted({*bad, *(name for name in before.names if action_for(name, rules))}))
    if not names:
        return None
    if bad or not node.ready or "Unknown" in map(node.status, names):
        return replace(before, names=names, clear_since=None)
    # A change between two looks, as in a monitoring gap, starts the time again.
    conditions = filter(None, map(node.conditions.get, ("Ready", *names)))
    changes = (each.last_transition_time for each in conditions)
    since = max([before.clear_since or now, *(at for at in changes if at and at <= now)])
    is_over = now - since >= rules.cordon.lift_after
    return None if is_over else replace(before, names=names, clear_since=since)
