"""The likely cause, for logs and Events in the shapes that nodes give. Model-labelled examples."""

from datetime import timedelta

import pytest

from repair.health.likely_cause import Sources, likely_cause
from repair.health.resource_health import Report, merge
from shared.model.arm_objects import Vm
from shared.model.kube_objects import Condition, Node, NodeEvent
from shared.model.node_history import Fault, HostHealth
from tests.builders import NOW

BEGAN = NOW - timedelta(minutes=5)
SIZES = "total-vm:4718592kB, anon-rss:2093056kB, file-rss:12288kB, shmem-rss:0kB, UID:1000"
POD_OOM = f"Memory cgroup out of memory: Killed process 48113 (node) {SIZES}"
NODE_OOM = f"Out of memory: Killed process 9120 (java) {SIZES}"
PANIC = "Kernel panic - not syncing: Fatal exception in interrupt"
HUNG = "INFO: task containerd:902 blocked for more than 122 seconds."
FULL = "containerd[902]: write /var/lib/containerd/tmpmounts/x: no space left on device"

ROUTINE = [
    "Command line: BOOT_IMAGE=/boot/vmlinuz-6.8.0-1031-azure console=ttyS0 panic=-1",
    "NMI watchdog: Perf NMI watchdog permanently disabled",
    "EXT4-fs (sda1): re-mounted. Opts: discard,errors=remount-ro. Quota mode: none.",
    "blk_update_request: I/O error, dev sr0, sector 8 op 0x0:(READ) flags 0x0 phys_seg 1",
    "Buffer I/O error on dev sr0, logical block 1, async page read",
    "hv_storvsc 0a1b: tag#12 cmd 0x28 status: scsi 0x2 srb 0x84 hv 0xc0000001",
    "systemd[1]: Started systemd-oomd.service - Userspace Out-Of-Memory (OOM) Killer.",
    "node invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=984",
    "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),oom_memcg=/kubepods.slice,task=node",
    POD_OOM,
    f"Killed process 771 (python3) {SIZES}",
    "traps: envoy[5512] general protection fault ip:7f3a sp:7ffc error:0 in libc.so.6",
    "php-fpm[2210]: segfault at 0 ip 000055d0 sp 00007ffd error 4 in php-fpm",
    "INFO: task postgres:30117 blocked for more than 120 seconds.",
    "INFO: task jbd2/sdd-8:4410 blocked for more than 120 seconds.",
    "I/O error, dev sdc, sector 2048 op 0x1:(WRITE) flags 0x800 phys_seg 1 prio class 2",
    "I/O error, dev sdaa, sector 0 op 0x0:(READ) flags 0x0",
    "EXT4-fs error (device sdd): ext4_journal_check_start:84: Detected aborted journal",
    "EXT4-fs (sdd): Remounting filesystem read-only",
    "XFS (nvme0n3): Corruption of in-memory data detected. Shutting down filesystem",
    "systemd[1]: Failed to add /run/systemd/ask-password to directory watch: "
    "No space left on device",
    "write /var/lib/kubelet/pods/3f/volumes/kubernetes.io~csi/pvc-1/mount/a: "
    "no space left on device",
    "NVRM: Xid (PCI:0001:00:00): 31, pid=8812, name=python, MMU Fault",
    "CIFS: VFS: \\\\files.example has not responded in 180 seconds. Reconnecting...",
]
TELLING = [
    PANIC,
    "BUG: kernel NULL pointer dereference, address: 0000000000000010",
    "BUG: unable to handle page fault for address: ffffa1c2c0a3f000",
    "Oops: general protection fault, probably for non-canonical address 0xdead: 0000 [#1] SMP",
    "Internal error: Oops: 0000000096000004 [#1] SMP",
    "kernel BUG at mm/slub.c:553!",
    "watchdog: BUG: soft lockup - CPU#2 stuck for 26s! [kworker/2:1:118]",
    "rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:",
    "rcu: INFO: rcu_sched self-detected stall on CPU",
    "EXT4-fs (nvme0n1p1): Remounting filesystem read-only",
    "EXT4-fs error (device sda1): ext4_lookup:1855: inode #2: comm containerd: iget: bad inode",
    "I/O error, dev sda, sector 5531648 op 0x1:(WRITE) flags 0x9800 phys_seg 1 prio class 2",
    NODE_OOM,
    f"Memory cgroup out of memory: Killed process 1490 (kubelet) {SIZES}",
    FULL,
    HUNG,
    "INFO: task kubelet:1490 is blocked on a mutex likely owned by task runc:7731.",
    "INFO: task kworker/u8:2:61 blocked for more than 245 seconds.",
]


def minute(offset):
    return BEGAN + timedelta(minutes=offset)


def event(offset, reason, message=""):
    return NodeEvent(node="n", reason=reason, message=message, time=minute(offset))


def condition(name, offset=0, message="", *, status="True", renewed=4):
    return Condition(name, status, "", message, minute(renewed), minute(offset))


def annotation(offset, name):
    return HostHealth(annotation=name, annotation_at=minute(offset))


def reported(*reports):
    """What is kept of these reports of Resource Health, each a state or an annotation."""
    known = HostHealth()
    for offset, said in reports:
        key = "annotation_name" if said.startswith("VirtualMachine") else "availability_state"
        known = merge(known, Report("vm", minute(offset), **{key: said}))
    return known


CRASH = (-8, "Unavailable"), (-8, "VirtualMachineHostCrashed")


def failed_vm(offset):
    statuses = ("ProvisioningState/failed/VMExtensionProvisioningError exit status=50",)
    return Vm(
        machine=None, vm_id="1", provisioning="failed", changed=minute(offset), statuses=statuses
    )


def cause(*seen, kind="not_ready", about=None, lease=None):
    """From any mix of log lines, Events, conditions, a VM and a report of Resource Health."""

    def only(wanted):
        return [each for each in seen if isinstance(each, wanted)]

    conditions = {each.type: each for each in only(Condition)}
    sources = Sources(
        node=Node(name="n", conditions=conditions, lease_renewed=lease),
        events=only(NodeEvent),
        vm=next(iter(only(Vm)), None),
        host=next(iter(only(HostHealth)), None),
        serial_log=only(str),
    )
    fault = Fault(kind=kind, since=BEGAN, due=NOW, detail="", condition=about)
    return likely_cause(fault, sources, NOW)


@pytest.mark.parametrize("line", ROUTINE)
def test_a_line_that_is_routine_or_about_one_pod_is_no_cause(line):
    assert cause(f"[86400.120000] {line}") == ""
    assert cause(event(0, "KernelMonitor", line)) == ""


@pytest.mark.parametrize("line", TELLING)
def test_a_line_about_the_node_is_found_among_them(line):
    assert cause(*(f"[86400.120000] {each}" for each in (*ROUTINE, line, *ROUTINE))) == line
    assert cause(event(-1, "KernelMonitor", line)) == f"KernelMonitor: {line}"


RUNTIME_DOWN = condition("Ready", 0, "container runtime is down", status="False")
KUBELET_DOWN = condition("KubeletProblem", -1)
OOM = "System OOM encountered, victim process: java, pid: 9120"
NOISE = [
    event(-3, "FreezeScheduled", "Freeze Scheduled: Wed, 03 Feb 2027 12:10:00 GMT."),
    event(-2, "FreeDiskSpaceFailed", "Failed to garbage collect required amount of images."),
    event(-2, "InvalidDiskCapacity", "invalid capacity 0 on image filesystem"),
    event(-1, "OOMKilling", POD_OOM),
    event(-1, "CoreDNSUnreachable", "dns test to coredns:10.244.0.7 over udp failed"),
    event(0, "NodeNotReady", "Node n status is now: NodeNotReady"),
    condition("Ready", 0, "Kubelet stopped posting node status.", status="Unknown"),
    condition("MemoryPressure", 0, "Kubelet stopped posting node status.", status="Unknown"),
    condition("VMEventScheduled", -3, "Freeze Scheduled"),
]

NOTHING = {
    "only noise": [],
    "the node ran out of memory long before": [event(-40, "SystemOOM", OOM)],
    "pressure that had ended": [
        event(-4, "NodeHasDiskPressure"),
        event(-2, "NodeHasNoDiskPressure"),
    ],
    "pressure ten minutes before": [event(-10, "NodeHasInsufficientMemory")],
    "a kubelet that is up again": [
        event(-3, "KubeletIsDown"),
        condition("KubeletProblem", -2, status="False"),
    ],
    "a condition that nobody renews": [condition("ReadonlyFilesystem", -90, renewed=-60)],
    "a condition that it has lived with for days": [condition("KernelDeadlock", -4000)],
    "a GPU has no bearing on Ready": [condition("GPUMissing", -1)],
    "a shutdown": [condition("Ready", 0, "node is shutting down", status="False")],
    "a live migration": [annotation(-1, "LiveMigrationSucceeded")],
    "last week's host": [annotation(-9000, "VirtualMachineHostCrashed")],
    "the host of an earlier fault": [reported(*CRASH, (-7, "Available"))],
    "the same, and unavailable again": [reported(*CRASH, (-7, "Available"), (1, "Unavailable"))],
    "the same, out of order": [reported((1, "Unavailable"), (-7, "Available"), *CRASH)],
    "an extension that failed last week": [failed_vm(-9000)],
    "a line hours before the log's end": [f"[100.0] {NODE_OOM}", f"[9000.0] {ROUTINE[3]}"],
    "a line of an earlier boot": [f"[9000.0] {PANIC}", "[0.000000] Linux version 6.8.0"],
    "a last line from days ago": [
        f"[600.0] {NODE_OOM}",
        condition("KernelDeadlock", -5000, status="False"),
    ],
}
FOUND = {
    "the kubelet": ("KubeletProblem=True", [KUBELET_DOWN, event(3, "KubeletIsDown")]),
    "its Event alone": ("KubeletIsDown", [event(0, "KubeletIsDown")]),
    "the kubelet's own words": ("container runtime is down", [RUNTIME_DOWN]),
    "the detector over those": (
        "ContainerRuntimeProblem",
        [RUNTIME_DOWN, condition("ContainerRuntimeProblem")],
    ),
    "memory over the kubelet that it stopped": (OOM, [KUBELET_DOWN, event(-2, "SystemOOM", OOM)]),
    "but not from long before": ("KubeletProblem", [KUBELET_DOWN, event(-12, "SystemOOM", OOM)]),
    "unless there is nothing else": (OOM, [event(-12, "SystemOOM", OOM)]),
    "pressure, on a node now Unknown": ("InsufficientPID", [event(-1, "NodeHasInsufficientPID")]),
    "pressure that stands": ("DiskPressure=True", [RUNTIME_DOWN, condition("DiskPressure", -2)]),
    "a disk read-only for an hour": ("Readonly", [condition("ReadonlyFilesystem", -60)]),
    "the host over the disk that it took": (
        "StorageOffline",
        [annotation(-1, "VirtualMachineStorageOffline"), condition("ReadonlyFilesystem")],
    ),
    "a host that is still down": ("HostCrashed", [reported((-60, "Available"), *CRASH)]),
    "a host that came back in this fault": ("HostCrashed", [reported(*CRASH, (2, "Available"))]),
    "an operation that failed just then": ("exit status=50", [failed_vm(-1)]),
    "a panic over what led to it": (PANIC, [NODE_OOM, PANIC, "Rebooting in 10 seconds.."]),
    "the later of two alike": (NODE_OOM, [FULL, NODE_OOM]),
    "a fresh line over an old one": (HUNG, [f"[50.0] {NODE_OOM}", f"[7000.5][  T41] {HUNG}"]),
}


@pytest.mark.parametrize("seen", NOTHING.values(), ids=NOTHING)
def test_it_says_nothing_rather_than_something_wrong(seen):
    assert cause(*NOISE, *seen) == ""


@pytest.mark.parametrize(("words", "seen"), FOUND.values(), ids=FOUND)
def test_the_heaviest_clue_near_the_fault_is_the_cause(words, seen):
    assert words in cause(*NOISE, *seen)


def test_a_silence_began_with_the_last_heartbeat():
    assert OOM in cause(event(-20, "SystemOOM", OOM), kind="silent", lease=minute(-19))


def test_what_comes_and_goes_explains_a_node_that_flaps():
    seen = event(20, "ContainerRuntimeIsDown"), event(21, "ContainerRuntimeIsUp")
    assert "ContainerRuntimeIsDown" in cause(*seen, kind="flapping")


def test_a_vm_that_never_joined_is_explained_by_its_failed_provisioning():
    assert "exit status=50" in cause(failed_vm(-30), kind="never_joined")


def test_a_repair_for_a_condition_quotes_that_condition():
    seen = condition("GPUMissing", 0, "Expected 8 GPUs, found 7"), event(0, "SystemOOM", OOM)
    assert "found 7" in cause(*seen, kind="condition", about="GPUMissing")
