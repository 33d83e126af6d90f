"""Registry of generator architectures, keyed by the name that configs and stored files use."""

from collections.abc import Callable, Mapping
from typing import Any

from ttp_lightning.core.errors import UserError, format_error
from ttp_lightning.models.generators.base import BaseGenerator
from ttp_lightning.models.generators.custom import CustomGenerator
from ttp_lightning.models.generators.pattern import PatternGenerator
from ttp_lightning.models.generators.resnet import ResNetGenerator

# A fixed table instead of import paths, so that these architectures load without `trust`.
ARCHITECTURES: dict[str, Callable[..., BaseGenerator]] = {
    "resnet": ResNetGenerator,
    "pattern": PatternGenerator,
}


def is_custom_generator(config: Mapping[str, Any]) -> bool:
    """Return whether `build_generator(config)` would import and call code that `config` names."""
    return "_target_" in config


def build_generator(config: Mapping[str, Any]) -> BaseGenerator:
    """Instantiate `_target_` or `architecture`, with the other keys as constructor arguments."""
    if is_custom_generator(config):
        return CustomGenerator(config)
    arguments = dict(config)
    name = arguments.pop("architecture", None)
    if name not in ARCHITECTURES:
        raise UserError(
            f"The generator architecture '{name}' is unknown. Use {' or '.join(ARCHITECTURES)}, "
            "or name your own nn.Module with method.generator._target_."
        )
    try:
        return ARCHITECTURES[name](**arguments)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"No generator fits {dict(config)}: {format_error(error)}") from error
