"""Validation of `eps`. Separate from budget.py, which imports torch."""

from ttp_lightning.core.errors import UserError


def parse_eps(value: object, option_name: str = "eps") -> int:
    """Return `value` as a count of 8-bit levels from 1 to 255. Errors name `option_name`."""
    if type(value) is int or type(value) is float:
        if 1 <= value <= 255 and value == int(value):
            return int(value)
        if 0 < value < 1:
            raise UserError(
                f"{option_name}={value} looks like a fraction of the [0, 1] range, but eps counts "
                f"8-bit levels. Use {option_name}={max(1, round(value * 255))}; the paper uses 16."
            )
    raise UserError(
        f"{option_name}={value} is not a budget. Use an integer count of 8-bit levels from 1 to "
        f"255, such as {option_name}=16."
    )
