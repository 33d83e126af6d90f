"""Composing a command's config from Python arguments, in isolation from the caller's Hydra."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import DictConfig, ListConfig, open_dict
from omegaconf.errors import OmegaConfBaseException
from torch import Tensor

from ttp_lightning.api.validation import describe_value, parse_file_path
from ttp_lightning.cli.arguments import quote_text
from ttp_lightning.config.fields import list_options
from ttp_lightning.config.loading import get_config_directory
from ttp_lightning.config.schema import COMMAND_SCHEMAS
from ttp_lightning.core.errors import UserError

# Hydra would merge several files of these groups into one config.
SINGLE_CHOICE_GROUPS = ("method", "attack", "logger")


@contextmanager
def compose_config(command: str, overrides: list[str]) -> Iterator[DictConfig]:
    """Yield the config of `command`. Resolve it inside the block, where `${hydra:…}` is defined."""
    with _isolate_hydra(), initialize_config_dir(str(get_config_directory()), command, "1.3"):
        try:
            config = compose(command, overrides, return_hydra_config=True)
            HydraConfig.instance().set_config(config)
            with open_dict(config):
                del config["hydra"]
            yield config
        except (HydraException, OmegaConfBaseException, ValueError) as error:
            reason = str(error).partition("Config search path:")[0].strip() or error.__cause__
            raise UserError(f"An option is invalid. {reason}") from error


def format_search_path(config_dir: str | Path | None) -> list[str]:
    """Return the overrides that add `config_dir` to the search path, as --config-dir does."""
    if config_dir is None:
        return []
    directory = parse_file_path(config_dir, "config_dir").absolute()
    if not directory.is_dir():
        raise UserError(f"config_dir={config_dir} is not a directory.")
    return [f"hydra.searchpath=[{quote_text(f'file://{directory}')}]"]


def format_overrides(command: str, options: Mapping[str, Any]) -> list[str]:
    """Return `options` in Hydra's grammar. A mapping is merged into the option of its key.

    For a config group, a name or a list selects files, and None keeps the default.
    """
    schema_options = list_options(COMMAND_SCHEMAS[command])
    overrides = []
    for key, value in options.items():
        if isinstance(value, Mapping):
            items = {f"{key}.{name}": item for name, item in value.items()}
            overrides += [_format_override(name, item) for name, item in items.items()]
        elif key not in schema_options or not schema_options[key].is_group:
            overrides.append(_format_override(key, value))
        elif value is not None:
            if key in SINGLE_CHOICE_GROUPS and not isinstance(value, str):
                raise UserError(f"{key} must be one name or a dict, not {describe_value(value)}.")
            overrides.append(f"{key}={_format_value(value, key)}")
    return overrides


def _format_override(key: str, value: object) -> str:
    # "++" also adds a key. The schema or the constructor that receives it rejects an unknown one.
    return f"++{_require_key(key)}={_format_value(value, key)}"


def _require_key(key: object) -> str:
    if not re.fullmatch(r"[\w.-]+", str(key), re.ASCII):
        raise UserError(f"{key!r} is not a valid option name.")
    return str(key)


def _format_value(value: object, key: str) -> str:
    match value:
        case Tensor() | np.ndarray() | np.generic():
            return _format_value(value.tolist(), key)
        case None:
            return "null"
        case bool() | int() | float():
            return str(value).lower()
        case str() | os.PathLike():
            return quote_text(os.fsdecode(value))
        case type():
            return quote_text(f"{value.__module__}.{value.__qualname__}")
        case Mapping():
            items = (
                f"{_require_key(k)}:{_format_value(v, f'{key}.{k}')}" for k, v in value.items()
            )
            return f"{{{','.join(items)}}}"
        case list() | tuple() | range() | ListConfig():
            return f"[{','.join(_format_value(item, key) for item in value)}]"
    raise UserError(
        f"{key} cannot be {describe_value(value)}, because options must be storable in "
        'config.yaml. Describe an object as {"_target_": CLASS, ...}, and a model by its name or '
        "card."
    )


@contextmanager
def _isolate_hydra() -> Iterator[None]:
    """Hide the caller's Hydra singletons and config groups inside the block."""
    store = ConfigStore.instance()
    # Hydra would read an option that has the name of a caller's group as a choice of that group.
    configs = {k: v for k, v in store.repo.items() if k == "hydra" or not isinstance(v, dict)}
    with patch.dict(Singleton._instances), patch.object(store, "repo", configs):
        for singleton in (GlobalHydra, HydraConfig, JobRuntime, VersionBase):
            Singleton._instances.pop(singleton, None)
        yield
