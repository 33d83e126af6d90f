"""Sequential batches of images, decoded ahead of the consumer by a thread pool."""

import math
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from ttp_lightning.core.cpus import count_available_cpus
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.decoding import UnreadableImage, fit_image
from ttp_lightning.data.image_set import ImageSet, Sample

MAX_THREAD_COUNT = 8
PREFETCH_BATCH_COUNT = 2


class Batch(NamedTuple):
    """N samples and their pixels as uint8, N × 3 × H × W."""

    samples: list[Sample]
    pixels: Tensor


class BatchReader:
    """Yields a Batch for every `batch_size` samples. `size` and `crop` are as in `fit_image`.

    An unreadable file is reported on stderr and recorded in `skipped`. The batch is not refilled,
    so batch boundaries do not depend on where reading starts. `size=None` forces `batch_size=1`.
    """

    def __init__(
        self, samples: Sequence[Sample], size: int | None, batch_size: int, crop: str = "auto"
    ) -> None:
        self.samples = samples
        self.size = size
        self.crop = crop
        self.batch_size = batch_size if size else 1
        # From sample name to error message.
        self.skipped: dict[str, str] = {}

    def __iter__(self) -> Iterator[Batch]:
        return filter(None, self.read_batches(range(len(self))))

    def __len__(self) -> int:
        return math.ceil(len(self.samples) / self.batch_size)

    def read_batches(self, batch_indices: Sequence[int]) -> Iterator[Batch | None]:
        """Yield the batch at each of `batch_indices`, or None if it has no readable file."""
        starts = (index * self.batch_size for index in batch_indices)
        groups = [self.samples[start : start + self.batch_size] for start in starts]
        futures = self._prefetch_samples(chain.from_iterable(groups))
        for group in groups:
            samples, images = [], []
            for sample, future in islice(futures, len(group)):
                try:
                    images.append(future.result())
                    samples.append(sample)
                except UnreadableImage as error:
                    if sample.name not in self.skipped:
                        report_skipped(str(error))
                    self.skipped[sample.name] = str(error)
            yield Batch(samples, torch.stack(images)) if samples else None

    def _prefetch_samples(
        self, samples: Iterable[Sample]
    ) -> Iterator[tuple[Sample, Future[Tensor]]]:
        # Threads suffice, because Pillow releases the GIL while it decodes and resizes.
        with ThreadPoolExecutor(min(MAX_THREAD_COUNT, count_available_cpus())) as pool:
            pending: deque[tuple[Sample, Future[Tensor]]] = deque()
            for sample in samples:
                pending.append((sample, pool.submit(self._decode_sample, sample)))
                if len(pending) > PREFETCH_BATCH_COUNT * self.batch_size:
                    yield pending.popleft()
            yield from pending

    def _decode_sample(self, sample: Sample) -> Tensor:
        return fit_image(sample.open(), self.size, self.crop)


def read_spaced_images(images: ImageSet, count: int, size: int) -> Tensor:
    """Return up to `count` readable `images` as uint8, N × 3 × `size` × `size`.

    They are evenly spaced, because adjacent files usually have the same class.
    """
    stride = max(1, len(images) // count)
    samples = [sample for start in range(stride) for sample in images.samples[start::stride]]
    reader = BatchReader(samples, size, 1, images.resolve_crop("auto"))
    if not (pixel_batches := [batch.pixels for batch in islice(reader, count)]):
        raise UserError(f"data.val: none of the {images} can be read.")
    return torch.cat(pixel_batches)


def report_skipped(message: str) -> None:
    """Print `message`, from an UnreadableImage, on stderr without breaking a progress bar."""
    tqdm.write(f"Skipped {message}", file=sys.stderr)
