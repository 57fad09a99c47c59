"""The app's thread pools on the stepped clock. A task runs at once, until it has to wait."""

from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context

from tests.world.clock import span, spawn
from tests.world.wire import Crash, Hang


class Task(Future):
    def __init__(self, host):
        super().__init__()
        self._host, self._wakers = host, []
        self.hangs = False

    def start(self, work, unfinished):
        invocation, stack = self._host.stack[-1], self._host.stack

        def run():
            stack.append(invocation)
            unfinished.append(self)
            try:
                self.set_result(work())
            except Hang:
                self.hangs = True
            except AssertionError:  # the world's or a test's own, which the app must not catch
                raise
            except Crash as crash:
                self._host.take_down(invocation.instance, f"in {invocation.function}")
                self._done_callbacks.clear()  # its process is gone
                if not self.done():
                    self.set_exception(crash)
            except Exception as error:
                with suppress(Crash):  # in a callback, which has taken the instance down
                    self.set_exception(error)
            finally:
                unfinished.remove(self)
                stack.pop()
            for wake in self._wakers:
                wake()

        self.set_running_or_notify_cancel()
        spawn(run)
        self._host.check_alive()
        return self

    def join(self, timeout=None):
        if not (self.done() or timeout == 0 or (self.hangs and timeout is None)):
            self._host.sleep(timeout, self._wakers)
        self._host.check_alive()

    def result(self, timeout=None):
        self.join(timeout)
        return super().result(0)


def patches(host):
    """What stands in for `submit`, `shutdown` and `concurrent.futures.wait`."""

    def submit(pool, work, /, *args, **kwargs):
        unfinished = vars(pool).setdefault("unfinished", [])
        context = copy_context()
        return Task(host).start(lambda: context.run(work, *args, **kwargs), unfinished)

    def shutdown(pool, wait=True, **_):
        for task in list(vars(pool).get("unfinished", ())) if wait and not host.ending else ():
            task.join()

    def wait(futures, timeout):
        end = None if timeout is None else host.now + span(timeout)
        for future in futures:
            left = None if end is None else max(0, (end - host.now).total_seconds())
            if not (future.done() or left == 0 or getattr(future, "hangs", False)):
                wakers = []
                future.add_done_callback(lambda _, wakers=wakers: wakers[0]())
                host.sleep(left, wakers)
        host.check_alive()

    return submit, shutdown, wait
