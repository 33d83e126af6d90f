"""Resolving model names to pinned weights and class tables, and loading the models."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import timm
from timm.data import infer_imagenet_subset
from timm.models import PretrainedCfg, is_model_in_modules
from torch import nn

from ttp_lightning.core.classes import IMAGENET_1K, Target, get_class_table
from ttp_lightning.core.errors import Unavailable, UserError, format_error
from ttp_lightning.core.model_names import (
    ENSEMBLES,
    SHORT_NAMES,
    describe_unknown_model,
    is_custom_model,
)
from ttp_lightning.core.trust import Trust
from ttp_lightning.models.custom.cards import read_card, resolve_custom_name
from ttp_lightning.models.custom.loading import load_custom_model
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.published import PUBLISHED
from ttp_lightning.models.weights.timm_weights import fetch_weights, get_source_url, is_cached


def resolve_model_name(name: str) -> str:
    """Return the pinned name: timm's `architecture.tag`, a published name, or a custom model's."""
    if is_custom_model(name):
        return resolve_custom_name(name)
    if name in PUBLISHED or name in SHORT_NAMES:
        return SHORT_NAMES.get(name, name)
    config = _get_pretrained_config(name)
    return f"{config.architecture}.{config.tag}" if config.tag else name


def resolve_model_names(names: Iterable[object]) -> list[str]:
    """Return the pinned names without duplicates, with ensembles expanded to their members."""
    members = (member for name in map(str, names) for member in ENSEMBLES.get(name, [name]))
    return list(dict.fromkeys(map(resolve_model_name, members)))


def format_model_name(names: Iterable[str]) -> str:
    """Return the display name of one pinned model, or of several used as an ensemble."""
    names = list(names)
    for ensemble, members in ENSEMBLES.items():
        if sorted(names) == sorted(SHORT_NAMES[member] for member in members):
            return ensemble
    short_names = {pinned_name: short for short, pinned_name in SHORT_NAMES.items()}
    return "+".join(short_names.get(name, name.removeprefix(f"{Path.cwd()}/")) for name in names)


@cache
def remove_default_tag(name: str) -> str:
    """Return timm's `architecture.tag` as `architecture`, if that selects the same weights."""
    architecture = name.partition(".")[0]
    if name not in SHORT_NAMES.values() and not is_custom_model(name):
        with suppress(UserError):
            if resolve_model_name(architecture) == name:
                return architecture
    return name


def get_class_table_name(name: str) -> str | None:
    """Return the name of a model's class table, or None if it has no known classes."""
    if is_custom_model(name):
        return read_card(name).classes
    if name in PUBLISHED:
        return None if PUBLISHED[name].projection else IMAGENET_1K
    config = _get_pretrained_config(resolve_model_name(name))
    return infer_imagenet_subset({"num_classes": config.num_classes - (config.label_offset or 0)})


def get_shared_class_table(names: Iterable[str]) -> str | None:
    """Return the class table name common to the classifiers in `names`; raise if they differ."""
    tables = {table: name for name in names if (table := get_class_table_name(name))}
    if len(tables) > 1:
        description = " and ".join(
            f"{name} classifies {get_class_table(table)}" for table, name in tables.items()
        )
        raise UserError(f"discriminator: {description}. Choose models with the same classes.")
    return next(iter(tables), None)


def resolve_targets(models: Iterable[str], query: object) -> list[Target]:
    """Resolve `query` in the class table of `models`, or in ImageNet-1k if they have none."""
    return get_class_table(get_shared_class_table(models) or IMAGENET_1K).resolve_nonempty(query)


def resolve_victims(names: Iterable[object], table: str) -> list[str]:
    """Return the pinned names. Raise unless each victim has the class table `table`."""
    victims = resolve_model_names(names)
    for name in victims:
        if (victim_table := get_class_table_name(name)) != table:
            victim_classes = get_class_table(victim_table) if victim_table else "nothing"
            raise UserError(
                f"victims: {name} classifies {victim_classes}, and the target is among "
                f"{get_class_table(table)}. Choose a victim with the same classes, in the same "
                "order."
            )
    return victims


def load_model(name: str, trust: Trust = False) -> FrozenModel:
    """Return the pretrained model in float32, downloading its weights on first use."""
    if is_custom_model(name):
        return load_custom_model(resolve_custom_name(name), trust)
    if name in PUBLISHED:
        return PUBLISHED[name].load(name, trust)
    name = resolve_model_name(name)
    config = _get_pretrained_config(name)
    try:
        overlay = fetch_weights(config)
        network = timm.create_model(
            name,
            pretrained=True,
            pretrained_cfg_overlay=overlay,
            **_get_dynamic_size_arguments(config),
        )
    except Exception as error:  # The download layers share no narrower base class.
        raise Unavailable(
            f"The weights of {name} could not be loaded: {format_error(error)}\n"
            f"Check that this machine reaches {get_source_url(config)}, or load the model on one "
            "that does and copy its cache (HF_HOME, by default ~/.cache/huggingface) here."
        ) from error
    return _freeze_network(network, name, config)


def build_untrained_model(name: str) -> FrozenModel:
    """Return the model with random weights, to count FLOPs. A custom model counts as ResNet-50."""
    name = resolve_model_name("resnet50") if is_custom_model(name) else name
    if name in PUBLISHED:
        return FrozenModel(PUBLISHED[name].build_network(), name, (0.0,) * 3, (1.0,) * 3)
    config = _get_pretrained_config(name)
    return _freeze_network(
        timm.create_model(name, **_get_dynamic_size_arguments(config)), name, config
    )


def describe_missing_weights(name: str, trust: Trust = False) -> str | None:
    """Return what must happen before a pinned model can load, or None. Makes no request."""
    if is_custom_model(name):
        return None
    if name in PUBLISHED:
        return PUBLISHED[name].file.describe_missing(trust, [name])
    config = _get_pretrained_config(name)
    return None if is_cached(config) else f"to be downloaded from {get_source_url(config)}"


def _freeze_network(network: nn.Module, name: str, config: PretrainedCfg) -> FrozenModel:
    if _get_dynamic_size_arguments(config):
        return FrozenModel(network, name, config.mean, config.std)
    size, fixed_size = config.input_size[-1], config.fixed_input_size
    return FrozenModel(network, name, config.mean, config.std, size, fixed_size)


def _get_dynamic_size_arguments(config: PretrainedCfg) -> dict[str, Any]:
    """Let headless ViTs accept any size: DINOv2's native 518 pixels cost 6× as much as 224."""
    is_vit = is_model_in_modules(config.architecture or "", ["vision_transformer"])
    if is_vit and config.num_classes == 0:
        return {"dynamic_img_size": True, "dynamic_img_pad": True}
    return {}


@cache
def _get_pretrained_config(name: str) -> PretrainedCfg:
    pretrained_names = timm.list_pretrained()
    if name in pretrained_names or name in {entry.partition(".")[0] for entry in pretrained_names}:
        config = timm.get_pretrained_cfg(name)
        if config is not None and config.has_weights:
            return config
    raise UserError(f"'{name}' {describe_unknown_model(name, pretrained_names)}")
