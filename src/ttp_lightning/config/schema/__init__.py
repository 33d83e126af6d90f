"""Every option of every command, with its type, default and description: one module per command.

Hydra's defaults, `--help` and docs/options.md are generated from these classes. The docstring of a
command's class heads its help.
"""

from collections.abc import Mapping

from omegaconf import DictConfig, MissingMandatoryValue, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import TypeAdapter, ValidationError

from ttp_lightning.config.fields import (
    USER_INPUT,
    format_missing_option,
    format_validation_error,
    iterate_options,
)
from ttp_lightning.config.schema.audit import AuditDataSettings, AuditSettings
from ttp_lightning.config.schema.dashboard import DashboardSettings
from ttp_lightning.config.schema.evaluate import EvaluateSettings
from ttp_lightning.config.schema.export import ExportSettings
from ttp_lightning.config.schema.generate import GenerateSettings
from ttp_lightning.config.schema.report import ReportSettings
from ttp_lightning.config.schema.reproduce import ReproduceDataSettings, ReproduceSettings
from ttp_lightning.config.schema.shared import DataSettings
from ttp_lightning.config.schema.train import MethodSettings, TrainDataSettings, TrainSettings
from ttp_lightning.core.errors import UserError, format_error

__all__ = [
    "COMMAND_SCHEMAS",
    "AuditDataSettings",
    "AuditSettings",
    "DashboardSettings",
    "DataSettings",
    "EvaluateSettings",
    "ExportSettings",
    "GenerateSettings",
    "MethodSettings",
    "ReportSettings",
    "ReproduceDataSettings",
    "ReproduceSettings",
    "TrainDataSettings",
    "TrainSettings",
    "list_forwarded_prefixes",
    "list_unhashed_keys",
    "read_settings",
    "require_at_least",
]

COMMAND_SCHEMAS: dict[str, type] = {
    "train": TrainSettings,
    "evaluate": EvaluateSettings,
    "audit": AuditSettings,
    "generate": GenerateSettings,
    "report": ReportSettings,
    "export": ExportSettings,
    "reproduce": ReproduceSettings,
    "dashboard": DashboardSettings,
}


def read_settings[Settings](config: DictConfig, schema: type[Settings]) -> Settings:
    """Resolve and validate a composed Hydra config. Raises UserError for the first bad option."""
    try:
        values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        return TypeAdapter(schema).validate_python(values, context=USER_INPUT)
    except MissingMandatoryValue as error:
        raise UserError(format_missing_option(schema, str(error.full_key))) from error
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {format_error(error)}") from error
    except ValidationError as error:
        raise UserError(format_validation_error(schema, error)) from error


def list_unhashed_keys(schema: type) -> tuple[str, ...]:
    """Return the dotted keys of the options of `schema` that are declared with hashed=False."""
    return tuple(key for key, option in iterate_options(schema) if not option.hashed)


def list_forwarded_prefixes() -> tuple[str, ...]:
    """Return the prefixes of the overrides that `reproduce` forwards to its runs and attacks."""
    keys = [key for key, option in iterate_options(TrainSettings) if option.forwarded]
    return ("trainer.", "method.", "attack.", *(f"{key}=" for key in keys))


def require_at_least(minimum: int, options: Mapping[str, object]) -> None:
    """Raise UserError unless each value of `options` is None or an integer from `minimum` up."""
    for name, value in options.items():
        if value is not None and not (type(value) is int and value >= minimum):
            raise UserError(f"{name}={value} must be an integer, {minimum} or more.")
