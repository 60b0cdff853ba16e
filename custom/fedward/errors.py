"""Errors that reach the user as a message, never as a traceback."""


class FedwardError(Exception):
    """Something failed for a known cause. The message gives the cause and the remedy."""

    exit_status = 1


class InputError(FedwardError):
    """The user's input is wrong.

    The message may name a hospital's files, so it is for local use: the gate never sends it.
    """

    exit_status = 2


class Damaged(InputError):
    """One of fedward's own files is missing, cut short or changed."""
