"""The run hash: the options that affect the weights, and the content of the input files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ttp_lightning.config.schema import TrainSettings, list_unhashed_keys
from ttp_lightning.core.digest import compute_digest, flatten_mapping
from ttp_lightning.core.model_names import is_custom_model
from ttp_lightning.core.source_code import compute_target_digests
from ttp_lightning.data.content_digests import (
    Digests,
    compute_content_digests,
    compute_images_identity,
    pack_digests,
)
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.splits import DERIVED, TrainingImages
from ttp_lightning.models.identity import compute_model_identity
from ttp_lightning.models.registry import load_model
from ttp_lightning.storage.migrations import compute_legacy_inputs, read_legacy_inputs
from ttp_lightning.storage.output_directory import Differences, find_differences

# config.yaml adds two sections to the options. They are hashed separately.
UNHASHED_KEYS = frozenset({*list_unhashed_keys(TrainSettings), "resolved", "identity"})
# The other keys under `resolved` are descriptions of the inputs.
HASHED_RESOLVED_KEYS = ("target", "fusion", "train_eps", "eps", "batch_size", "init")
NAME_DIGEST_LENGTH = 6
# The source of these optimizers and callbacks is not hashed, so a run survives a library upgrade.
LIBRARY_PREFIXES = ("torch.optim.", "pytorch_lightning.")


def select_hashed_options(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options in `config` that affect the weights, under dotted keys.

    An option that is None counts as absent, so adding one changes no identity. Deeper keys are
    constructor arguments, where None may differ from the default.
    """
    options = flatten_mapping(config, UNHASHED_KEYS)
    return {key: value for key, value in options.items() if value is not None or key.count(".") > 1}


@dataclass
class RunIdentity:
    """`config` holds the settings and their `resolved` values. Input files are read on demand."""

    config: Mapping[str, Any]
    surrogate_names: Sequence[str]
    images: TrainingImages

    @cached_property
    def inputs(self) -> dict[str, object]:
        """Content digests, which config.yaml stores under `identity`."""
        sources, targets = self._content_digests
        return {
            "discriminator": [self._identify_model(name) for name in self.surrogate_names],
            "sources": compute_images_identity(self.images.sources.samples, sources),
            "targets": compute_images_identity(self.images.targets.samples, targets)
            if self.images.targets
            else DERIVED,
            "code": self._compute_code_digests(),
        }

    def compute_digest(self) -> str:
        """Digest the settings and the content of the inputs."""
        return compute_digest([_select_settings(self.config), self.inputs])[:NAME_DIGEST_LENGTH]

    def compute_path_digest(self) -> str:
        """Digest the settings and the paths of the inputs, without reading any of them."""
        image_sets = [images and images.compute_names_digest() for images in self._get_image_sets()]
        settings = _select_settings(self.config)
        return compute_digest([settings, self.surrogate_names, image_sets])[:NAME_DIGEST_LENGTH]

    def pack_training_images(self) -> bytes:
        """Return the content digests of the source and target images that are files."""
        sources, targets = self._content_digests
        return pack_digests(targets, *([] if self.images.sources.is_starter else [sources]))

    def find_differences(self, stored: Mapping[str, Any]) -> Differences:
        """Compare with a stored config.yaml. Input files are read only if the settings agree."""
        if differences := find_differences(_select_settings(stored), _select_settings(self.config)):
            return differences
        if "identity" in stored:
            return find_differences(stored["identity"], self.inputs)
        current = compute_legacy_inputs(self.surrogate_names, *self._get_image_sets())
        return find_differences(read_legacy_inputs(stored.get("resolved", {})), current)

    @cached_property
    def _content_digests(self) -> list[Digests]:
        image_sets = self._get_image_sets()
        return [compute_content_digests(images.samples if images else ()) for images in image_sets]

    def _compute_code_digests(self) -> dict[str, str]:
        digests = compute_target_digests([self.config["method"], self.config.get("callbacks")])
        return {name: digests[name] for name in digests if not name.startswith(LIBRARY_PREFIXES)}

    def _get_image_sets(self) -> tuple[ImageSet, ImageSet | None]:
        return self.images.sources, self.images.targets

    def _identify_model(self, name: str) -> str:
        if not is_custom_model(name):
            return name
        # Only loading it shows the weights that a factory or a hub repository supplies.
        return compute_model_identity(load_model(name, self.config["trust"]))


def _select_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    resolved = config.get("resolved", {})
    keys = [*HASHED_RESOLVED_KEYS, *(resolved.keys() & {"validation"})]
    return select_hashed_options(config) | {f"resolved.{key}": resolved.get(key) for key in keys}
