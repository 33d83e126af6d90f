"""Partitioning records by the images and preprocessing that they were measured on."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from ttp_lightning.core.digest import compute_digest
from ttp_lightning.storage.records import Record

SAMPLE_CHECK = "sample check"
SAMPLE_CHECK_NOTE = (
    "A sample check uses the few bundled images. It shows that the attack runs, but its rate does "
    "not generalize: set data.val or data.root to measure a target rate."
)
FINGERPRINT_LENGTH = 6
SEEDED_SAMPLE = re.compile(r"(\d+) with seed (-?\d+)")
# From this format version on, `dataset_identity` has one definition.
DATASET_IDENTITY_VERSION = 3


class Conditions(NamedTuple):
    """The fields that records must agree in to appear in one table or headline.

    `revision` is set where one path held different image files or labels at different times.
    `images_name` is the display name of `images`.
    """

    protocol: str
    images: str
    sample: str
    precision: str
    size: int
    crop: str
    is_sample_check: bool
    revision: str = ""
    images_name: str = ""

    @property
    def title(self) -> str:
        return SAMPLE_CHECK if self.is_sample_check else self.protocol

    def compute_fingerprint(self) -> str:
        """Return a digest that does not depend on the working directory, as `images_name` does."""
        return compute_fingerprint(self[:-1])

    def __str__(self) -> str:
        subset = "all images" if self.sample == "all" else f"a sample of {self.sample}"
        revision = f" (revision {self.revision})" if self.revision else ""
        return (
            f"Protocol {self.protocol}, on {subset} of {self.images_name}{revision}, at "
            f"{self.size} pixels with crop={self.crop} in {self.precision}."
        )


def group_by[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    """Return `items` grouped by `key`, in order of first occurrence."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def has_conflict[Item](
    items: Iterable[Item], key: Callable[[Item], Hashable], value: Callable[[Item], Hashable]
) -> bool:
    """Return whether two items have the same `key` and different values."""
    return any(len(set(map(value, group))) > 1 for group in group_by(items, key).values())


def compute_fingerprint(value: object) -> str:
    """Return a digest of `value` that is short enough for labels and file names."""
    return compute_digest(value)[:FINGERPRINT_LENGTH]


def get_seed(record: Record) -> int | None:
    """Return the seed of the training run or per-image attack, or None if it is unknown."""
    return (record.variant or {}).get("seed")


def partition_by_conditions(records: Iterable[Record]) -> dict[Conditions, list[Record]]:
    """Group `records` by their conditions, with one group for each revision of a dataset."""
    partition = {}
    for conditions, group in group_by(records, _get_conditions).items():
        revisions = _split_revisions(group)
        for key, revision in revisions.items():
            label = compute_fingerprint(key) if len(revisions) > 1 else ""
            partition[conditions._replace(revision=label)] = revision
    return _pool_seeded_samples(partition)


def _pool_seeded_samples(
    partition: dict[Conditions, list[Record]],
) -> dict[Conditions, list[Record]]:
    """Merge the samples of runs whose one seed also selected the images that they are scored on.

    A sample keeps its own group too if other seeds' attacks were scored on it.
    """
    pools: dict[Conditions, list[tuple[Conditions, list[Record]]]] = defaultdict(list)
    for conditions, records in partition.items():
        if (match := SEEDED_SAMPLE.fullmatch(conditions.sample)) and not conditions.revision:
            pooled = conditions._replace(sample=f"{match[1]}, drawn with each run's seed,")
            pools[pooled].append((conditions, [r for r in records if get_seed(r) == int(match[2])]))
    for pooled, members in pools.items():
        records = [record for _, own_records in members for record in own_records]
        has_several_seeds = has_conflict(records, lambda r: (r.attack, *r.discriminators), get_seed)
        # The samples have different identities, so this is the only evidence of another dataset.
        if has_several_seeds and len({record.labelled > 0 for record in records}) == 1:
            partition[pooled] = records
            for conditions, own_records in members:
                if len(own_records) == len(partition[conditions]):
                    del partition[conditions]
    return partition


def _get_conditions(record: Record) -> Conditions:
    sample = record.sample or f"{record.n + record.skipped:,}"
    preprocessing = (record.precision, record.size, record.crop)
    return Conditions(record.protocol, record.images, sample, *preprocessing, record.sample_check)


def _split_revisions(records: Sequence[Record]) -> dict[Hashable, list[Record]]:
    revisions: dict[Hashable, list[Record]] = {}
    for dataset_key, group in group_by(records, _get_dataset_key).items():
        if _has_changed_images(group):
            # Records of different targets cannot be matched to a revision, so they stay separate.
            revisions |= group_by(group, lambda r: (_get_dataset_key(r), _get_selection_key(r)))
        else:
            revisions[dataset_key] = group
    return revisions


def _get_dataset_key(record: Record) -> Hashable:
    """Return a key that is equal for all targets on one dataset."""
    version = min(record.format_version, DATASET_IDENTITY_VERSION)
    return version, record.labelled > 0, record.dataset_identity


def _get_selection_key(record: Record) -> Hashable:
    """Return the identity of the images scored, which omit the target class and training images."""
    return record.images_digest, record.images_stamp, record.n, record.labelled


def _has_changed_images(records: Sequence[Record]) -> bool:
    """Return whether two records with the same selection rule have different images."""

    def get_selection_rule(record: Record) -> Hashable:
        omitted_class = record.target if record.labelled else None
        # Each seed trains on, and so excludes, other images.
        return omitted_class, record.excluded, get_seed(record) if record.excluded else None

    return has_conflict(records, get_selection_rule, _get_selection_key) or has_conflict(
        records, lambda r: (r.target, r.generator_digest), _get_selection_key
    )
