"""A trained generator with its metadata, and the generator.safetensors format."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import Target, format_targets, get_class_table
from ttp_lightning.core.digest import compute_digest, compute_weights_digest
from ttp_lightning.core.errors import UserError, format_error
from ttp_lightning.core.files import write_bytes
from ttp_lightning.core.source_code import compute_target_digests
from ttp_lightning.core.trust import Trust, require_trust
from ttp_lightning.models.generators import is_custom_generator
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.models.weights.torch_files import load_strictly

FORMAT = "ttp-lightning-generator"
# Version 2 adds class-conditioned and custom generators. Others are still written as version 1.
FORMAT_VERSIONS = ("1", "2")
# A model card's path may contain a comma, which also separates the stored names.
ESCAPED_COMMA = "%2C"
MAX_LISTED_TARGET_COUNT = 100


@dataclass(frozen=True)
class TrainedGenerator:
    """A perturber with its targets, budget and provenance (see docs/formats.md).

    `targets` has the class of each row of the perturber, and `target` is set if there is exactly
    one. `targets` and `discriminators` are empty if a third-party file does not specify them.
    `training_images` holds the packed content digests of the source and target images.
    """

    perturber: Perturber
    target: Target | None
    budget: Budget
    method: str
    discriminators: tuple[str, ...]
    training: dict[str, Any] = field(default_factory=dict)
    training_images: bytes = field(default=b"", repr=False)
    targets: tuple[Target, ...] = ()

    def __post_init__(self) -> None:
        if self.target is not None:
            object.__setattr__(self, "targets", (self.target,))
        elif len(self.targets) == 1:
            object.__setattr__(self, "target", self.targets[0])

    def select(self, target: Target) -> Self:
        """Return the single-target generator for `target`. Raise UserError if it is not stored."""
        if target not in self.targets:
            raise UserError(
                f"The generator was not trained for target {target}. {self._describe_targets()}"
            )
        if len(self.targets) == 1:
            return self
        perturber = self.perturber.copy_rows([self.targets.index(target)])
        return replace(self, perturber=perturber, target=target)

    def get_rows(self, class_indices: Tensor) -> Tensor:
        """Return the perturber's row for each of `class_indices`. Raise if a class has none."""
        indices = class_indices.tolist()
        if missing := [index for index in indices if index not in self._rows_by_class]:
            raise UserError(
                f"{len(missing)} of {len(indices)} images have a target that the generator was not "
                f"trained for, such as class {missing[0]}. {self._describe_targets()}"
            )
        rows = [self._rows_by_class[index] for index in indices]
        return torch.tensor(rows, dtype=torch.long, device=class_indices.device)

    def compute_digest(self) -> str:
        """Return a digest of the config and weights, and of any custom code or target order."""
        design = self.perturber.design
        components: list[object] = [design, compute_weights_digest(self.perturber.state_dict())]
        if len(self.targets) > 1:
            components.append([target.wnid for target in self.targets])
        if is_custom_generator(design["generator"]):
            components.append(compute_target_digests(design["generator"]))
        return compute_digest(components)

    @cached_property
    def _rows_by_class(self) -> dict[int, int]:
        return {target.index: row for row, target in enumerate(self.targets)}

    def _describe_targets(self) -> str:
        if not self.targets:
            return "Its file does not specify a target."
        return f"It has {format_targets(self.targets, MAX_LISTED_TARGET_COUNT)}."


def save_generator(trained: TrainedGenerator, path: Path) -> None:
    """Write `trained`, which must have a target, to `path` atomically."""
    assert len(trained.targets) == trained.perturber.row_count
    design = trained.perturber.design
    metadata = {
        "format": FORMAT,
        "format_version": "1",
        "class_table": trained.targets[0].class_table,
        "eps": str(trained.budget.levels),
        "method": trained.method,
        "discriminator": ",".join(
            name.replace(",", ESCAPED_COMMA) for name in trained.discriminators
        ),
        "training": json.dumps(trained.training),
        "training_images": base64.b64encode(trained.training_images).decode(),
        **{key: json.dumps(value) for key, value in design.items()},
    }
    if trained.target is not None:
        metadata |= {"target": str(trained.target.index), "target_wnid": trained.target.wnid}
    if trained.perturber.is_conditioned or is_custom_generator(design["generator"]):
        wnids = [target.wnid for target in trained.targets]
        metadata |= {"format_version": "2", "target_wnids": json.dumps(wnids)}
    write_bytes(path, save(get_contiguous_weights(trained.perturber), metadata))


def is_generator_file(path: Path) -> bool:
    """Return whether the safetensors file at `path` is a generator. Raise if it is damaged."""
    return _read_metadata(path).get("format") == FORMAT


def is_intact_generator(path: Path) -> bool:
    """Return whether `path` is a generator file that has the length its header declares."""
    try:
        return path.is_file() and is_generator_file(path)
    except UserError:
        return False


def read_training_metadata(path: Path) -> dict[str, Any]:
    """Return `TrainedGenerator.training` of an intact generator file, without its weights."""
    return dict(json.loads(_read_metadata(path)["training"]))


def read_generator_file(
    path: Path, trust: Trust = False, trusted_config: Mapping[str, Any] | None = None
) -> TrainedGenerator:
    """Read a file that `save_generator` wrote.

    A custom generator is imported only if `trust` covers `path`, or if its stored config equals
    `trusted_config`, which the user supplied.
    """
    metadata = _read_metadata(path)
    if metadata.get("format") != FORMAT:
        raise UserError(f"{path} is not a generator that ttp_lightning.train wrote.")
    if metadata.get("format_version") not in FORMAT_VERSIONS:
        raise UserError(
            f"{path} has format version {metadata.get('format_version')}, and this release reads "
            f"versions {' and '.join(FORMAT_VERSIONS)}. Upgrade ttp-lightning."
        )
    try:
        design = {key: json.loads(metadata[key]) for key in ("generator", "smoothing", "bound")}
        # Converted before the check, because Perturber would convert a list of pairs after it.
        config = design["generator"] = dict(design["generator"])
        if is_custom_generator(config) and config != trusted_config:
            reason = f"Loading {path} would import and call {config['_target_']!r}."
            require_trust(trust, [path], reason)
        targets = _parse_targets(metadata)
        return TrainedGenerator(
            build_perturber_from_weights(design, load_file(path), path, len(targets)),
            None,
            Budget.parse(int(metadata["eps"])),
            metadata["method"],
            tuple(n.replace(ESCAPED_COMMA, ",") for n in metadata["discriminator"].split(",") if n),
            json.loads(metadata["training"]),
            base64.b64decode(metadata.get("training_images", ""), validate=True),
            targets,
        )
    except (KeyError, ValueError, TypeError, AssertionError) as error:
        raise UserError(f"{path} has damaged metadata ({error!r}). Copy it again.") from error


def get_contiguous_weights(perturber: Perturber) -> dict[str, Tensor]:
    """Return the generator's state dict on the CPU, in the default memory layout."""
    return {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in perturber.generator.state_dict().items()
    }


def build_perturber_from_weights(
    design: Mapping[str, Any], weights: Mapping[str, Tensor], origin: Path | str, row_count: int = 1
) -> Perturber:
    """Return `Perturber(**design)` with `weights`, in eval mode. Errors name `origin`."""
    perturber = Perturber(**design, row_count=row_count)
    error_prefix = f"{origin} does not hold the weights of {design['generator']}"
    load_strictly(perturber.generator, weights, error_prefix)
    return perturber.eval()


def _parse_targets(metadata: Mapping[str, str]) -> tuple[Target, ...]:
    is_version_1 = metadata["format_version"] == "1"
    wnids = [metadata["target_wnid"]] if is_version_1 else json.loads(metadata["target_wnids"])
    if not wnids or len(set(wnids)) < len(wnids):
        raise ValueError("target_wnids is empty or has duplicates")
    return tuple(get_class_table(metadata["class_table"]).by_wnid[wnid] for wnid in wnids)


def _read_metadata(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "pt") as file:
            return file.metadata() or {}
    except SafetensorError as error:
        raise UserError(
            f"{path} is truncated or is not a safetensors file ({format_error(error)}). "
            "Copy it again."
        ) from error
