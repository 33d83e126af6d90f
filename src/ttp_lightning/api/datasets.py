"""Batches of images, labels and targets from any iterable, Dataset or DataLoader."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from itertools import batched, chain, zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, SequentialSampler

from ttp_lightning.api.validation import describe_value, parse_images, parse_label
from ttp_lightning.attacks.aim import NO_LABEL
from ttp_lightning.core.errors import UserError


class Item(NamedTuple):
    """A 3 × H × W image with its label or NO_LABEL. `target` is the dataset's unparsed value."""

    image: Tensor
    label: int
    target: Any


def iterate_items(dataset: Any, has_targets: bool) -> Iterator[Item]:
    """Yield the validated items. With `has_targets`, each must be (image, label, target)."""
    return (_parse_item(item, has_targets) for item in _iterate_raw_items(dataset))


def require_sequential_order(dataset: Any) -> None:
    """Raise UserError if `dataset` is a DataLoader whose order may differ from its dataset's."""
    if not isinstance(dataset, DataLoader):
        return
    if isinstance(dataset.dataset, IterableDataset):
        is_sequential = dataset.num_workers <= 1
    else:
        batch_sampler = dataset.batch_sampler
        sampler = dataset.sampler if batch_sampler is None else getattr(batch_sampler, "sampler", 0)
        is_sequential = isinstance(sampler, SequentialSampler)
    if not (is_sequential and dataset.in_order):
        raise UserError(
            "targets= follows the dataset's order, and this DataLoader reorders the images. Use "
            'shuffle=False, or (image, label, target) items with target="per_image".'
        )


def assign_targets(items: Iterable[Item], targets: Sequence[int]) -> Iterator[Item]:
    """Give each item its entry of `targets`. Raise UserError if their lengths differ."""
    for index, (item, target) in enumerate(zip_longest(items, targets)):
        if item is None or target is None:
            image_count = index if item is None else "more"
            raise UserError(
                f"targets has {len(targets)} items, but the dataset has {image_count} images."
            )
        yield item._replace(target=target)


def iterate_batches(items: Iterable[Item], batch_size: int) -> Iterator[tuple[Tensor, ...]]:
    """Yield the images, labels and targets of the items whose label is not their target."""
    for batch in batched((item for item in items if item.label != item.target), batch_size):
        images, labels, targets = zip(*batch, strict=True)
        if any(image.shape != images[0].shape for image in images):
            raise UserError("The dataset must yield tensors of one size. Add a transform to it.")
        yield parse_images(torch.stack(images)), torch.tensor(labels), torch.tensor(targets)


def _iterate_raw_items(dataset: Any) -> Iterator[object]:
    if isinstance(dataset, DataLoader):
        return chain.from_iterable(map(_split_batch, dataset))
    if (
        isinstance(dataset, Dataset)
        and not isinstance(dataset, Iterable)
        and hasattr(dataset, "__len__")
    ):
        # iter() ignores __len__ and stops only at an IndexError, which a dataset need not raise.
        return (dataset[index] for index in range(len(dataset)))
    if not isinstance(dataset, str | bytes):
        with suppress(TypeError):
            return iter(dataset)
    raise UserError(
        "dataset must be a DataLoader, or an iterable of images or of (image, label) pairs, not "
        f"{describe_value(dataset)}."
    )


def _split_batch(batch: object) -> Iterable[object]:
    """Return the items of a collated batch. With batch_size=None, `batch` may be one item."""
    images, *columns = _list_fields(batch)
    if not (isinstance(images, Tensor) and images.ndim == 4):
        return [batch]
    for column in columns:
        is_sequence = isinstance(column, Sized) and getattr(column, "ndim", 1) > 0
        if not is_sequence or len(column) != len(images):
            raise UserError(
                f"A batch of {len(images)} images needs as many labels and targets, not "
                f"{describe_value(column)}."
            )
    return zip(images, *columns, strict=True)


def _list_fields(item: object) -> Sequence[Any]:
    return item if isinstance(item, tuple | list) and item else [item]


def _parse_item(item: object, has_target: bool) -> Item:
    image, *values = _list_fields(item)
    if len(values) not in ((2,) if has_target else (0, 1)):
        raise UserError(
            f"A dataset item has {len(values) + 1} elements. Use an image or (image, label), or "
            'with target="per_image", (image, label, target).'
        )
    if not (isinstance(image, Tensor) and image.is_floating_point() and image.ndim == 3):
        raise UserError(
            f"Each image of the dataset must be a float tensor, 3 × H × W, not "
            f"{describe_value(image)}. Add a transform such as ToTensor()."
        )
    label = parse_label(values[0]) if values else NO_LABEL
    return Item(image, label, values[1] if has_target else None)
