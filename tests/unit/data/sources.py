"""In-memory source images for the tests of the training data path."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.source_cache import SourceCache
from ttp_lightning.data.source_decoding import SourceDecoder
from ttp_lightning.data.views import SourceBatch

CPU = torch.device("cpu")


@dataclass
class MemoryImage:
    image: Image.Image
    open_count: int = 0

    def open(self):
        self.open_count += 1
        return self.image


def create_noise_image(height, width, seed=0):
    return Image.fromarray(
        np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)
    )


def create_image_set(images):
    return ImageSet(list(map(MemoryImage, images)), "test images")


def create_source_batch(images, size, window, seed=0, max_pixel_count=10_000):
    decoder, slots = (
        SourceDecoder(create_image_set(images), max_pixel_count),
        np.arange(len(images)),
    )
    cache = SourceCache(len(images), 0, decoder.slot_bytes, CPU)
    cache.store_sources(slots, decoder.decode_sources(slots))
    return SourceBatch(cache, slots, size, window, np.random.default_rng(seed))
