"""Adds the cluster to each `command` in an alert, so that it can be pasted as it is. It is pure.

Two clusters can each have a node of one name, and a shell can point at any of them.
"""

import re
import shlex
from collections.abc import Sequence

from shared.model.alert_rows import Alert
from shared.model.copying import replace
from shared.model.ids import ClusterId

_COMMAND = re.compile(r"`((nodemend|kubectl) ([^`]+))`")
#: These commands work on files alone, and take no cluster.
_OF_NO_CLUSTER = ("policy", "sandbox", "demo", "risk")
_NEED_A_NODE = ("approve", "deny", "cancel", "evidence")


def cluster_name(cluster: ClusterId, watched: Sequence[ClusterId]) -> str:
    """Returns the value of `--cluster` that picks this cluster and no other."""
    shared = any(each != cluster and each.name.lower() == cluster.name.lower() for each in watched)
    return str(cluster) if shared else cluster.name


def with_cluster(alert: Alert, watched: Sequence[ClusterId]) -> Alert:
    """Returns the alert with its cluster named in the commands of its text and its advice."""
    cluster = ClusterId.parse(alert.cluster)
    text, advice = (
        aimed(each, cluster, watched, alert.node) for each in (alert.text, alert.advice)
    )
    return replace(alert, text=text, advice=advice)


def aimed(text: str, cluster: ClusterId, watched: Sequence[ClusterId], node: str = "") -> str:
    """Returns the text with the cluster added to each command, and the node where one is needed."""

    def aim(match: re.Match[str]) -> str:
        command, program, arguments = match.groups()
        if program == "kubectl":
            # `az aks get-credentials` names the context after the cluster.
            option, name = "--context", cluster.name
        else:
            option, name = "--cluster", cluster_name(cluster, watched)
        if option in arguments or arguments.partition(" ")[0] in _OF_NO_CLUSTER:
            return match[0]
        target = (node,) if node and arguments in _NEED_A_NODE else ()
        return f"`{command} {shlex.join((*target, option, name))}`"

    return _COMMAND.sub(aim, text)
