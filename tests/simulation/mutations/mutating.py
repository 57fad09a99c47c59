"""Turns a scenario and a change to the app into a test."""

from contextlib import ExitStack
from unittest.mock import patch

from tests.simulation.judges import Judges
from tests.simulation.scenario import play_scenario


def mutation(invariant, *changes, policy="{}", judged_by=Judges):
    """Decorates a story that must pass as the app is, and break `invariant` under the changes."""

    def as_test(story):
        def test():
            sound = play_scenario(story, policy, judged_by)
            assert not sound.broken, sound.story
            with ExitStack() as mutated:
                for change in changes:
                    mutated.enter_context(change())
                mutant = play_scenario(story, policy, judged_by)
            assert mutant.broken == invariant, mutant.story
            print(mutant.detail)

        return test

    return as_test


def swap(owner, name, mutant):
    """Returns a change that puts `mutant` in the place of a module's or a class's attribute."""
    return lambda: patch.object(owner, name, mutant)


def remove(owner, name):
    """Returns a change after which the function does nothing, and returns None."""
    return swap(owner, name, lambda *args, **kwargs: None)


def wrap(owner, name, mutant):
    """Returns a change like `swap`'s, but `mutant` gets the real function as its first argument."""

    def change():
        real = getattr(owner, name)
        return patch.object(owner, name, lambda *args, **kwargs: mutant(real, *args, **kwargs))

    return change
