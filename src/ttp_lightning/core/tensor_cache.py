"""A safetensors cache for tensors that are expensive to compute."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import create_directory_lock, get_cache_directory, write_bytes


def get_cache_path(namespace: str, key: object) -> Path:
    """Return the cache file for `key`, which must include every input of the tensors."""
    return get_cache_directory() / namespace / f"{compute_digest(key)}.safetensors"


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write `tensors` atomically to `path`, from `get_cache_path`, under the cache's lock."""
    content = save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
    with create_directory_lock(path.parent.parent):
        write_bytes(path, content)


def load_tensors(path: Path) -> dict[str, Tensor]:
    """Return the tensors in `path` on the CPU. Raises UserError for a corrupt file."""
    try:
        return load_file(path)
    except SafetensorError as error:
        raise UserError(f"{path} is damaged. Delete it, and it is computed again.") from error
