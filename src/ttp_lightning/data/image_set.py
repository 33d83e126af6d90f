"""ImageSet, an ordered collection of lazily decoded images with optional labels."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, Self

from PIL import Image

from ttp_lightning.core.digest import compute_digest


class Sample(Protocol):
    """A reference to one image: a file, a shard entry or a starter image."""

    @property
    def name(self) -> str:
        """Unique within the ImageSet. For a file, the path relative to the set's directory."""
        ...

    @property
    def wnid(self) -> str | None:
        """The label: a WordNet id or a custom class name. None if unlabeled."""
        ...

    def get_signature(self) -> object:
        """Return a value that changes when the image does, without reading the image."""
        ...

    def open(self) -> Image.Image:
        """Decode the image to RGB, or raise UnreadableImage."""
        ...


@dataclass(frozen=True)
class ImageSet:
    """`origin` describes the source of `samples`. `directory` is None for starter data.

    `origin` and `str(image_set)` are stored in results and run configs and are hashed, so their
    wording must not change.
    """

    samples: Sequence[Sample]
    origin: str
    directory: Path | None = None
    # Set for layouts whose protocol resizes the whole image: NIPS 2017 and TransferAttack.
    resizes_whole_image: bool = False

    def __len__(self) -> int:
        return len(self.samples)

    def __str__(self) -> str:
        if self.is_starter:
            return f"{len(self):,} {self.origin}"
        return f"{len(self):,} image{'' if len(self) == 1 else 's'} in {self.origin}"

    @property
    def is_starter(self) -> bool:
        return self.directory is None

    def resolve_crop(self, crop: str) -> str:
        """Return the mode that `data.crop=crop` selects for this layout."""
        return "resize" if crop == "auto" and self.resizes_whole_image else crop

    def filter_samples(self, predicate: Callable[[Sample], bool]) -> Self:
        """Return the subset of samples that satisfy `predicate`."""
        return replace(self, samples=[sample for sample in self.samples if predicate(sample)])

    def exclude_class(self, wnid: str) -> Self:
        """Return the subset of samples whose label is not `wnid`."""
        return replace(self, samples=[sample for sample in self.samples if sample.wnid != wnid])

    def shuffle(self, seed: int) -> list[Sample]:
        """Return the samples in a random order that depends only on `seed`."""
        return random.Random(seed).sample(self.samples, len(self))

    def take_sample(self, limit: int | None, seed: int) -> Self:
        """Return a random subset of at most `limit` samples, in the original order."""
        if limit is None or limit >= len(self):
            return self
        indices = sorted(random.Random(seed).sample(range(len(self)), limit))
        return replace(self, samples=[self.samples[index] for index in indices])

    def compute_names_digest(self) -> str:
        """Return a digest of the directory and the sample names, independent of content."""
        return compute_digest([self.directory, *(sample.name for sample in self.samples)])
