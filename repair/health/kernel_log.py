"""Finds the lines of a kernel's log that show a problem of the whole node. It is pure.

Only lines that match a known pattern count. So the errors of the empty CD drive, of a pod's disk
and of a container at its memory limit are ignored, like whatever else a healthy node logs.
"""

import re
from collections.abc import Sequence
from datetime import timedelta
from enum import IntEnum


class Weight(IntEnum):
    """Ranks clues, so that a cause outweighs its effects.

    A full disk stops the runtime, for example, and that makes the node NotReady.
    """

    NONE = 0
    NOT_READY = 30
    RESTARTS = 35
    KUBELET = 40
    RUNTIME = 45
    PRESSURE = 50
    STUCK = 60
    EXHAUSTED = 70
    DISK = 80
    KERNEL = 90
    PLATFORM = 100


# A pod's disk has no partitions. The OS disk has, and may come up as sdb.
_ROOT = r"(sd[ab]1|nvme0n1p1)\b"
_DAEMONS = r"(kubelet|containerd|dockerd|systemd|systemd-journal)"
_KERNEL_TASKS = rf"(jbd2/{_ROOT}[^:]*|xfsaild/{_ROOT}|kswapd\d+|kworker/\S+)"
_PATTERNS = {
    Weight.KERNEL: (
        r"Kernel panic - not syncing",
        r"BUG: (unable to handle|kernel NULL pointer dereference|soft lockup)",
        r"kernel BUG at |Watchdog detected hard LOCKUP|Internal error: Oops",
        r"(general protection fault|divide error).*\[#\d+\]",
        r"rcu_\w+ (self-)?detected stalls? on CPU",
        r"\bbugcheck\b",
    ),
    Weight.DISK: (
        rf"EXT4-fs error \(device {_ROOT}|Aborting journal on device {_ROOT}",
        rf"\({_ROOT}\): .*(Remounting filesystem read-only|Shutting down filesystem|Corruption)",
        r"(I/O|critical medium) error,? (on )?dev (sda1?|nvme0n1(p1)?)\b",
    ),
    Weight.EXHAUSTED: (
        r"(?<!cgroup )Out of memory( \(\w+\))?: Kill",
        rf"Killed process \d+ \({_DAEMONS}\)",
        r"no space left on device",
    ),
    Weight.STUCK: (
        rf"task ({_DAEMONS}|{_KERNEL_TASKS}):\d+ (is )?blocked (in I/O wait )?(for more|on a)",
    ),
}
_CLUES = {weight: re.compile("|".join(each), re.I) for weight, each in _PATTERNS.items()}
# These have the words of a full disk: too many inotify watches, and a pod's own volume.
_MISLEADING = re.compile(r"inotify|directory watch|/volumes/kubernetes\.io~", re.I)
_UPTIME = re.compile(r"\[ *(\d{1,9}\.\d+)\] ?(\[ *[TC]\d+\] ?)?")
#: Lines of different CPUs and programs reach the console a little out of order.
_OUT_OF_ORDER = timedelta(minutes=1)


def weigh(line: str) -> Weight:
    """Returns the weight of one line, which is NONE if it shows no known problem."""
    if _MISLEADING.search(line):
        return Weight.NONE
    return next((weight for weight, clue in _CLUES.items() if clue.search(line)), Weight.NONE)


def last_boot(lines: Sequence[str]) -> list[tuple[timedelta | None, str]]:
    """Returns the lines since the last boot, each with the uptime that was last printed, if any."""
    boot: list[tuple[timedelta | None, str]] = []
    uptime: timedelta | None = None
    for line in lines:
        if stamp := _UPTIME.match(line):
            before, uptime = uptime, timedelta(seconds=float(stamp[1]))
            if before is not None and uptime < before - _OUT_OF_ORDER:
                boot.clear()
        boot.append((uptime, line[stamp.end() :] if stamp else line))
    return boot
