"""Runs the flows of one sandbox side by side, since each spends most of its time waiting.

A flow is a test that takes `scene`, a pool and a namespace of its own, and otherwise only its
parameters. `@flow(...)` on it or on its module takes:

- `rules`: the policy overrides for its pool;
- `act`: how the app and the cluster are set up. An act's flows run together, the acts in turn;
- `alone=True`: an act of its own, for a flow that disturbs the whole app or cluster;
- `turn`: a name. Flows with the same one run one after another.
"""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import pytest

from shared.policy.layers import merge
from shared.policy.loader import read_layers
from tests.flows.scene import Scene
from tests.flows.stage import Stage

flow = pytest.mark.flow

#: The app is one process, and more open incidents than this only queue up in it.
AT_ONCE = 14
#: Rules under which a broken node is due as soon as its fault is confirmed.
PROMPT = {"health": {"repair_after": "1s"}}


@dataclass(frozen=True)
class Act:
    name: str
    conditions: str = "watch"
    token_lifetime: int = 3600
    lockdown: bool = False


USUAL = Act("usual")
#: AKS refuses an upgrade while any budget has `maxUnavailable: 0`, as some of the usual flows' do.
UPGRADES = Act("upgrades")
ADVERSE = Act("adverse", conditions="poll", token_lifetime=6, lockdown=True)
#: A mass failure takes in every node that is down, and its alert speaks for them all. So these
#: flows take turns, beside the upgrades' flows, which break no node.
mass_failure = flow(act=UPGRADES, turn="mass failure")


def is_flow(item):
    return "scene" in getattr(item, "fixturenames", ())


def options(item):
    marks = reversed([mark.kwargs for mark in item.iter_markers("flow")])
    return reduce(merge, marks, {})


def act_of(item):
    chosen = options(item)
    return Act(item.nodeid) if chosen.get("alone") else chosen.get("act", USUAL)


def running_order(item):
    act = act_of(item)
    return act != USUAL, act != UPGRADES, act != ADVERSE, "turn" not in options(item)


def policy_for(items):
    pools = {pool: options(item).get("rules") for item, pool in _pools(items).items()}
    overrides = {pool: rules for pool, rules in pools.items() if rules}
    return read_layers(Path(__file__).with_name("policy.yaml")) | {"pools": overrides}


def _pools(items):
    return {item: f"p{number}" for number, item in enumerate(items)}


class Director:
    def __init__(self, box, items):
        self._stage = Stage(box)
        self._pools = _pools(items)
        self._threads = ThreadPoolExecutor(AT_ONCE, thread_name_prefix="flow")
        self._turns = defaultdict(threading.Lock)
        self._runs = {}

    def outcome(self, item):
        """Raises what the flow raised."""
        if item not in self._runs:
            self._begin(act_of(item))
        self._runs[item].result()

    def close(self):
        self._stage.closing.set()
        self._threads.shutdown(cancel_futures=True)
        self._stage.engine.close()

    def _begin(self, act):
        wait(self._runs.values())
        self._stage.set_up(act)
        for item in self._pools:
            if act_of(item) == act:
                turn = options(item).get("turn")
                lock = self._turns[turn] if turn else nullcontext()
                self._runs[item] = self._threads.submit(self._play, item, lock)

    def _play(self, item, turn):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        with turn, Scene(self._stage, self._pools[item]) as scene:
            item.function(scene=scene, **parameters)
