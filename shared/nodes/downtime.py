"""Counts the time in which a workload had no Ready pod, by Kubernetes' own times. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from shared.model.models import Pod
from shared.model.outages import Downtime
from shared.workloads.known import serves

_MOST = 120

type Downtimes = tuple[Downtime, ...]


def with_pods(known: Downtimes, pods: Iterable[Pod]) -> Downtimes:
    """Adds the workloads of these pods."""
    new = {pod.workload: "" for pod in pods if pod.workload and serves(pod)}
    for each in known:
        new.pop(each.workload, None)
    return (*known, *(Downtime(workload=name, label=label) for name, label in sorted(new.items())))[
        :_MOST
    ]


def stopped(known: Downtimes, at: datetime, *, but: Iterable[str | None] = ()) -> Downtimes:
    """The node's pods have stopped serving, but for those of the workloads named."""
    serving = set(but)
    return tuple(
        each if each.since or each.workload in serving else replace(each, since=at)
        for each in known
    )


def unsettled(known: Downtimes) -> dict[str, str]:
    return {each.workload: each.label for each in known if each.since and not each.until}


def counted(
    known: Downtimes, pods: Mapping[str, Sequence[Pod]], node: str, now: datetime
) -> Downtimes:
    return tuple(
        _counted(each, pods[each.workload], node, now) if each.workload in pods else each
        for each in known
    )


def _counted(downtime: Downtime, pods: Sequence[Pod], node: str, now: datetime) -> Downtime:
    since = downtime.since
    assert since
    # A pod on the node itself may still look Ready, when nobody is there to say otherwise.
    ready = [
        pod.ready_since or since
        for pod in pods
        if pod.serving and (pod.node != node or (pod.ready_since and pod.ready_since > since))
    ]
    if not ready:
        return replace(downtime, was_down=True)
    until = min(max(min(ready), since), now)
    return replace(downtime, until=until, was_down=downtime.was_down or until > since)
