"""Stateless seed derivation, so that a resumed run draws the same random numbers."""

import zlib


def derive_seed(*components: int | str) -> int:
    """Return a seed that depends only on `components`, such as a base seed, a label and a step."""
    # PyTorch's CPU generator reads only 32 bits of a seed.
    return zlib.crc32(repr(components).encode())
