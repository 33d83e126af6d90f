"""The errors that commands print without a traceback."""


class UserError(Exception):
    """An error that the user can correct. The message states the cause and the fix."""

    exit_code = 1


class RateTooHigh(UserError):
    """The evaluation completed, and a target rate exceeds `fail_above`."""

    exit_code = 3


class Inconclusive(UserError):
    """The evaluation completed, and its results cannot decide the `fail_above` gate."""

    exit_code = 4


class Unavailable(UserError):
    """Weights, images or an optional dependency are missing. `reproduce` skips those rows."""


class NotTrusted(Unavailable):
    """Loading a model or file could execute code, and the `trust` option does not cover it."""


def format_error(error: BaseException) -> str:
    """Return the first line of `error`, or the type name, for use inside a UserError message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
