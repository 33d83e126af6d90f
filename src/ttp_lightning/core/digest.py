"""SHA-256 digests of settings, files and weights. Importing this module does not import torch."""

import hashlib
import json
from collections.abc import Container, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

DIGEST_LENGTH = 12


def compute_digest(value: object) -> str:
    """Return 12 hex digits for `value` as JSON with sorted keys. Other types count as `str`."""
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]


def compute_file_digest(path: Path) -> str:
    """Return all 64 hex digits for the content of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_weights_digest(weights: Mapping[str, "Tensor"]) -> str:
    """Return 12 hex digits for the bytes of `weights` in key order, omitting meta tensors."""
    import torch

    digest = hashlib.sha256()
    for name in sorted(name for name, tensor in weights.items() if not tensor.is_meta):
        tensor = weights[name].detach().cpu().contiguous()
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:DIGEST_LENGTH]


def flatten_mapping(
    values: Mapping[str, Any], excluded_keys: Container[str] = (), prefix: str = ""
) -> dict[str, Any]:
    """Return the leaves of `values` under dotted keys, omitting the subtrees in `excluded_keys`."""
    leaves = {}
    for key, value in values.items():
        if (dotted_key := f"{prefix}{key}") in excluded_keys:
            continue
        if isinstance(value, Mapping):
            leaves.update(flatten_mapping(value, excluded_keys, f"{dotted_key}."))
        else:
            leaves[dotted_key] = value
    return leaves
