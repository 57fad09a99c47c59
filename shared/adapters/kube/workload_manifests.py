"""The JSON of pods, and of what decides how they may be moved, to our models."""

import math
import re
from collections.abc import Mapping
from typing import Self

import msgspec
from msgspec import Raw, field

from shared.adapters.kube.manifests import IDENTITY, Metadata, Wire, cut_to
from shared.model.models import (
    RELEASED,
    TEMPLATE_HASH,
    Budget,
    Condition,
    Deployment,
    Node,
    Pod,
    Released,
    Taint,
    Volume,
)

_CORDON = "node.kubernetes.io/unschedulable"
_UNREACHABLE = "node.kubernetes.io/unreachable"
#: What the API server gives a pod that says nothing.
_DEFAULT_TOLERATION = 300
#: The priority of system-cluster-critical. No class of a user's comes near.
_CRITICAL = 2_000_000_000
_PROTECTIONS = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
_SURGE = "nodemend/surge"


class _Claim(Wire):
    claim_name: str = ""


class _PodVolume(Wire):
    name: str = ""
    empty_dir: dict[str, Raw] | None = None
    persistent_volume_claim: _Claim | None = None
    #: Disks that are named in the pod itself, and so are the same for every copy of it.
    azure_disk: dict[str, Raw] | None = None
    iscsi: dict[str, Raw] | None = None


class Toleration(Wire):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def covers(self, key: str, effect: str) -> bool:
        named = self.key == key or (not self.key and self.operator == "Exists")
        return named and self.effect in ("", effect)

    def tolerates(self, taint: Taint) -> bool:
        any_value = self.operator == "Exists"
        return self.covers(taint.key, taint.effect) and (any_value or self.value == taint.value)


class _PodSpec(Wire):
    node_name: str = ""
    priority: int = 0
    tolerations: tuple[Toleration, ...] = ()
    termination_grace_period_seconds: int = 30
    volumes: tuple[_PodVolume, ...] = ()


class _ContainerStatus(Wire):
    container_id: str = field(default="", name="containerID")
    restart_count: int = 0


class _PodStatus(Wire):
    phase: str = "Pending"
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()
    conditions: tuple[Condition, ...] | None = None


class PodManifest(Wire):
    metadata: Metadata
    spec: _PodSpec = field(default_factory=_PodSpec)
    status: _PodStatus = field(default_factory=_PodStatus)

    @classmethod
    def salvaged(cls, raw: Raw, error: msgspec.ValidationError) -> Self:
        """Enough to evict it."""
        spec = ("nodeName", "priority", "tolerations", "terminationGracePeriodSeconds", "volumes")
        cut = cut_to(raw, metadata=(*IDENTITY, "ownerReferences"), spec=spec, status=("phase",))
        return msgspec.json.decode(cut, type=cls)

    def model(self) -> Pod:
        meta, labels, annotations = (
            self.metadata,
            self.metadata.labels or {},
            self.metadata.annotations or {},
        )
        owner = next((owner for owner in meta.owner_references if owner.controller), None)
        workload = owner and f"{owner.kind} {meta.namespace}/{owner.name}"
        if owner and owner.kind == "ReplicaSet" and (suffix := labels.get(TEMPLATE_HASH)):
            workload = f"Deployment {meta.namespace}/{owner.name.removesuffix(f'-{suffix}')}"
        released = self._released()
        ready = next((each for each in self.status.conditions or () if each.type == "Ready"), None)
        return Pod(
            namespace=meta.namespace,
            name=meta.name,
            uid=meta.uid,
            version=meta.resource_version,
            node=self.spec.node_name,
            workload=released.workload if released else workload or None,
            labels=labels,
            phase=self.status.phase,
            created=meta.creation_timestamp,
            ready=ready is not None and ready.status == "True",
            ready_since=ready.last_transition_time if ready else None,
            containers=tuple(
                f"{each.container_id}/{each.restart_count}"
                for each in (*self.status.init_container_statuses, *self.status.container_statuses)
            ),
            grace=self.spec.termination_grace_period_seconds,
            terminating=meta.deletion_timestamp is not None,
            daemon=owner is not None and owner.kind == "DaemonSet",
            mirror="kubernetes.io/config.mirror" in annotations,
            empty_dir=any(volume.empty_dir is not None for volume in self.spec.volumes),
            claims=self._claims(),
            critical=self.spec.priority >= _CRITICAL,
            protected_by=next(
                (key for key, value in _PROTECTIONS.items() if annotations.get(key) == value), None
            ),
            never_twice=annotations.get(_SURGE, "").strip().lower() == "false",
            tolerates_cordon=any(
                each.covers(_CORDON, "NoSchedule") for each in self.spec.tolerations
            ),
            chosen_toleration=self._chosen_toleration(),
            released=released,
        )

    def _claims(self) -> tuple[str, ...]:
        """An inline disk counts as a claim that no volume has, and so as not shareable."""
        return tuple(
            f"{self.metadata.namespace}/{claim.claim_name if claim else f'inline:{volume.name}'}"
            for volume in self.spec.volumes
            if (claim := volume.persistent_volume_claim) or volume.azure_disk or volume.iscsi
        )

    def _chosen_toleration(self) -> float | None:
        lengths = [
            math.inf if each.toleration_seconds is None else each.toleration_seconds
            for each in self.spec.tolerations
            if each.covers(_UNREACHABLE, "NoExecute")
        ]
        return max((each for each in lengths if each != _DEFAULT_TOLERATION), default=None)

    def _released(self) -> Released | None:
        labels, text = self.metadata.labels or {}, (self.metadata.annotations or {}).get(RELEASED)
        if not text or RELEASED not in labels or TEMPLATE_HASH in labels:
            return None
        try:
            released = msgspec.json.decode(text, type=Released)
        except msgspec.DecodeError:
            return None
        # Whoever can write a pod can write this, so it may speak only of its own namespace.
        return (
            released
            if released.workload.startswith(f"Deployment {self.metadata.namespace}/")
            else None
        )


class _Rolling(Wire):
    max_surge: int | str = "25%"


class _Strategy(Wire):
    type: str = "RollingUpdate"
    rolling_update: _Rolling = field(default_factory=_Rolling)


class _DeploymentSpec(Wire):
    replicas: int = 1
    strategy: _Strategy = field(default_factory=_Strategy)


class DeploymentManifest(Wire):
    metadata: Metadata
    spec: _DeploymentSpec = field(default_factory=_DeploymentSpec)

    def model(self) -> Deployment:
        strategy, why = self.spec.strategy, None
        if strategy.type == "Recreate":
            why = "its strategy is Recreate"
        elif not str(strategy.rolling_update.max_surge).rstrip("%").strip("0"):
            why = "its maxSurge is 0"
        replicas = 0 if self.metadata.deletion_timestamp else self.spec.replicas
        return Deployment(replicas=replicas, one_at_a_time=why)


class Requirement(Wire):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("Gt", "Lt"):
            numbers = [labels.get(self.key, ""), *self.values]
            if len(numbers) != 2 or not all(re.fullmatch("-?[0-9]{1,19}", n) for n in numbers):
                return False
            own, bound = map(int, numbers)
            return own > bound if self.operator == "Gt" else own < bound
        positive = self.operator not in ("NotIn", "DoesNotExist")
        by_value = self.operator in ("In", "NotIn")
        return (labels.get(self.key) in self.values if by_value else self.key in labels) == positive


class Selector(Wire):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels)
            for requirement in (*self.match_expressions, *self.match_fields)
        )


class _BudgetSpec(Wire):
    selector: Selector | None = None


class _BudgetStatus(Wire):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    expected_pods: int = 0


class BudgetManifest(Wire):
    metadata: Metadata
    status: _BudgetStatus = field(default_factory=_BudgetStatus)
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)

    def model(self) -> Budget:
        selector, status = self.spec.selector or Selector(), self.status
        keys = {*selector.match_labels, *(each.key for each in selector.match_expressions)}
        return Budget(
            name=self.metadata.name,
            allowed=status.disruptions_allowed,
            all_healthy=status.current_healthy >= status.expected_pods,
            selects_on_hash=TEMPLATE_HASH in keys,
        )

    def covers(self, pod: Pod) -> bool:
        return self.spec.selector is not None and self.spec.selector.matches(pod.labels)


class NodeTerms(Wire):
    node_selector_terms: tuple[Selector, ...] = ()


class _Affinity(Wire):
    required: NodeTerms = field(default_factory=NodeTerms)


class _Source(Wire):
    persistent_volume_name: str = ""


class _AttachmentSpec(Wire):
    node_name: str = ""
    source: _Source = field(default_factory=_Source)


class AttachmentManifest(Wire):
    spec: _AttachmentSpec = field(default_factory=_AttachmentSpec)


class _ClaimRef(Wire):
    namespace: str = ""
    name: str = ""


class _Csi(Wire):
    driver: str = ""
    volume_handle: str = ""


class _VolumeSpec(Wire):
    access_modes: tuple[str, ...] = ()
    claim_ref: _ClaimRef | None = None
    csi: _Csi | None = None
    local: dict[str, Raw] | None = None
    host_path: dict[str, Raw] | None = None
    node_affinity: _Affinity = field(default_factory=_Affinity)


class VolumeManifest(Wire):
    metadata: Metadata
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)

    def model(self) -> Volume | None:
        claim, csi = self.spec.claim_ref, self.spec.csi
        if claim is None:
            return None
        return Volume(
            name=self.metadata.name,
            claim=f"{claim.namespace}/{claim.name}",
            shareable=bool(self.spec.access_modes)
            and all(mode.endswith("Many") for mode in self.spec.access_modes),
            attached_as=f"kubernetes.io/csi/{csi.driver}^{csi.volume_handle}" if csi else None,
        )

    def lives_on(self, node: Node) -> bool:
        """A local or hostPath volume that the node can use, or any volume pinned to it by name."""
        terms = self.spec.node_affinity.required.node_selector_terms
        names = {node.name, node.labels.get("kubernetes.io/hostname", node.name)}
        requirements = (r for term in terms for r in (*term.match_expressions, *term.match_fields))
        if any(r.operator == "In" and names.intersection(r.values) for r in requirements):
            return True
        on_disk = self.spec.local is not None or self.spec.host_path is not None
        labels = {**node.labels, "metadata.name": node.name}
        return on_disk and any(term.matches(labels) for term in terms)
