"""A trained generator as an nn.Module, and loading one from a file."""

import copy
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from ttp_lightning.api.targets import Targets, parse_batch_targets
from ttp_lightning.api.validation import describe_value, parse_eps, parse_file_path, parse_images
from ttp_lightning.core.classes import format_targets, get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.trust import Trust, parse_trust
from ttp_lightning.storage import generator_loading
from ttp_lightning.storage.generator_file import MAX_LISTED_TARGET_COUNT, TrainedGenerator


class Generator(nn.Module):
    """Maps images in [0, 1], N × 3 × H × W, to adversarial images within `eps` 8-bit levels.

    `targets` has the stored class indices, and is empty if the file does not record them. `target`
    is the only one of them, or None. `path` is the file that the generator was loaded from.
    """

    def __init__(
        self, trained: TrainedGenerator, eps: int | None = None, path: Path | None = None
    ) -> None:
        super().__init__()
        if not isinstance(trained, TrainedGenerator):
            raise UserError(
                f"Generator cannot be built from {describe_value(trained)}. "
                "Use load_generator(path)."
            )
        self._trained = trained
        self.perturber = trained.perturber
        self.path = path
        self.eps = trained.budget.levels if eps is None else parse_eps(eps).levels
        self.targets = tuple(target.index for target in trained.targets)
        self.target = trained.target.index if trained.target else None
        self.class_table = trained.targets[0].class_table if trained.targets else None
        self.class_count = (
            len(get_class_table(self.class_table).targets) if self.class_table else None
        )
        self.requires_grad_(False).eval()

    @property
    def device(self) -> torch.device:
        return self.perturber.mean_color.device

    def train(self, mode: bool = True) -> Self:
        # A parent module's train() would enable dropout and overwrite the BatchNorm statistics.
        return super().train(False)

    def forward(self, images: Tensor, targets: Targets | None = None) -> Tensor:
        """`targets` is one class or one for each image. A many-target generator requires it."""
        images = parse_images(images)
        if images.device != self.device:
            raise UserError(
                f"The images are on {images.device} and the generator is on {self.device}. "
                f"Call generator.to('{images.device}')."
            )
        if targets is None and len(self.targets) > 1:
            raise UserError(f"Pass targets= to this generator. {self.describe_targets()}")
        rows = None if targets is None else self.get_rows(targets, len(images))
        return self.perturber(images, parse_eps(self.eps), rows)

    def get_rows(self, targets: Targets, image_count: int) -> Tensor:
        """Return the perturber's row for each image. Raise UserError if a class is not stored."""
        try:
            indices = parse_batch_targets(targets, image_count, self.class_table)
        except UserError as error:
            raise UserError(f"{error}\n{self.describe_targets()}") from error
        return self._trained.get_rows(indices)

    def describe_targets(self) -> str:
        """Return a sentence that lists the stored targets by index and name."""
        if not self.targets:
            return "The generator's file does not specify a target."
        stored = format_targets(self._trained.targets, MAX_LISTED_TARGET_COUNT)
        return f"The generator has {stored}."

    def copy_to(self, device: torch.device, eps: int) -> Self:
        """Return a copy on `device` with the budget `eps`. On the same device it shares weights."""
        generator = copy.copy(self) if device == self.device else copy.deepcopy(self).to(device)
        generator.eps = eps
        return generator


def load_generator(path: str | Path, eps: int | None = None, trust: Trust = False) -> Generator:
    """Load a generator from a .safetensors file, an authors' .pth file, or a directory with one.

    `eps` overrides the stored budget. `trust` permits files that can execute code when loaded.
    """
    file = generator_loading.find_one_generator(parse_file_path(path, "path"))
    trained = generator_loading.load_generator(file, parse_trust(trust))
    return Generator(trained, eps, file.absolute())
