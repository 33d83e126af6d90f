"""The connection to Hydra: config directories, the schema's defaults, and `_target_` objects.

Importing this module registers what the files in conf/ refer to, so that `compose` can read them.
"""

from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import OmegaConf

from ttp_lightning.config.fields import iterate_options
from ttp_lightning.config.schema import COMMAND_SCHEMAS
from ttp_lightning.config.search_path import BundledConfigsPlugin
from ttp_lightning.core.errors import UserError, format_error
from ttp_lightning.core.files import get_cache_directory, get_resource_directory


def get_config_directory() -> Path:
    """Return conf/, for Hydra to compose."""
    return get_resource_directory("conf")


def get_experiments_directory() -> Path:
    """Return experiments/, which is beside conf/."""
    return get_resource_directory("experiments")


def instantiate_object(config: dict[str, Any] | None, option: str) -> Any:
    """Return the object that `config` describes by `_target_`, or None if `config` is empty.

    Errors name `option`, the key of `config`.
    """
    if not config:
        return None
    try:
        return instantiate(config, _convert_="all")
    except InstantiationException as error:
        raise UserError(f"{option} is wrong: {format_error(error.__cause__ or error)}") from error


def _build_default_config(schema: type) -> dict[str, Any]:
    """Return the defaults of `schema` as an untyped Hydra config. pydantic checks the types."""
    options = dict(iterate_options(schema))
    groups = {key: option.default for key, option in options.items() if option.is_group}
    overlays = {key: option.default for key, option in getattr(schema, "OVERLAYS", {}).items()}
    config: dict[str, Any] = {
        "defaults": [
            *({name: choice} for name, choice in groups.items()),
            "_self_",
            *({name: choice} for name, choice in overlays.items()),
        ]
    }
    for key, option in options.items():
        parent, _, name = key.rpartition(".")
        if key not in groups and parent not in groups and not option.keys:
            node = config.setdefault(parent, {}) if parent else config
            node[name] = option.default
    return config


def _register_with_hydra() -> None:
    OmegaConf.register_new_resolver("ttp_cache", lambda: str(get_cache_directory()))
    Plugins.instance().register(BundledConfigsPlugin)
    for command, schema in COMMAND_SCHEMAS.items():
        ConfigStore.instance().store(f"{command}_options", _build_default_config(schema))


_register_with_hydra()
