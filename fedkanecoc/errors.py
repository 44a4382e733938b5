"""The one error type that is shown to people as a message, without a traceback."""


class RunError(ValueError):
    """A run cannot start or go on. The message names the cause and what to change."""
