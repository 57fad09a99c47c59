"""Microsoft's orchestration executor, set up as the Functions provider sets it up."""

import logging
from functools import partial

from azure.durable_functions.internal.serialization import DEFAULT_FUNCTIONS_DATA_CONVERTER
from durabletask import task, worker

from tests.world.functions import ORCHESTRATORS

_quiet = logging.Logger("executor", logging.CRITICAL)
_registry = worker._Registry()
for _name, _code in ORCHESTRATORS.items():
    _registry.add_named_orchestrator(_name, _code)


def _executor():
    return worker._OrchestrationExecutor(_registry, _quiet, DEFAULT_FUNCTIONS_DATA_CONVERTER)


def replay(instance, old_events, new_events):
    """The actions of a worker that has only the history to go by."""
    return _traceless(_executor().execute(instance, old_events, new_events).actions)


class Session:
    """One execution kept in memory, which spares a replay from the start for every event."""

    def __init__(self, instance):
        self._executor = _executor()
        self._executor._orchestration_name = instance
        self._context = worker._RuntimeOrchestrationContext(
            instance, _registry, DEFAULT_FUNCTIONS_DATA_CONVERTER
        )
        self._context._is_replaying = False

    @property
    def custom_status(self):
        return self._context._encoded_custom_status

    def feed(self, events):
        try:
            for event in events:
                self._executor.process_event(self._context, event)
        except task.TaskFailedError as error:  # any other error is a bug, and fails the test
            self._context.set_failed(error)
        return _traceless(self._context.get_actions())


class Inherited:
    """An execution whose history other code made, so that every turn is a real replay."""

    custom_status = None

    def __init__(self, instance, history):
        self.feed = partial(replay, instance, history)


def _traceless(actions):
    for action in actions:
        if action.completeOrchestration.HasField("failureDetails"):
            action.completeOrchestration.failureDetails.ClearField("stackTrace")
    return actions
