"""Errors that are shown to a person as a message, without a traceback."""


class InputError(ValueError):
    """A config, file or argument cannot be used. The message names the cause."""


class SolverError(RuntimeError):
    """An adaptive solver could not reach the end of its interval."""
