"""Everything that only files from earlier releases need. tests/stored/ holds samples of them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import Container, OmegaConf

from ttp_lightning.config.schema import MethodSettings
from ttp_lightning.core.digest import compute_digest, compute_file_digest
from ttp_lightning.core.files import get_resource_directory
from ttp_lightning.core.model_names import is_custom_model
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.splits import TrainingImages
from ttp_lightning.data.starter import list_crops
from ttp_lightning.models.custom.cards import read_card

# By the results format version that introduced them.
ADDED_RECORD_FIELDS = {
    2: (
        *("variant", "sample", "images_stamp", "undefended_correct", "attacked_correct"),
        *("rms_change", "seconds", "size", "noise_hits", "noise_correct", "most_affected"),
        *("examples", "versions"),
    ),
    3: (
        *("crop", "sample_check", "excluded", "victim_identity", "identity", "example_limit"),
        *("dataset_identity", "surrogate_digest"),
    ),
    4: ("new_hits",),
}
LEGACY_STARTER_VALIDATION = "starter crops of 3 held-out scikit-image photos"
LEGACY_STARTER_SOURCES = "starter crops of 8 scikit-image photos"
LEGACY_STARTER_WEIGHTS = {
    **{"astronaut.png": 5, "motorcycle_left.png": 5, "chelsea.png": 3},
    **dict.fromkeys(("ihc.png", "grass.png", "gravel.png", "coins.png", "brick.png"), 1),
}
LEGACY_CARD_FIELDS = (
    *("classes", "timm", "hugging_face", "exported", "factory", "weights", "size", "mean", "std"),
)
# `variant.recipe` hashes these even when they are None.
LEGACY_METHOD_FIELDS = (
    *("smoothing", "warp", "steps", "epochs", "train_eps", "revision", "scales", "photo_start"),
    *("reuse", "target_images", "int8", "feature_terms"),
)
# These hold `_target_` names, so they are never read from a run's config.yaml.
CODE_FIELDS = ("views", "terms", "feature_terms")
FIRST_ARCHIVED_REVISION = 3
MISSING: Any = object()


def upgrade_record(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored record's fields, with the values that its format version implies."""
    if not is_crop_implied(fields["format_version"]):
        return dict(fields)
    is_starter = fields["images"] == LEGACY_STARTER_VALIDATION
    return {**fields, "crop": "center", "sample_check": is_starter}


def downgrade_record(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that exist in the record's format version, to write it back unchanged."""
    later_fields = {
        name
        for version, names in ADDED_RECORD_FIELDS.items()
        if version > fields["format_version"]
        for name in names
    }
    return {name: value for name, value in fields.items() if name not in later_fields}


def is_crop_implied(format_version: int) -> bool:
    """Return whether records of this version predate the `data.crop` option."""
    return format_version < 3


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Add `warmup`, in place, to the optimizer's parameter groups that predate it."""
    for optimizer_state in checkpoint.get("optimizer_states", ()):
        for group in optimizer_state["param_groups"]:
            group.setdefault("warmup", 0.0)


def read_archived_defaults(name: str, revision: object) -> dict[str, Any] | None:
    """Return the defaults that method `name` had at `revision`, if methods/ has them."""
    file = files("ttp_lightning.storage") / "methods" / f"{name}-{revision}.yaml"
    if file.is_file():
        return yaml.safe_load(file.read_bytes())
    # A method that extends another has its parent's revision.
    return _merge_parent(
        _read_method_file(name), partial(read_archived_defaults, revision=revision)
    )


def read_current_defaults(name: str) -> dict[str, Any] | None:
    """Return the defaults of the method `name` in conf/method/, with those that it inherits."""
    values = _read_method_file(name)
    return _merge_parent(values, read_current_defaults) or values or None


def restore_method(method: MethodSettings, stored: Mapping[str, Any]) -> MethodSettings:
    """Apply the overrides in `method` to the defaults of the revision that a stored run has."""
    if stored.get("name") != method.name or stored.get("revision") == method.revision:
        return method
    old_defaults = read_archived_defaults(method.name, stored.get("revision"))
    if old_defaults is None:
        if (oldest := read_archived_defaults(method.name, FIRST_ARCHIVED_REVISION)) is None:
            return method
        # Earlier revisions had the same views and terms. Their other defaults were not archived.
        old_defaults = {key: value for key, value in stored.items() if key in oldest}
        # No earlier revision had a `_target_` elsewhere, and config.yaml must not add one.
        if _has_target({key: old_defaults[key] for key in old_defaults.keys() - CODE_FIELDS}):
            return method
        old_defaults |= {key: oldest[key] for key in CODE_FIELDS if stored.get(key)}
    return _rebase_method(method, old_defaults, stored)


def adopt_architecture(
    method: MethodSettings, method_name: str, architecture_config: Mapping[str, Any]
) -> MethodSettings:
    """Take the defaults for the architecture from an `init=` generator of any revision."""
    if method_name != method.name or method.revision is None:
        return method
    rebased = _rebase_method(method, {**asdict(method), **architecture_config}, {})
    return replace(method, **{key: getattr(rebased, key) for key in architecture_config})


def predates_scaling(method: MethodSettings, stored: Mapping[str, Any]) -> bool:
    """Return whether a stored run has the unscaled tile and window of `method` by default."""
    return (
        stored.get("auto_scale") is None
        and stored.get("window") == method.window
        and stored.get("generator", {}).get("tile") == method.generator.get("tile")
    )


def restore_sources(
    images: TrainingImages, resolved: Mapping[str, Any]
) -> tuple[TrainingImages, str]:
    """Return `images` with a stored run's earlier starter crops, if it used them.

    The second value is `resolved.sources` for config.yaml, which selects the same crops again.
    """
    pattern = rf"([\d,]+) {LEGACY_STARTER_SOURCES} \(\w+\)"
    match = re.fullmatch(pattern, str(resolved.get("sources")))
    if match is None or not images.sources.is_starter:
        return images, str(images.sources)
    crops = list_crops(LEGACY_STARTER_WEIGHTS, int(match[1].replace(",", "")))
    return replace(images, sources=ImageSet(crops, LEGACY_STARTER_SOURCES)), match[0]


def read_legacy_inputs(resolved: Mapping[str, Any]) -> dict[str, object]:
    """Return what a config.yaml without an `identity` records about the input files."""
    models = {name: value for name, value in resolved.items() if is_custom_model(name)}
    # The descriptions of image sets end with "(digest)".
    images = {
        key: str(resolved.get(key)).rpartition("(")[2].removesuffix(")")
        for key in ("sources", "targets")
    }
    return {"discriminator": resolved.get("discriminator"), **models, **images}


def compute_legacy_inputs(
    surrogate_names: Sequence[str], sources: ImageSet, targets: ImageSet | None
) -> dict[str, object]:
    """Return the counterpart of `read_legacy_inputs`. It covers image names, but not content."""
    return {
        "discriminator": ",".join(surrogate_names),
        **{
            name: _compute_legacy_card_digest(name)
            for name in surrogate_names
            if is_custom_model(name)
        },
        "sources": _compute_legacy_images_digest(sources),
        "targets": "derived" if targets is None else _compute_legacy_images_digest(targets),
    }


def _compute_legacy_images_digest(images: ImageSet) -> str:
    return compute_digest([images.origin, *(sample.name for sample in images.samples)])


def _compute_legacy_card_digest(name: str) -> str:
    card = read_card(name)
    hub_files = Path(card.hugging_face).glob("*.safetensors") if card.hugging_face else ()
    paths = filter(None, (card.weights, card.exported, *sorted(hub_files)))
    fields = {field: getattr(card, field) for field in LEGACY_CARD_FIELDS}
    return compute_digest([fields, [compute_file_digest(path) for path in paths]])


def _has_target(config: object) -> bool:
    if isinstance(config, Mapping):
        return "_target_" in config or _has_target(list(config.values()))
    return isinstance(config, list) and any(map(_has_target, config))


def _read_method_file(name: str) -> dict[str, Any]:
    path = get_resource_directory("conf") / "method" / f"{name}.yaml"
    return _convert_to_dict(OmegaConf.load(path)) if path.exists() else {}


def _merge_parent(
    values: Mapping[str, Any], read_parent: Callable[[str], dict[str, Any] | None]
) -> dict[str, Any] | None:
    """Merge `values` into the first method of their defaults list. Return None if there is none."""
    if "defaults" not in values or (parent := read_parent(values["defaults"][0])) is None:
        return None
    own_values = {key: value for key, value in values.items() if key != "defaults"}
    return _convert_to_dict(OmegaConf.merge(parent, own_values))


def _convert_to_dict(config: Container) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config))


def _rebase_method(
    method: MethodSettings, old_defaults: Mapping[str, Any], stored: Mapping[str, Any]
) -> MethodSettings:
    if (defaults := read_current_defaults(method.name)) is None:
        return method
    values = asdict(method)
    # An optional field that the YAML file omits defaults to None.
    rebased = _rebase_value(values, dict.fromkeys(values) | defaults, old_defaults, stored)
    return replace(method, **{key: rebased.get(key) for key in values})


def _rebase_value(value: Any, default: Any, old_default: Any, stored: Any) -> Any:
    """Return `old_default` with the changes that turn `default` into `value`.

    An override that equals the current default is invisible, so a value that the stored run has
    too is kept. MISSING stands for an absent key.
    """
    if value is not MISSING and value == stored:
        return value
    if not all(isinstance(node, dict) for node in (value, default, old_default)):
        return old_default if value == default else value
    nodes = (value, default, old_default, stored if isinstance(stored, dict) else {})
    children = {
        key: _rebase_value(*(node.get(key, MISSING) for node in nodes))
        for key in old_default | value
    }
    return {key: child for key, child in children.items() if child is not MISSING}
