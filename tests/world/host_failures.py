"""A host that fails under a VM, and what Azure says and does about it."""


class HostFailure:
    """The VM is really down, though ARM goes on showing the last power state that it knew.

    It boots only on another host: after a redeploy, or when Azure heals it. Resource Health says
    nothing if `reported_after` is None, and Azure never heals it if `heals_after` is.
    """

    def __init__(self, machine, *, reported_after="1m", heals_after=None):
        self._machine, self._grid = machine, machine.world.grid
        #: When Resource Health said that the VM is unavailable.
        self.reported = None
        machine.clock.note(machine.name, "its host fails")
        machine.host_failure = self
        machine.go_down()
        if reported_after is not None:
            machine.clock.after(reported_after, self._report)
        if heals_after is not None:
            machine.clock.after(heals_after, self.heal)

    def heal(self):
        """Azure moves the VM to another host. One that is stopped stays so."""
        machine = self._machine
        if machine.host_failure is self and machine.exists:
            machine.clock.note(machine.name, "Azure moves it to another host")
            self.end()
            if machine.power == "running":
                machine.reboot("redeploy", 0)

    def end(self):
        machine = self._machine
        machine.host_failure = None
        if self.reported:
            machine.clock.after(machine.takes["boot"], self._report_end)

    def _report(self):
        if self._machine.host_failure is self and self._machine.exists:
            self.reported = self._machine.clock.now
            self._grid.report_health(self._machine, "Unavailable", context="Platform Initiated")

    def _report_end(self):
        if not self._machine.host_failure:
            self._grid.report_health(self._machine, "Available")
