"""The building blocks of the schema: option declarations, value types and error messages."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

from omegaconf import MISSING
from pydantic import BeforeValidator, ConfigDict, Field, Strict, ValidationError, ValidationInfo

from ttp_lightning.core.eps import parse_eps
from ttp_lightning.core.trust import parse_trust

# A process uses one command's schema, so the validators are built on first use.
SCHEMA_CONFIG = ConfigDict(extra="forbid", validate_default=True, defer_build=True)
# The validation context of values from Hydra. `dataclasses.replace` validates without a context.
USER_INPUT = "user_input"
MAX_CROP_SIZE = 4096
# By pydantic's error type. The placeholders are keys of the error's `ctx`.
ERROR_REASONS = {
    "value_error": "{error}",
    "literal_error": "is unknown. Use {expected}.",
    "greater_than": "must be above {gt:g}.",
    "greater_than_equal": "must be {ge:g} or more.",
    "less_than_equal": "must be {le:g} or less.",
    "int_type": "must be an integer.",
    "float_type": "must be a number.",
    "bool_type": "must be true or false.",
    "string_type": "must be a single name or path.",
    "list_type": "must be a list, written as [a,b].",
    "dict_type": "must be a mapping, written as {{key:value}}.",
    "dataclass_type": "must be a mapping, written as {{key:value}}.",
    "unexpected_keyword_argument": "is not an option. Add --help to list the options.",
}


@dataclasses.dataclass(frozen=True)
class Option:
    """The declaration of one option."""

    default: Any
    # Empty for an internal option, which the help omits.
    description: str
    # False if the value as typed stays out of the hash that identifies an output directory: either
    # it does not affect the output, or its resolved value is hashed instead.
    hashed: bool = True
    # The value is a path or a name, which the command line quotes for Hydra.
    quoted: bool = False
    # `reproduce` accepts this option of `train`, and forwards it to the training runs.
    forwarded: bool = False
    # The value selects a file of the Hydra config group that has the option's name.
    is_group: bool = False
    # The value that the error message suggests if the option is missing.
    example: str = "..."
    # The predefined keys of an option that is an open mapping.
    keys: Mapping[str, "Option"] = dataclasses.field(default_factory=dict)


def declare_option(default: Any, description: str, **attributes: Any) -> Any:
    """Return the pydantic field of an option. `attributes` are those of `Option`.

    A `default` of MISSING makes the option required. For a group, `default` is a file's name.
    """
    option = Option(default, description, **attributes)
    field: Any
    if option.keys:
        field = Field({name: key.default for name, key in option.keys.items()})
    elif default == MISSING or (option.is_group and default is not None):
        field = Field()
    else:
        field = Field(default)
    field.metadata.append(option)
    return field


def iterate_options(schema: Any, prefix: str = "") -> Iterator[tuple[str, Option]]:
    """Yield the dotted key and the declaration of each option of `schema`, parents first."""
    for name, field in schema.__pydantic_fields__.items():
        key = prefix + name
        for option in field.metadata:
            if isinstance(option, Option):
                yield key, option
                yield from ((f"{key}.{child}", entry) for child, entry in option.keys.items())
        if dataclasses.is_dataclass(field.annotation):
            yield from iterate_options(field.annotation, f"{key}.")


def list_options(schema: type) -> dict[str, Option]:
    """Return the options of a command by dotted key, followed by its `OVERLAYS`."""
    return dict(iterate_options(schema)) | getattr(schema, "OVERLAYS", {})


def format_value(value: object) -> str:
    """Return `value` in the syntax of the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(format_value, value))}]"
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_missing_option(schema: type, key: str) -> str:
    """Return the error message for a required option that has no value."""
    option = list_options(schema).get(key)
    return f"An option is missing. Add {key}={option.example if option else '...'}"


def format_validation_error(schema: type, error: ValidationError) -> str:
    """Return one line with the option, the value and the remedy of the first failure."""
    details = error.errors()[0]
    key = ".".join(part for part in details["loc"] if isinstance(part, str))
    if details["type"] == "missing":
        return format_missing_option(schema, key)
    context = details.get("ctx", {})
    if "expected" in context:
        context["expected"] = context["expected"].replace("'", "")
    reason = ERROR_REASONS.get(details["type"], "is invalid.").format(**context)
    return f"{key}={format_value(details['input'])} {reason}"


def _convert_numeric_text(value: object) -> object:
    """Accept a number as text, which is what an environment variable interpolates to."""
    if isinstance(value, str):
        for number_type in (int, float):
            with suppress(ValueError):
                return number_type(value)
    return value


def _convert_boolean_text(value: object) -> object:
    words = dict.fromkeys(("true", "yes", "y", "on", "1"), True)
    words |= dict.fromkeys(("false", "no", "n", "off", "0"), False)
    return words.get(str(value).lower(), value)


def _convert_to_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) else value


def _convert_to_list(value: object) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _parse_auto_or_boolean(value: object) -> object:
    if value not in ("auto", True, False):
        raise ValueError("is unknown. Use auto, true or false.")
    return value


def _parse_auto_or_text_list(value: object) -> object:
    if value == "auto":
        return value
    items = _convert_to_list(value)
    if any(isinstance(item, list | dict | None) for item in items):
        raise ValueError("must be auto, a name or a list of names.")
    return list(map(str, items))


def _parse_crop_size(value: object) -> object:
    if str(value).lower() == "none":
        return None
    if value != "auto" and not (type(value) is int and 1 <= value <= MAX_CROP_SIZE):
        raise ValueError(f"is unknown. Use auto, none or a side length up to {MAX_CROP_SIZE}.")
    return value


def _parse_percentage(value: object, info: ValidationInfo) -> float:
    if isinstance(value, float) and info.context != USER_INPUT:
        return value
    text, key = str(value), info.field_name
    if not re.fullmatch(r"\d*\.?\d+%?", text) or (rate := float(text.removesuffix("%"))) > 100:
        raise ValueError(f"is not a percentage. Write one such as {key}=5%")
    if 0 < rate <= 1 and not text.endswith("%"):
        raise ValueError(
            f"could be a fraction or a percentage. Write {key}={100 * rate:g}% or {key}={rate:g}%"
        )
    return rate


def create_eps_validator(option_name: str) -> BeforeValidator:
    """Return the validator of a budget whose error messages name `option_name`."""
    return BeforeValidator(lambda value: parse_eps(value, option_name))


# Strict, because pydantic would otherwise accept true as 1, and 2.0 as an integer.
Integer = Annotated[int, Strict(), BeforeValidator(_convert_numeric_text)]
Count = Annotated[Integer, Field(ge=1)]
NonNegativeInteger = Annotated[Integer, Field(ge=0)]
Number = Annotated[float, Strict(), BeforeValidator(_convert_numeric_text)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
PositiveFraction = Annotated[Number, Field(gt=0, le=1)]
Boolean = Annotated[bool, Strict(), BeforeValidator(_convert_boolean_text)]
Text = Annotated[str, BeforeValidator(_convert_to_text)]
TextList = Annotated[list[Text], BeforeValidator(_convert_to_list)]
Eps = Annotated[int, create_eps_validator("eps")]
EpsList = Annotated[list[Eps], BeforeValidator(_convert_to_list)]
Percentage = Annotated[float, BeforeValidator(_parse_percentage)]
TrustValue = Annotated[bool | list[str], BeforeValidator(lambda value: parse_trust(value) or False)]
AutoOrBoolean = Annotated[Literal["auto"] | bool, BeforeValidator(_parse_auto_or_boolean)]
AutoOrTextList = Annotated[Literal["auto"] | list[str], BeforeValidator(_parse_auto_or_text_list)]
CropSize = Annotated[Literal["auto"] | int | None, BeforeValidator(_parse_crop_size)]
