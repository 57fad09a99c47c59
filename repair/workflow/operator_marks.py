"""A reimage can register a new Node. What a person had set on the old one is put back on it."""

from repair.guards.approval import KEEP_DISK
from repair.workflow.ladder import RepairObservation
from shared.model.copying import replace
from shared.model.errors import Unavailable
from shared.model.incidents import OperatorMarks, Repair
from shared.model.models import REMEDIATOR_TAINT, Node
from shared.model.reasons import Reason
from shared.nodes import marks
from shared.policy.schema import Rules
from shared.services import Services


def set_by_hand(node: Node) -> OperatorMarks:
    ours = node.mark is not None and node.mark.cordon
    # AKS lifts its own cordon, but would not lift a copy of it.
    of_aks = node.has_taint(REMEDIATOR_TAINT) and marks.OUR_TAINT not in node.taints
    theirs = node.unschedulable and not (ours or of_aks)
    return OperatorMarks(uid=node.uid, cordon=theirs, keep_disk=node.is_flagged(KEEP_DISK))


def cordon_advice(repair: Repair, node: Node) -> str | None:
    if not (repair.operator_marks and repair.operator_marks.cordon):
        return None
    if repair.operator_marks.uid != node.uid:
        return f"Somebody's cordon went with the old Node: `kubectl cordon {node.name}`."
    return "Somebody had cordoned the node, and it stays so until they lift that."


def carry_over(
    services: Services, repair: Repair, seen: RepairObservation, rules: Rules
) -> tuple[Repair, RepairObservation]:
    node, kept, vm = seen.node, repair.operator_marks, seen.vm_status.vm
    # A successor VM may have the same name.
    same_vm = vm is not None and vm.vm_id == repair.vm_id and seen.is_fresh(seen.now)
    if not (node and node.registered and same_vm) or rules.mode == "observe":
        return repair, seen
    if kept and kept.uid != node.uid and (kept.cordon or kept.keep_disk):
        annotations = {KEEP_DISK: "true"} if kept.keep_disk else {}
        mark, spec, _ = marks.their_cordon_patch(node) if kept.cordon else ({}, {}, {})
        try:
            node = services.kube(repair.cluster_id).patch_node(node, mark | annotations, spec)
        except Unavailable:  # the next check tries again, and until then the mark still counts
            marked = replace(node, annotations={**node.annotations, **annotations})
            return repair, replace(seen, node=marked)
        what = " and ".join(["cordon"] * kept.cordon + list(annotations))
        message = f"The Node is a new one. Gave it the {what} that somebody had set on the old one."
        repair = repair.noted(seen.now, Reason.MARKS_RESTORED, message)
    return replace(repair, operator_marks=set_by_hand(node)), replace(seen, node=node)
