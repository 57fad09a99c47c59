"""Keeps the token buckets of ARM, Compute and AKS."""

import math
import time
from collections.abc import Callable

from sandbox.arm.calls import ArmError

# The size and refill of the bucket for one resource, then of that for the subscription.
_COMPUTE = {
    "UpdateVM": ((12, 4), (1500, 500)),
    "LowCostGet": ((36, 12), (6000, 2000)),
    "HighCostGet": ((900, 300), (900, 300)),
    "GetOperation": ((45, 15), (15000, 5000)),
}
_AKS = {
    "GetCluster": ((60, 60), None),
    "PutAgentPool": ((20, 1), None),
    "OtherAks": (None, (60, 60)),
}
_ARM = {"Writes": (None, (200, 600))}
_BUCKETS = {**_COMPUTE, **_AKS, **_ARM}
_POLICY_OF = {
    **dict.fromkeys(("restart", "reimage", "redeploy", "power-off", "start"), "UpdateVM"),
    **dict.fromkeys(("get_vm", "boot_diagnostics"), "LowCostGet"),
    **dict.fromkeys(("list_vms", "list_scale_sets"), "HighCostGet"),
    **dict.fromkeys(("credentials", "get_pool", "list_machines", "replace"), "OtherAks"),
    "approve": "Writes",
    "poll": "GetOperation",
    "get_cluster": "GetCluster",
    "scale": "PutAgentPool",
}


class Throttle:
    def __init__(self, clock: Callable[[], float] = time.monotonic, minute: float = 1) -> None:
        """A bucket gains in `minute` seconds what Azure adds to it in a minute."""
        self._minute = minute
        self._clock = clock
        #: The tokens in each bucket, and when they were counted.
        self._buckets: dict[tuple[str, str], tuple[float, float]] = {}

    def take(self, operation: str, resource: str) -> dict[str, str]:
        """Returns the headers that say what is left, or raises a 429."""
        if not (policy := _POLICY_OF.get(operation)):
            return {}
        now, levels, wait = self._clock() / self._minute, {}, 1
        for owner, bucket in zip((resource, ""), _BUCKETS[policy], strict=True):
            if bucket:
                size, refill = bucket
                tokens, counted = self._buckets.get((policy, owner), (size, now))
                levels[policy, owner] = min(size, tokens + (now - counted) * refill)
                wait = max(wait, math.ceil((1 - levels[policy, owner]) / refill * self._minute))
        left = int(min(levels.values())) - 1
        remaining = f"Microsoft.Compute/{policy};{max(left, 0)}"
        if left < 0 and policy in _AKS:
            raise ArmError(429, "Throttled", "Too many requests to AKS.", Retry_After=str(wait))
        if left < 0 and policy in _ARM:
            message = "Number of write requests for the subscription exceeded the limit."
            raise ArmError(429, "SubscriptionRequestsThrottled", message, Retry_After=str(wait))
        if left < 0:
            raise ArmError(
                429,
                "OperationNotAllowed",
                "The server rejected the request because too many requests have been received "
                "for this subscription.",
                Retry_After=str(wait),
                x_ms_ratelimit_remaining_resource=remaining,
            )
        self._buckets |= {key: (tokens - 1, now) for key, tokens in levels.items()}
        return {"x-ms-ratelimit-remaining-resource": remaining} if policy in _COMPUTE else {}
