"""Says where an incident stands, for the dashboard, the command line and the cards alike.

A phase is worked out from the stored incident and is not stored itself, so the two cannot differ.
"""

from enum import StrEnum

from shared.model.incidents import Drain, Failover, Incident, Repair
from shared.model.reasons import Hold


class RepairPhase(StrEnum):
    """Names what a repair is doing, or waiting for."""

    PREPARING = "preparing"
    ON_HOLD = "on_hold"
    AWAITING_APPROVAL = "awaiting_approval"
    DRAINING = "draining"
    STEP_RUNNING = "step_running"
    AWAITING_RETRY = "awaiting_retry"
    AWAITING_RECOVERY = "awaiting_recovery"
    CONFIRMING_RECOVERY = "confirming_recovery"
    ENDED = "ended"


class DrainPhase(StrEnum):
    """Names what a drain is doing, or waiting for."""

    WAITING = "waiting"
    ON_HOLD = "on_hold"
    EVICTING = "evicting"
    AWAITING_EVENT_END = "awaiting_event_end"
    # Of a condition's drain.
    AWAITING_CLEAR = "awaiting_clear"
    # Of an external drain.
    SURGING = "surging"
    AWAITING_DRAINER = "awaiting_drainer"
    ENDED = "ended"


class FailoverPhase(StrEnum):
    """Names how far a failover has got."""

    REPLACING = "replacing"
    OUT_OF_SERVICE = "out_of_service"
    ENDED = "ended"


def phase(incident: Incident) -> RepairPhase | DrainPhase | FailoverPhase:
    """Returns the phase that the incident is in."""
    if isinstance(incident, Failover):
        open_phase = FailoverPhase.OUT_OF_SERVICE if incident.proof else FailoverPhase.REPLACING
        return FailoverPhase.ENDED if incident.closed else open_phase
    if isinstance(incident, Repair):
        return _of_repair(incident)
    assert isinstance(incident, Drain)
    return _of_drain(incident)


def state(incident: Incident) -> str:
    """Returns the one word that matters most: the outcome, the hold, or that it is under way."""
    if incident.closed:
        return incident.outcome or "closed"
    if isinstance(incident, Repair):
        return incident.hold or "repairing"
    if isinstance(incident, Failover):
        return "failing_over"
    assert isinstance(incident, Drain)
    if incident.drainer:
        has_surged = incident.evictions and incident.evictions.released
        return "stuck" if incident.is_stuck else "assisting" if has_surged else "watching"
    return incident.hold or incident.outcome or ("draining" if incident.evictions else "waiting")


def _of_repair(repair: Repair) -> RepairPhase:
    last = repair.last
    if repair.closed:
        return RepairPhase.ENDED
    if repair.hold:
        asking = repair.hold == Hold.AWAITING_APPROVAL
        return RepairPhase.AWAITING_APPROVAL if asking else RepairPhase.ON_HOLD
    if last and last.in_progress:
        return RepairPhase.STEP_RUNNING
    if repair.well_since:
        return RepairPhase.CONFIRMING_RECOVERY
    if last:
        done = last.state == "succeeded"
        return RepairPhase.AWAITING_RECOVERY if done else RepairPhase.AWAITING_RETRY
    return RepairPhase.DRAINING if repair.evictions else RepairPhase.PREPARING


def _of_drain(drain: Drain) -> DrainPhase:
    if drain.closed:
        return DrainPhase.ENDED
    if drain.drainer:
        left = drain.evictions.left if drain.evictions else ()
        is_surging = any(pod.reason == "replacing" for pod in left)
        return DrainPhase.SURGING if is_surging else DrainPhase.AWAITING_DRAINER
    if drain.hold:
        return DrainPhase.ON_HOLD
    if drain.outcome:
        return DrainPhase.AWAITING_CLEAR if drain.action else DrainPhase.AWAITING_EVENT_END
    return DrainPhase.EVICTING if drain.evictions else DrainPhase.WAITING
