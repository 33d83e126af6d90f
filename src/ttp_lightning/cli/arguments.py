"""Conversion of command-line arguments to Hydra's override grammar."""

import os
import re
from collections.abc import Sequence

from hydra.core.override_parser.types import Quote, QuotedString

from ttp_lightning.config.fields import iterate_options
from ttp_lightning.config.schema import COMMAND_SCHEMAS
from ttp_lightning.core.errors import UserError

# Options whose values are paths or names, which Hydra's grammar would reject or read as numbers.
TEXT_OPTIONS = {
    key
    for schema in COMMAND_SCHEMAS.values()
    for key, option in iterate_options(schema)
    if option.quoted
} | {"attack.init"}


def convert_arguments(
    arguments: Sequence[str], sweeping: bool, forwarded_prefixes: tuple[str, ...] = ()
) -> list[str]:
    """Return `arguments` as Hydra overrides.

    Those that start with one of `forwarded_prefixes` become items of the `passed_on` option.
    """
    overrides = [_convert_argument(argument, sweeping) for argument in arguments]
    forwarded = [item for item in overrides if item.lstrip("+~").startswith(forwarded_prefixes)]
    if forwarded:
        items = ",".join(map(quote_text, forwarded))
        overrides[overrides.index(forwarded[0])] = f"passed_on=[{items}]"
    return [override for override in overrides if override not in forwarded]


def quote_text_option(argument: str, sweeping: bool) -> str:
    """Quote the value of a path or name option, or each item if it is a list or a sweep."""
    key, _, value = argument.partition("=")
    if key not in TEXT_OPTIONS or value == "null":
        return argument
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    is_sweep_function = sweeping and value.startswith(("range(", "choice("))
    # Unlike Path.exists before Python 3.14, this never raises, even for a name that is too long.
    is_existing_path = os.path.exists(value)  # noqa: PTH110
    if not is_existing_path and value.startswith("[") and value.endswith("]"):
        return f"{key}=[{_quote_items(value[1:-1])}]"
    if not is_existing_path and sweeping and "," in value and not is_sweep_function:
        return f"{key}={_quote_items(value)}"
    return argument if is_quoted or is_sweep_function else f"{key}={quote_text(value)}"


def quote_text(text: str) -> str:
    """Return `text` as a quoted string of Hydra's override grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def _convert_argument(argument: str, sweeping: bool) -> str:
    if argument.startswith(("attack=[", "method=[")):
        # Hydra would merge the files into one config.
        sweep_override = argument.replace("[", "").replace("]", "")
        raise UserError(f"{argument} selects several files. Write -m {sweep_override}")
    if argument.startswith("trainer."):
        # The schema has defaults for only a few of the Trainer's arguments.
        return f"++{argument}"
    return quote_text_option(argument, sweeping)


def _quote_items(text: str) -> str:
    """Quote each comma-separated item, unless `text` contains a nested list or quotes."""
    items = [item.strip() for item in text.split(",")]
    if any(not item or item[0] in "'\"[" for item in items):
        return text
    # Identifiers stay unquoted, so that a sweep's job labels match the command line.
    return ",".join(
        item if re.fullmatch(r"[a-z]\w*", item, re.ASCII) else quote_text(item) for item in items
    )
