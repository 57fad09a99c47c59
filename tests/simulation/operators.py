"""A seed with an on-call engineer in it, who runs the real `repair`, `drain` and `cancel`.

The disruptions are those of the plain seed of that number. The engineer has dice of their own.
"""

import random
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from shared.model.errors import Unreadable
from tests.simulation import seed as plain
from tests.simulation.judges import Judges
from tests.simulation.requests import AskedWellVms, AskedWitness, Requests
from tests.world.clock import span
from tests.world.pods import Budget
from tests.world.terminal import Command, Terminal


@dataclass(eq=False)
class TypedRequest:
    """One run of `repair` or `drain`, as the person who typed it knows it."""

    action: str
    at: datetime
    name: str
    #: The machines that had the name between the typing and the plan.
    seen: set = field(default_factory=set)
    shown: datetime | None = None
    agreed: bool = False
    command: Command | None = None


def simulate(seed, *, with_story=False):
    """Plays the seed with an engineer in it, and returns its Outcome."""
    judges = partial(_RandomOnCall, random.Random(f"operators {seed}"))
    return plain.simulate(seed, with_story=with_story, judged_by=judges)


class OnCall(Judges):
    """Runs an engineer's commands, and adds the judges of requests and cancellations."""

    def __init__(self, world, policy, diary, tally):
        self._tally, self._typed, self._commands = tally, [], []
        #: By cluster, the judge of its requests.
        self.requests = {s: Requests(world, s, diary, tally, self._typed) for s in world.sites}
        diary.on_deletion += [each.forget for each in self.requests.values()]
        super().__init__(world, policy, diary, tally)
        self._terminal = Terminal(world, every="20s")

    def ask(self, action, machine, *, thinks=0, agrees=True, replaced=False, **options):
        """Types `repair` or `drain`, and answers its prompt after `thinks`.

        With `replaced`, another VM takes the node's name while the prompt waits.
        """
        world = self._world
        typed = TypedRequest(action, world.now, machine.name, self._named(machine))

        def at_the_prompt():
            typed.shown = world.now
            typed.seen |= self._named(machine)
            if replaced:
                world.clock.soon(self._replace, machine)
            world.host.sleep(thinks)
            typed.agreed = agrees
            return agrees

        typed.command = self._terminal.ask(
            action, machine, cluster=machine.world.id.name, at_the_prompt=at_the_prompt, **options
        )
        self._typed.append(typed)
        self._commands.append(typed.command)

    def cancel(self, target, site):
        """Types `cancel`, with a node's name or an incident's id."""
        self._commands.append(self._terminal.start_cancel(target, site.id.name))

    def witness(self, world, site, policy):
        return AskedWitness(world, site, policy, self.requests[site])

    def well_vms(self, world, site, policy):
        return AskedWellVms(world, site, policy, self.requests[site])

    def has_more_to_come(self):
        return not all(command.over for command in self._commands) or super().has_more_to_come()

    def is_at_rest(self):
        return not self._waiting() and super().is_at_rest()

    def check_the_end(self):
        super().check_the_end()
        for each in self.requests.values():
            each.check_the_end()
        for typed in self._typed:
            self._tally[f"{typed.action} exits: {typed.command.exit_code}"] += 1

    def _waiting(self):
        return [row for each in self.requests.values() for row in each.waiting()]

    def _replace(self, machine):
        if machine.exists:
            self._tally["on call: VM replaced at the prompt"] += 1
            machine.remove(node_lingers=0)
            machine.pool.add()

    @staticmethod
    def _named(machine):
        return {m for m in machine.world.machines if m.name == machine.name and m.exists}


class _RandomOnCall(OnCall):
    """Draws what the engineer does, and when."""

    def __init__(self, dice, world, policy, diary, tally):
        super().__init__(world, policy, diary, tally)
        self._dice, self._policy, self._diary, self._planned = dice, policy, diary, 0
        #: Whether they leave a request that is held to expire, which takes an hour.
        self._forgets = dice.random() < 0.1
        for _ in range(dice.choice((1, 1, 2, 3))):
            self._plan(dice.uniform(5, 400), dice.choice((self._repair, self._repair, self._drain)))
        for _ in range(dice.choice((0, 1, 1, 2))):
            self._plan(dice.uniform(20, dice.choice((150, 500))), self._cancel)
        if dice.random() < 0.25:
            world.clock.after("1m", self._watch_cards)
        if not self._forgets:
            world.clock.after("20m", self._withdraw)

    def has_more_to_come(self):
        return self._planned or (self._forgets and self._waiting()) or super().has_more_to_come()

    def _plan(self, seconds, deed, *args):
        def do():
            self._planned -= 1
            deed(*args)

        self._planned += 1
        self._world.clock.after(seconds, do)

    def _repair(self, machine=None):
        dice, machine = self._dice, machine or self._pick()
        step = dice.choice((None, None, None, *self._policy["repair"]["ladder"], "redeploy"))
        if dice.random() < 0.2 and not (machine.calls or machine.ailment):
            self.requests[machine.world].give_local_data(machine)
        if dice.random() < 0.2:
            machine.fates["restart"] = ["AllocationFailed"] * 3
        self._ask("repair", machine, step=step)
        if dice.random() < 0.15:
            self._plan(dice.uniform(0.1, 30), self._repair, machine)  # a colleague
        self._plan(dice.uniform(60, 300), self._approve, machine)

    def _drain(self):
        self._ask("drain", self._pick(), length=span(self._dice.choice(("1m", "4m", "9m"))))

    def _ask(self, action, machine, **options):
        dice = self._dice
        thinks, agrees = dice.choice((0, 0, 0, 0, 5, 5, 100, 100, 1000)), dice.random() < 0.95
        replaced = thinks >= 100 and dice.random() < 0.3
        if machine.node and not machine.node.cordoned:
            machine.add_pod("web", budgets=[Budget("web")] if dice.random() < 0.15 else [])
        self.ask(action, machine, thinks=thinks, agrees=agrees, replaced=replaced, **options)
        if dice.random() < 0.25:
            self._plan(thinks + dice.uniform(20, 150), self._cancel, machine)

    def _cancel(self, machine=None):
        dice, sites = self._dice, self._world.sites
        rows = [(s, row) for s in sites for row in self.requests[s].open.values()]
        if not (machine or rows):
            return
        site, row = (machine.world, None) if machine else dice.choice(rows)
        name = machine.name if machine else row["node"]
        target = row["id"] if row and dice.random() < 0.5 else name
        self.cancel(target, site)
        if dice.random() < 0.3:
            self._plan(dice.uniform(30, 300), self._resume, site, name)
        for event in (e for m in site.machines if m.name == name for e in m.events):
            if event.type in ("Reboot", "Redeploy", "Freeze") and dice.random() < 0.5:
                self._plan(dice.uniform(5, 60), self._postpone, event)

    def _postpone(self, event):
        """Azure moves an event whose drain has just been cancelled. It is still that event."""
        if event.status == "Scheduled":
            event.move("10m")

    def _watch_cards(self):
        """Stops the first repair that nobody asked for."""
        for site, requests in self.requests.items():
            for row in requests.open.values():
                if "attempts" in row and not row["requested"]:
                    self.cancel(row["id"], site)
                    self._plan(240, lambda: None)  # long enough for another to start
                    return
        self._world.clock.after("1m", self._watch_cards)

    def _resume(self, site, name):
        self._diary.resumed.add(f"pause|{site.id.key}||{name}")
        self._commands.append(self._terminal.start_resume(cluster=site.id.name, node=name))

    def _approve(self, machine):
        if not self._world.outages.of("table"):
            with suppress(Unreadable):
                self._world.operator.answer(machine, approved=self._dice.random() < 0.7)

    def _withdraw(self):
        for site, requests in self.requests.items():
            for row in requests.waiting():
                self.cancel(row["node"], site)
        self._world.clock.after("5m", self._withdraw)

    def _pick(self):
        machines = [m for site in self._world.sites for m in site.machines if m.exists]
        affected = [m for m in machines if m.ailment or m.events]
        return self._dice.choice(affected if affected and self._dice.random() < 0.5 else machines)
