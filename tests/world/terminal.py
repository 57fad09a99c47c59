"""The real commands, run by an operator against the world's table, on its clock."""

from dataclasses import dataclass, field
from functools import partial

from cli.commands import cancel, drain_several, pause_and_resume, repair_and_drain, status
from cli.deployment import Deployment
from cli.pause_scope import Scope
from cli.unusable import Unusable
from shared.alerts.error_alerts import alert_on_error
from shared.commands import take_requests
from shared.model.errors import Unavailable
from tests.world.clock import span
from tests.world.instances import Instance

_GROUP = "terminal"
_ANSWERS = "answers"


@dataclass(eq=False)
class Command:
    #: None while it runs, and if it was killed.
    exit_code: int | None = None
    data: dict = field(default_factory=dict)
    #: All that it printed.
    text: str = ""
    over: bool = False


class Terminal:
    """It is answered at its own pace too, since many tests slow app.alerts_every down."""

    def __init__(self, world, every="10s"):
        self._world, self._every = world, every
        world.host.instances[_GROUP] = []
        world.clock.soon(self._tick)

    def repair(self, machine, **options):
        return self.wait(self.ask("repair", machine, **options))

    def drain(self, machine, length="4h", **options):
        return self.wait(self.ask("drain", machine, length=span(length), **options))

    def drain_several(self, *machines, selector=None, length="4h", **options):
        names = [getattr(machine, "name", machine) for machine in machines]
        asked = self.ask("drain", None, batch=(names, selector), length=span(length), **options)
        return self.wait(asked)

    def cancel(self, target, cluster=None):
        return self.wait(self.start_cancel(target, cluster))

    def status(self):
        return self.wait(
            self._start("status", lambda deployment, _: status.status(deployment, None))
        )

    def pause(self, **scope):
        until = self._world.now + span("4h")
        pause = partial(pause_and_resume.pause, reason="a drill", until=until, drains=False)
        return self.wait(self._scoped(pause, **scope))

    def resume(self, **scope):
        return self.wait(self.start_resume(**scope))

    def start_resume(self, **scope):
        return self._scoped(pause_and_resume.resume, **scope)

    def ask(
        self, action, machine, *, cluster=None, at_the_prompt=lambda: True, batch=(), **options
    ):
        """`at_the_prompt` gives the answer, and may sleep with `world.host.sleep`."""

        def work(deployment, command):
            def agrees(plan):
                command.text += "".join(f"{line.text}\n" for line in plan)
                return at_the_prompt()

            name = getattr(machine, "name", machine)
            request = repair_and_drain.new_request(deployment, action, name, "a drill", **options)
            if batch:
                request = drain_several.as_batch(request, drain_several.checked(*batch), batch[1])
                return drain_several.ask(deployment, request, cluster, agrees)
            return repair_and_drain.ask(deployment, request, cluster, agrees)

        return self._start(f"{action} {machine}", work)

    def start_cancel(self, target, cluster=None):
        return self._start(
            f"cancel {target}",
            lambda deployment, _: cancel.cancel(deployment, target, cluster, "oops"),
        )

    def wait(self, command):
        self._world.run_until(lambda: command.over)
        return command

    def _scoped(self, act, cluster=None, pool=None, node=None):
        def work(deployment, _):
            return act(deployment, Scope.given(deployment, cluster, pool, node))

        return self._start(f"pause or resume {node or pool}", work)

    def _start(self, name, work):
        world, command = self._world, Command()
        process = Instance(world.host, world.clock, _GROUP)
        world.host.instances[_GROUP].append(process)
        deployment = Deployment(process.services, "ada", "", "", ())

        def run():
            world.clock.note("operator", f"runs {name}")
            try:
                report = work(deployment, command)
                command.exit_code, command.data = report.exit_code, report.data
                command.text += "\n".join([*(line.text for line in report.lines), *report.notes])
            except (Unusable, Unavailable) as error:
                command.exit_code = 2 if isinstance(error, Unusable) else 1
                command.text += str(error)
            finally:
                command.over = True
                world.clock.note("operator", f"{name} exits {command.exit_code}: {command.text!r}")

        world.clock.soon(world.host.run_in_background, process, run)
        return command

    def _tick(self):
        host = self._world.host
        if host.timers_on:
            if _ANSWERS not in host.instances:
                host.instances[_ANSWERS] = [Instance(host, self._world.clock, _ANSWERS)]
            instance = host.instances[_ANSWERS][0]
            for site in self._world.sites:
                arguments = instance.services, host.adapters["engine"], site.id
                host.run_in_background(instance, partial(_take_requests, *arguments))
        self._world.clock.after(self._every, self._tick)


def _take_requests(services, engine, cluster):
    with alert_on_error(services, cluster, "request"):
        take_requests.take(services, engine, cluster)
