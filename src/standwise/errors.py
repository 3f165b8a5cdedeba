"""The errors that a user can act on."""


class StandwiseError(Exception):
    """A failure whose message names its cause; the command prints it without a traceback."""


class InputError(StandwiseError, ValueError):
    """A file, setting or argument is unusable. The message gives the value, rule and cure."""
