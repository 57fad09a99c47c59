"""Cordons a node, and uncordons it. A patch that meets a changed node is made anew.

Admission control may refuse our taint or our label, as AKS's deployment safeguards do. The cordon
matters more than either, so it is then set, or removed, without them.
"""

from collections.abc import Callable
from functools import partial

from shared.adapters.protocols import Kube
from shared.model.errors import Conflict, Denied, Gone, Refused
from shared.model.kube_objects import Extra, MarkedEvent, Node
from shared.nodes import marks
from shared.nodes.marks import Patch

_TRIES = 5


def cordon(
    kube: Kube,
    node: Node,
    incident: str,
    *,
    taint: bool,
    event: MarkedEvent | None = None,
    label: bool = False,
    for_its_health: bool = False,
) -> Node:
    """Cordons the node for the incident. Its mark then says what had to be left out, and why."""
    judged, known = _health(node), _marked(node)
    for _ in range(_TRIES):
        make = partial(marks.cordon_patch, node, incident, taint=taint, event=event, label=label)
        try:
            return _send_what_is_allowed(kube, node, make)[0]
        except Conflict:
            node = _again(kube, node)
            if event and _marked(node) - known:
                raise  # another instance may have cordoned it for the same event
            if for_its_health and _health(node) != judged:
                raise  # it may be well by now, which is for a new decision to say
    raise Conflict(f"Node {node.name} kept changing while it was being cordoned.")


def uncordon(kube: Kube, node: Node, incident: str) -> Node:
    """Removes what the incident put on the node.

    If the taint or the label may not be removed, it removes the rest and raises Denied. The mark
    stays on the node then, so that the sweep tries again.
    """

    def make(left_out: tuple[Extra, ...] = (), refusal: str = "") -> Patch | None:
        return marks.uncordon_patch(node, incident, left_out)

    for _ in range(_TRIES):
        try:
            after, kept, refusal = _send_what_is_allowed(kube, node, make)
        except Conflict:
            node = _again(kube, node)
            continue
        if kept:
            raise Denied(
                f"Uncordoned the node, but could not remove {marks.in_words(kept)}. {refusal}"
            )
        return after
    raise Conflict(f"Node {node.name} kept changing while it was being uncordoned.")


def _send_what_is_allowed(
    kube: Kube, node: Node, make: Callable[..., Patch | None]
) -> tuple[Node, tuple[Extra, ...], str]:
    """Sends the patch that `make` gives, with as little left out as the cluster allows.

    It returns the node, what was left out, and the refusal of the whole patch.
    """
    whole, refusal = make(), ""
    choices = marks.ways_to_leave_out(whole) if whole else []
    for left_out in choices:
        if not (patch := make(left_out=left_out, refusal=refusal)):
            return node, left_out, refusal
        try:
            return kube.patch_node(node, patch[0], patch[1], labels=patch[2]), left_out, refusal
        except Refused as error:
            # Its other subclasses, such as Throttled and Forbidden, would meet any patch.
            if type(error) not in (Refused, Denied) or left_out == choices[-1]:
                raise
            refusal = refusal or str(error)
    return node, (), ""


def _health(node: Node) -> object:
    """Returns what a repair judged the node by, to compare with a later read."""
    return node.boot_id, {name: each.status for name, each in node.conditions.items()}


def _marked(node: Node) -> set[MarkedEvent]:
    """Returns the scheduled events that our mark on the node names."""
    return set(node.mark.events if node.mark else ())


def _again(kube: Kube, node: Node) -> Node:
    """Reads the Node again. Raises Gone if it is no longer the same Node."""
    fresh = kube.node(node.name)
    if fresh is None or fresh.uid != node.uid:
        raise Gone(f"Node {node.name} was deleted or has registered again.")
    return fresh
