"""Parsing the description of a custom model: a YAML model card, or an `hf:` name."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import timm
import yaml

from ttp_lightning.core.classes import IMAGENET_1K, identify_class_table
from ttp_lightning.core.errors import NotTrusted, Unavailable, UserError, format_error
from ttp_lightning.core.files import read_text
from ttp_lightning.core.model_names import HUB_PREFIX, is_custom_model
from ttp_lightning.models.custom.hub_models import HubModel
from ttp_lightning.models.frozen import PAPER_SIZE
from ttp_lightning.models.weights.downloads import fetch_hub_file

# The keys that each kind of card needs, besides the key that names the kind.
REQUIRED_KEYS = {
    "timm": ("weights", "classes"),
    "hugging_face": (),
    "exported": ("classes", "size", "mean", "std"),
    "onnx": ("classes", "size", "mean", "std"),
    "factory": ("classes", "size", "mean", "std"),
}
KINDS = tuple(REQUIRED_KEYS)
MAX_SIZE = 4096
# Typical values are about 0.25 for pixels in [0, 1], and about 60 for pixels in [0, 255].
MAX_STD = 10


@dataclass(frozen=True)
class Card:
    """A parsed model card. Exactly one of `KINDS` is set; `classes` names a class table."""

    classes: str
    timm: str | None = None
    hugging_face: str | None = None
    exported: Path | None = None
    factory: str | None = None
    weights: Path | None = None
    size: int | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channels: int | None = None
    weights_key: str | None = None
    onnx: Path | None = None
    name: str | None = None
    stage: int | None = None


class _CardLoader(yaml.BaseLoader):
    """Reads every value as text, so that a class called "no" or "007" keeps its name."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        # PyYAML would keep the last value.
        for key, count in Counter(str(key_node.value) for key_node, _ in node.value).items():
            if count > 1:
                raise ValueError(f"it has the duplicate key {key}; keep one")
        return super().construct_mapping(node, deep)


def resolve_custom_name(name: str) -> str:
    """Return `name` with any path made absolute, so it is independent of the working directory."""
    if name.startswith(HUB_PREFIX):
        return HUB_PREFIX + _resolve_hub_location(name.removeprefix(HUB_PREFIX), Path())
    return str(Path(name).expanduser().resolve())


def read_card(name: str) -> Card:
    """Parse the card at path `name`, or derive one for an `hf:` name."""
    if name.startswith(HUB_PREFIX):
        location = name.removeprefix(HUB_PREFIX)
        return Card(_read_hub_classes(location), hugging_face=location)
    path = Path(name)
    if not path.is_file():
        raise UserError(f"The model card {path} does not exist. Check the path.")
    try:
        return _parse_card(yaml.load(read_text(path), _CardLoader), path.parent)
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise UserError(f"{path} is not a model card: {format_error(error)}.") from error


def get_display_name(name: str) -> str:
    """Return a name without directories: a card's `name`, or else the stem of its path."""
    if name.startswith(HUB_PREFIX):
        location = Path(name.removeprefix(HUB_PREFIX))
        return location.name if location.is_absolute() else name
    if not is_custom_model(name):
        return name
    # Stored results may name a card that no longer exists.
    with suppress(UserError):
        return read_card(name).name or Path(name).stem
    return Path(name).stem


def get_custom_input_size(names: Sequence[str]) -> int | None:
    """Return the side length that `names` require, if all are custom models that agree."""
    sizes = {
        _resolve_input_size(read_card(name)) if is_custom_model(name) else None for name in names
    }
    return sizes.pop() if len(sizes) == 1 else None


def _resolve_input_size(card: Card) -> int | None:
    """Return the card's `size`, or else the model's native size if that is not PAPER_SIZE."""
    if card.size:
        return card.size
    if card.timm:
        config = timm.get_pretrained_cfg(card.timm)
        size = config.input_size[-1] if config else None
    else:
        try:
            size = HubModel(str(card.hugging_face)).measure_preprocessing().size
        except NotTrusted:  # The size is available only by running the repository's code.
            size = None
    return None if size == PAPER_SIZE else size


def _parse_card(entries: Any, directory: Path) -> Card:
    kind = _check_keys(entries)
    values = dict(entries)
    for key in entries.keys() - {"classes", "mean", "std"}:
        if not isinstance(entries[key], str) or not entries[key]:
            raise ValueError(f"{key} needs one value")
    for key in entries.keys() & {"weights", "exported", "onnx"}:
        values[key] = directory / Path(entries[key]).expanduser()
        if not values[key].is_file():
            raise ValueError(f"its {key} file {values[key]} does not exist")
    if "size" in entries:
        values["size"] = int(entries["size"])
        if not 1 <= values["size"] <= MAX_SIZE:
            raise ValueError(f"size must be a side length from 1 to {MAX_SIZE} pixels")
    if "stage" in entries:
        values["stage"] = int(entries["stage"])
    if "channels" in entries:
        if entries["channels"] not in ("1", "3"):
            raise ValueError("channels is 1 for a grayscale model or 3 for RGB")
        values["channels"] = int(entries["channels"])
    values |= _parse_normalization(entries, values.get("channels"))
    if kind == "hugging_face":
        values[kind] = _resolve_hub_location(entries[kind], directory)
    if "classes" in entries:
        values["classes"] = _parse_classes(entries["classes"], directory)
    else:
        values["classes"] = _read_hub_classes(values[kind])
    return Card(**values)


def _check_keys(entries: Any) -> str:
    """Validate the set of keys, and return the card's kind."""
    if not isinstance(entries, dict) or sum(kind in entries for kind in KINDS) != 1:
        raise ValueError(f"it needs exactly one of {', '.join(KINDS)}")
    known_keys = [field.name for field in fields(Card)]
    if unknown := entries.keys() - known_keys:
        raise ValueError(
            f"it has the unknown key {unknown.pop()}; the keys are {', '.join(known_keys)}"
        )
    (kind,) = (kind for kind in KINDS if kind in entries)
    for key in REQUIRED_KEYS[kind]:
        if key not in entries:
            raise ValueError(f"a card with {kind} also needs {key}")
    if "weights" in entries and kind in ("hugging_face", "exported", "onnx"):
        raise ValueError(f"a card with {kind} takes no weights, since the model contains them")
    if "stage" in entries and kind != "timm":
        raise ValueError("a card with stage also needs timm")
    if "weights_key" in entries and "weights" not in entries:
        raise ValueError("a card with weights_key also needs weights")
    return kind


def _parse_normalization(entries: dict, channels: int | None) -> dict[str, tuple[float, ...]]:
    """Return `mean` and `std`, where present. One number applies to every channel."""
    values = {
        key: tuple(map(float, entries[key] if isinstance(entries[key], list) else [entries[key]]))
        for key in ("mean", "std")
        if key in entries
    }
    for key, numbers in values.items():
        is_valid = all(math.isfinite(n) and (key == "mean" or n > 0) for n in numbers)
        if len(numbers) not in (1, 3) or not is_valid:
            raise ValueError(
                f"{key} needs three numbers or one, for pixels from 0 to 1; a std is positive"
            )
        if channels == 1 and len(set(numbers)) > 1:
            raise ValueError(f"{key} needs one number, since channels is 1")
    for key, limit in (("mean", 1), ("std", MAX_STD)):
        if any(abs(number) > limit for number in values.get(key, ())):
            converted = [round(number / 255, 6) for number in values[key]]
            raise ValueError(
                f"its {key} is for pixels from 0 to 255, and pixels here run from 0 to 1. Divide "
                f"both mean and std by 255, which gives {key}: {converted}"
            )
    return values


def _parse_classes(classes: Any, directory: Path) -> str:
    if classes == IMAGENET_1K:
        return IMAGENET_1K
    if isinstance(classes, str) and (directory / classes).is_file():
        classes = [line for line in read_text(directory / classes).splitlines() if line.strip()]
    if not isinstance(classes, list) or not all(isinstance(name, str) for name in classes):
        raise ValueError(f"classes is a list of names, a file with one per line, or {IMAGENET_1K}")
    return identify_class_table(classes)


def _resolve_hub_location(location: str, directory: Path) -> str:
    """Return an absolute path if `location` is a directory, or else the repository id."""
    path = directory / Path(location).expanduser()
    return str(path.resolve()) if path.is_dir() else location


def _read_hub_classes(location: str) -> str:
    try:
        is_local = Path(location).is_dir()
        file = (
            Path(location, "config.json") if is_local else fetch_hub_file(location, ["config.json"])
        )
        labels = json.loads(file.read_bytes()).get("id2label")
    except Exception as error:  # The download layers share no narrower base class.
        raise Unavailable(
            f"The model {location} could not be read: {format_error(error)}"
        ) from error
    if not labels:
        raise UserError(f"{location} names no classes. Use a model card that sets classes.")
    return identify_class_table([labels[key] for key in sorted(labels, key=int)])
