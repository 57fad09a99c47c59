"""The app is killed again and again in the middle of its work.

Each crash waits for a drawn number of writes. Real processes race, so no two runs are alike:
tests/shared/durable/test_crashes.py has the crashes that repeat exactly, one at every write.
"""

import random
import time

from tests.flows.director import PROMPT, flow
from tests.flows.scene import AMPLE

CRASHES = 20
SEED = 2026
#: Seconds without a sign of work after which the app is killed anyway.
IDLE = 3
LADDER = ["restart", "reimage", "redeploy"]
#: A crash between the intent and the call spends an attempt, which must not end the repair here.
RULES = PROMPT | {"repair": {"unconfirmed_wait": "3s", "attempts": 10}}


@flow(rules=RULES, alone=True)
def test_twenty_crashes_repeat_no_arm_call_and_lose_no_incident(scene):
    dice, box = random.Random(SEED), scene.box
    nodes = scene.nodes(9)
    cures = dict(zip(nodes, ["redeploy", "reimage", "reimage", "restart"], strict=False))
    drained = nodes[len(cures) :]
    for node in drained:
        scene.workloads.pods(node, 3)
    for node in cures:
        for step in LADDER:  # a slow answer widens the gap in which only ARM knows of a call
            box.fail_arm(step, node, delay=dice.choice([0, 1]))
    # Repairs take longest, so they begin first.
    chores = [(chore, node) for chore in ("notice", "cancel") for node in drained]
    later = sorted(dice.sample(range(len(cures), CRASHES), len(chores)))
    script = dict(enumerate(("break", node) for node in cures)) | dict(
        zip(later, chores, strict=True)
    )

    for crash in range(CRASHES):
        if crash in script:
            do(scene, *script[crash], cures)
        await_work(scene, writes=dice.choice([1, 2, 3, 100]))
        box.crash()

    for node, cure in cures.items():
        repair = scene.repair(node)
        assert (repair.outcome, repair.cured_by) == ("recovered", cure)
        assert scene.calls(node) == LADDER[: LADDER.index(cure) + 1]
        recorded = {attempt.request_id for attempt in repair.attempts}
        assert {call["request_id"] for call in box.arm_calls(node)} <= recorded
        scene.card(f"Node recovered: {node}")
    for node in drained:
        assert scene.drain(node).outcome == "cancelled"
        assert scene.workloads.running(node) == []
        assert scene.is_open(node)
    assert len(scene.incidents()) == len(nodes)


def do(scene, chore, node, cures):
    if chore == "break":
        scene.box.break_node(node, fixed_by=cures[node])
    elif chore == "notice":
        scene.box.event(node, "Redeploy", AMPLE)
    else:
        scene.drained(node)
        scene.box.cancel_event(node)  # under these rules a reboot would count as a fault


def await_work(scene, writes):
    """Until an ARM call or that many writes, so that a crash lands amid work on any machine."""
    journals = (scene.box.folder.audit("aks-shop").path, scene.box.folder.calls.path)

    def counts():
        audit, calls = (path.read_bytes() if path.exists() else b"" for path in journals)
        return audit.count(b"\n"), calls.count(b'"kind": "arm"')

    (written, called), idle_at = counts(), time.monotonic() + IDLE

    def is_time():
        now_written, now_called = counts()
        return now_called > called or now_written >= written + writes or time.monotonic() > idle_at

    scene.until(is_time, every=0.05)
