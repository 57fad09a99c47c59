"""Defines the error with which the command line refuses its input."""


class Unusable(Exception):
    """The arguments or the input cannot be used. The message names the cause; the exit is 2."""
