"""Defines one call of a repair to Azure, as the repair stores it.

Later releases must read these rows: add fields only with defaults, and never rename one.
"""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from shared.model.steps import HALVES, STEPS, Half, Step, StepSpec, VmAction

#: sending: the intent is stored, and nothing more is known. lost: it was never confirmed.
#: put_off: certainly not carried out, so it does not count as an attempt.
AttemptState = Literal["sending", "running", "succeeded", "failed", "lost", "put_off", "denied"]
_RESULTS = {
    "sending": "unconfirmed",
    "succeeded": "carried out",
    "lost": "never confirmed",
    "put_off": "put off",
}


class Attempt(Struct, frozen=True, kw_only=True):
    """An Attempt is one call to Azure for one step of a repair."""

    step: Step
    at: datetime
    #: Sent as x-ms-client-request-id, so that the call can be found in Azure's activity log.
    request_id: str
    state: AttemptState = "sending"
    #: The node and the VM just before the call.
    boot_id: str = ""
    vm_changed: datetime | None = None
    heartbeat: datetime | None = None
    #: Whether some operation has shown on the VM since. It may not be this one.
    vm_operation_seen: bool = field(default=False, name="stirred")
    #: The URL at which ARM reports on the operation, while it can be polled.
    operation: str | None = None
    error: str = ""
    finished: datetime | None = None
    retry_at: datetime | None = None
    #: For `replace`: the pool's size before, and whether that size was asked for again.
    pool_size: int = 0
    refilled: bool = False
    #: Whether ARM itself said that it succeeded. Otherwise that was inferred from the VM.
    confirmed: bool = False
    #: For `replace`. In a VirtualMachines pool, `pool_size` counts the VMs of this size.
    vm_size: str = ""
    #: For a restart that is made as a fence: which of its two calls this is.
    half: Half | None = None
    #: When we approved the event that it raised, or why ARM refused that.
    approved: datetime | None = None
    approval_error: str = ""
    #: When to send the approval again, after one that got no answer or was throttled.
    approval_retry_at: datetime | None = None
    #: Whether the timeline says why Azure holds it.
    hold_told: bool = False

    @property
    def action(self) -> VmAction:
        """Returns the call that the attempt makes."""
        return self.half or self.step

    @property
    def spec(self) -> StepSpec:
        """Returns what the attempt's call does, from the table of steps."""
        return HALVES[self.half] if self.half else STEPS[self.step]

    @property
    def deleted_vm(self) -> bool:
        """Says whether this was a replace that has deleted the VM."""
        return self.spec.deletes_vm and self.state == "succeeded"

    @property
    def in_progress(self) -> bool:
        """Says whether the call may still be carried out."""
        return self.state in ("sending", "running")

    def __str__(self) -> str:
        result = _RESULTS.get(self.state, self.state) + (self.error and f" ({self.error})")
        return f"{self.action} at {self.at:%H:%M:%S}: {result}"
