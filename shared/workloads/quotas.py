"""Says whether a ResourceQuota has room for a pod's replacement while the pod still counts."""

from collections import Counter
from collections.abc import Mapping

#: A Usage is in thousandths, by the name that a quota gives the resource, such as `requests.cpu`.
type Usage = Mapping[str, int]


def without_room(free: Mapping[str, Usage], pods: Mapping[str, Usage]) -> dict[str, str]:
    """Returns, for each pod whose replacement would not fit, the quota that it would exceed.

    `free` is what is left of each quota. The replacements take room from each other. A quota's
    scopes are not weighed, so one may be named that would not apply.
    """
    taken: Counter[str] = Counter()
    full = {}
    for uid, usage in pods.items():
        short = (
            name
            for name, left in free.items()
            if any(0 < usage.get(each, 0) > left[each] - taken[each] for each in left)
        )
        if quota := next(short, None):
            full[uid] = quota
        else:
            taken.update(usage)
    return full
