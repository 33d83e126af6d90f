"""Selection of the source images that are evaluated for a target (Sec. 4.1 of the paper)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice

import numpy as np

from ttp_lightning.core.classes import get_class_table
from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.content_digests import (
    Digests,
    compute_content_digests,
    compute_images_identity,
    unpack_digests,
)
from ttp_lightning.data.image_set import ImageSet, Sample
from ttp_lightning.data.labels.targets import TargetSpec, get_sample_target
from ttp_lightning.models.frozen import PAPER_SIZE

# The image count per target of each protocol, on the full ImageNet validation set.
PAPER_IMAGE_COUNTS = {"all_source": 49_950, "subset_source": 450}


@dataclass(frozen=True)
class Sampling:
    """Options that select, crop and batch the evaluated images.

    `limit` is the maximum image count per target, and `size` the side length in pixels.
    A `batch_size` of None selects the hardware's default.
    """

    protocol: str = "all_source"
    limit: int | None = None
    seed: int = 0
    batch_size: int | None = None
    size: int = PAPER_SIZE
    crop: str = "auto"


def apply_protocol(images: ImageSet, protocol: str) -> ImageSet:
    """Return the images of the source classes of `protocol`."""
    if protocol not in PAPER_IMAGE_COUNTS:
        raise UserError(f"protocol={protocol} is unknown. Use {' or '.join(PAPER_IMAGE_COUNTS)}.")
    if protocol == "subset_source":
        source_wnids = {target.wnid for target in get_class_table().resolve_all("paper10")}
        images = images.filter_samples(lambda sample: sample.wnid in source_wnids)
        if not images:
            raise UserError(
                "protocol=subset_source evaluates the paper's ten classes, and none of their "
                f"directories (such as n03345487/) is in {images.origin}. Use protocol=all_source."
            )
    return images


@dataclass(frozen=True)
class Selection:
    """The `names` of one attacker's images. `excluded_count` training images were skipped.

    `identity` covers the names, the bytes and the labels of the selected images.
    `dataset_identity` covers the same before any image is omitted, so it is equal for all targets.
    """

    names: frozenset[str]
    excluded_count: int
    names_digest: str
    identity: str
    dataset_identity: str


class SourceSelector:
    """Selects from `images` in one seeded order, so that limited samples mostly coincide."""

    def __init__(self, images: ImageSet, limit: int | None, seed: int) -> None:
        self.images = images
        self.limit = limit
        self._order = images.shuffle(seed)
        self._digests: dict[str, int] = {}

    def list_eligible(self, target: TargetSpec, limit: int | None = None) -> list[Sample]:
        """Return the first `limit` images outside their target class, in the seeded order."""
        samples = (s for s in self._order if s.wnid != get_sample_target(target, s).wnid)
        if not (eligible := list(islice(samples, limit))):
            raise UserError(
                f"{self.images.origin} has only images of the target class {target}, which are "
                "never scored. Set data.val to a directory of other images."
            )
        return eligible

    def select(self, target: TargetSpec, training_images: bytes = b"") -> Selection:
        """Select up to `limit` eligible images whose digests are not in `training_images`."""
        training_digests = _build_digest_set(training_images)
        limit = candidate_count = self.limit or len(self._order)
        # Doubling keeps the number of files that are read proportional to the number needed.
        while True:
            eligible = self.list_eligible(target, candidate_count)
            digests = self._get_digests(eligible).tolist()
            indices = [i for i, each in enumerate(digests) if each not in training_digests][:limit]
            if len(indices) == limit or len(eligible) < candidate_count:
                break
            candidate_count *= 2
        if not indices:
            raise UserError(
                f"The generator for {target} is trained on every eligible image in "
                f"{self.images.origin}, and training images are never scored. Set data.val to "
                "a directory of other images."
            )
        visited_count = indices[-1] + 1 if len(indices) == limit else len(eligible)
        samples = sorted((eligible[index] for index in indices), key=lambda sample: sample.name)
        identities = (self._compute_identity(samples), self._dataset_identity)
        names = frozenset(sample.name for sample in samples)
        names_digest = compute_digest([self.images.directory, *(sample.name for sample in samples)])
        return Selection(names, visited_count - len(samples), names_digest, *identities)

    @cached_property
    def _dataset_identity(self) -> str:
        return self._compute_identity(sorted(self._order[: self.limit], key=lambda s: s.name))

    def _compute_identity(self, samples: Sequence[Sample]) -> str:
        content = compute_images_identity(samples, self._get_digests(samples))
        return compute_digest([content, [(sample.name, sample.wnid) for sample in samples]])

    def _get_digests(self, samples: Sequence[Sample]) -> Digests:
        if missing_names := {sample.name for sample in samples} - self._digests.keys():
            # In storage order, because a parquet shard is read one row group at a time.
            missing = self.images.filter_samples(
                lambda sample: sample.name in missing_names
            ).samples
            digests = compute_content_digests(missing).tolist()
            self._digests.update(zip((sample.name for sample in missing), digests, strict=True))
        return np.array([self._digests[sample.name] for sample in samples], np.int64)


@lru_cache(1)
def _build_digest_set(packed_digests: bytes) -> frozenset[int]:
    # Cached, because all targets of a many-target file have the same training images.
    return frozenset(unpack_digests(packed_digests).tolist())
