"""The method options whose defaults depend on stored files, the surrogates or the device."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ttp_lightning.config.schema import MethodSettings, TrainSettings
from ttp_lightning.core.errors import UserError
from ttp_lightning.models.custom.cards import get_custom_input_size
from ttp_lightning.models.frozen import PAPER_SIZE
from ttp_lightning.models.generators import ARCHITECTURES, is_custom_generator
from ttp_lightning.models.generators.custom import list_parameter_names
from ttp_lightning.models.registry import get_class_table_name, resolve_model_names
from ttp_lightning.storage import migrations
from ttp_lightning.storage.generator_file import TrainedGenerator
from ttp_lightning.training.initial_weights import get_conditioned_design

DEFAULT_METHOD = "ttp_fast"
# Keeps the tile's levels with cells of up to this many pixels.
TILE_SIDE_MULTIPLE = 16
# In multiples of method.batch_size. The run length is fixed in images, so a larger batch would
# leave each target too few optimizer steps.
MAX_BATCHES_PER_TARGET = 4


def resolve_settings(
    settings: TrainSettings, init: TrainedGenerator | None, stored: Mapping[str, Any]
) -> TrainSettings:
    """Fill in the defaults that come from `init`, from a stored run and from the surrogates."""
    surrogates, method = resolve_model_names(settings.discriminator), settings.method
    stored_method = stored.get("method", {})
    if init is not None and method.is_multi_target:
        method = migrations.adopt_architecture(method, method.name, get_conditioned_design(init))
    elif init is not None:
        method = migrations.adopt_architecture(method, init.method, init.perturber.design)
    method = resolve_custom_generator(migrations.restore_method(method, stored_method))
    if find_feature_model(surrogates) is None:
        method = replace(method, feature_terms=None)  # Unused, so it must not enter the run hash.
    custom_size = get_custom_input_size(surrogates)
    size = settings.data.size or custom_size or PAPER_SIZE
    # Other surrogates' generators are used at 224 pixels, whatever size they are trained at.
    if custom_size and not migrations.predates_scaling(method, stored_method):
        scaled = scale_to_input_size(method, size)
        init_tile = init.perturber.generator.tile_side if init else None
        keeps_tile = init_tile == method.generator.get("tile")
        method = replace(scaled, generator=method.generator) if keeps_tile else scaled
    return replace(settings, method=method, data=replace(settings.data, size=size))


def find_feature_model(names: Sequence[str]) -> str | None:
    """Return the first model in `names` that has no classifier."""
    return next((name for name in names if not get_class_table_name(name)), None)


def resolve_custom_generator(method: MethodSettings) -> MethodSettings:
    """Remove what a `_target_` generator inherits from a built-in one and cannot use.

    Hydra merges a mapping into the parent method's. An inherited key is kept only if the
    constructor has a parameter of that name, and its value is not None.
    """
    if not is_custom_generator(method.generator):
        return method
    if method.is_multi_target:
        raise UserError(
            f"method={method.name} needs a class-conditioned generator, and "
            "method.generator._target_ gets no class. Use method=ttp_fast, which trains one "
            "generator for each target."
        )
    config = dict(method.generator)
    if architecture := ARCHITECTURES.get(config.pop("architecture", "")):
        accepted_names = list_parameter_names(config["_target_"])
        for name in inspect.signature(architecture).parameters:
            if name not in accepted_names or config.get(name) is None:
                config.pop(name, None)
    return replace(method, generator=config, photo_start=None)


def scale_to_input_size(method: MethodSettings, size: int) -> MethodSettings:
    """Adapt the default tile and window, which are for 224 pixels, to images of `size` pixels.

    The tile keeps its fraction of the image. The window keeps at least its side in pixels, because
    a smaller input would leave the surrogate's last layers almost no spatial extent.
    """
    if method.auto_scale is False or size == PAPER_SIZE:
        return method
    defaults = migrations.read_current_defaults(DEFAULT_METHOD)
    assert defaults is not None
    generator, window = dict(method.generator), method.window
    if (
        not is_custom_generator(generator)
        and generator.get("tile") == defaults["generator"]["tile"]
    ):
        multiple_count = math.ceil(generator["tile"] * size / PAPER_SIZE / TILE_SIDE_MULTIPLE)
        generator["tile"] = TILE_SIDE_MULTIPLE * multiple_count
    if window == defaults["window"]:
        window = min(1.0, window * max(1.0, PAPER_SIZE / size))
    return replace(method, generator=generator, window=window)


def select_batch_size(
    method: MethodSettings, is_cuda: bool, target_count: int, batches_per_step: int
) -> int:
    """Return the default batch size. `batches_per_step` counts ranks and accumulated batches."""
    if not is_cuda or method.cuda_batch_size is None:
        return method.batch_size
    batch_count = max(1, MAX_BATCHES_PER_TARGET * target_count // batches_per_step)
    return min(method.cuda_batch_size, batch_count * method.batch_size)


def resolve_run_length(
    method: MethodSettings, target_count: int, images_per_step: int
) -> MethodSettings:
    """Set `steps`, unless it is set, to give each target `steps_per_target` batches."""
    if method.steps is not None or method.steps_per_target is None:
        return method
    image_count = method.steps_per_target * method.batch_size * target_count
    return replace(method, steps=math.ceil(image_count / images_per_step))
