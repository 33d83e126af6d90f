"""Identifying images by their bytes, independent of their paths and modification times."""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched

import numpy as np
import torch
from numpy.typing import NDArray

from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.tensor_cache import get_cache_path, load_tensors, save_tensors
from ttp_lightning.data.folders import ImageFile
from ttp_lightning.data.image_set import Sample
from ttp_lightning.data.shards import ShardImage

# One 64-bit digest for each image.
Digests = NDArray[np.int64]
DIGEST_DTYPE = "<i8"
UNREADABLE = 0
# Smaller sets are hashed on every call, which takes milliseconds and needs no cache file.
MIN_CACHED_COUNT = 256
THREAD_COUNT = 8
CHUNK_SIZE = 32


def compute_content_digests(samples: Sequence[Sample]) -> Digests:
    """Return the first 64 bits of each image's SHA-256, or UNREADABLE."""
    if len(samples) < MIN_CACHED_COUNT:
        return np.array(_hash_samples(samples), np.int64)
    path = get_cache_path("image-digests", compute_file_signature(samples))
    if path.exists():
        return load_tensors(path)["digests"].numpy()
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        chunks = pool.map(_hash_samples, batched(samples, CHUNK_SIZE))
        digests = np.array([digest for chunk in chunks for digest in chunk], np.int64)
    # A read error may be transient.
    if UNREADABLE not in digests:
        save_tensors(path, {"digests": torch.from_numpy(digests)})
    return digests


def compute_images_identity(samples: Sequence[Sample], digests: Digests | None = None) -> str:
    """Digest all that determines the decoded pixels of `samples`, in order.

    `digests` are their content digests, if the caller has them already.
    """
    digests = compute_content_digests(samples) if digests is None else digests
    exif_flags = [isinstance(sample, ImageFile) and sample.apply_exif for sample in samples]
    return compute_digest([digests.tolist(), exif_flags])


def compute_file_signature(samples: Iterable[Sample]) -> str:
    """Digest file system metadata only. The result changes if a file is written or copied."""
    return compute_digest([_stat_sample(sample) for sample in samples])


def pack_digests(*digest_arrays: Digests) -> bytes:
    """Return the sorted union of the digests of readable images."""
    union = np.unique(np.concatenate(digest_arrays))
    return union[union != UNREADABLE].astype(DIGEST_DTYPE).tobytes()


def unpack_digests(packed: bytes) -> Digests:
    """Return the digests in `packed`, a result of `pack_digests`."""
    return np.frombuffer(packed, DIGEST_DTYPE)


def _hash_samples(samples: Iterable[Sample]) -> list[int]:
    return [_hash_sample(sample) for sample in samples]


def _hash_sample(sample: Sample) -> int:
    try:
        if isinstance(sample, ImageFile):
            with (sample.directory / sample.name).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
        elif isinstance(sample, ShardImage):
            digest = hashlib.sha256(sample.read_bytes())
        else:  # A starter image is a function of its name.
            digest = hashlib.sha256(sample.name.encode())
    except (OSError, ValueError):
        return UNREADABLE
    return int.from_bytes(digest.digest()[:8], signed=True)


def _stat_sample(sample: Sample) -> tuple[object, ...]:
    if isinstance(sample, ImageFile):
        with suppress(OSError):
            status = (sample.directory / sample.name).stat()
            # `cp -p` and rsync preserve st_mtime, but no tool can set st_ctime.
            times = (status.st_mtime_ns, status.st_ctime_ns)
            return str(sample.directory), sample.name, status.st_ino, status.st_size, *times
    return sample.name, sample.get_signature()
