"""Failures that a user can act on. The command line prints them without a traceback."""


class ProbeError(Exception):
    """Says what is wrong, where, and what to do next."""

    exit_code = 2


class Refused(ProbeError):
    """Bad usage or bad input, found before anything started."""


class Stopped(ProbeError):
    """The work stopped early, and the same command resumes it."""

    exit_code = 3


class OutOfMoney(Stopped):
    """A run has reached its ceiling, or its tier's budget."""
