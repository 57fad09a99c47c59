"""Lists what is known of particular operators. To teach nodemend another, add a row.

An operator with no row is treated safely: its pods never get a second copy, its budgets are final,
and a denial by its webhook means "not yet".
"""

from dataclasses import dataclass
from enum import Enum, auto

from shared.model.kube_objects import Pod


class Moves(Enum):
    """Moves lists the ways in which an operator's pod comes to leave a node."""

    #: On a cordon the operator makes another pod the primary. Until then this one must stay.
    AFTER_SWITCHOVER = auto()
    #: A real eviction is refused, and is what makes the operator move the pod.
    ON_EVICTION = auto()
    #: The operator removes the pod's budget when the other pods have left the node.
    AFTER_THE_OTHERS = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class KnownOperator:
    """A KnownOperator says how to recognise an operator's pods, and how it moves them."""

    name: str
    #: Its pods are those of this kind of controller, or those with this label at these values.
    kind: str = ""
    label: str = ""
    values: tuple[str, ...] = ()
    moves: Moves
    source: str


OPERATORS = (
    KnownOperator(
        name="CloudNativePG",
        label="cnpg.io/instanceRole",
        values=("primary",),
        moves=Moves.AFTER_SWITCHOVER,
        source="cloudnative-pg/cloudnative-pg: docs/src/kubernetes_upgrade.md",
    ),
    KnownOperator(
        name="Zalando's Postgres operator",
        label="spilo-role",
        values=("master", "primary"),
        moves=Moves.AFTER_SWITCHOVER,
        source="zalando/postgres-operator: pkg/controller/node.go",
    ),
    KnownOperator(
        name="Strimzi",
        kind="StrimziPodSet",
        moves=Moves.ON_EVICTION,
        source="strimzi/drain-cleaner: README.md",
    ),
    KnownOperator(
        name="KubeVirt",
        kind="VirtualMachineInstance",
        moves=Moves.ON_EVICTION,
        source="kubevirt/kubevirt: pod-eviction-admitter.go",
    ),
    KnownOperator(
        name="Longhorn",
        label="longhorn.io/component",
        values=("instance-manager",),
        moves=Moves.AFTER_THE_OTHERS,
        source="longhorn/longhorn-manager: controller/instance_manager_controller.go",
    ),
)

#: The selectors of these kinds cannot be read, but the pods of one workload share this label.
GROUP_LABELS = {"Cluster": "cnpg.io/cluster", "StrimziPodSet": "strimzi.io/cluster"}


def operator_of(pod: Pod) -> KnownOperator | None:
    """Returns the operator that has a say in when this pod leaves its node."""
    kind, labels = pod.kind, pod.labels
    for operator in OPERATORS:
        if kind == operator.kind or labels.get(operator.label) in operator.values:
            return operator
    return None


def moves(pod: Pod) -> Moves | None:
    """Returns how the pod's operator moves it, or None if no known operator does."""
    operator = operator_of(pod)
    return operator.moves if operator else None
