"""Finding and loading generator files, in safetensors format or the authors' .pth layout."""

from pathlib import Path

from ttp_lightning.core.errors import UserError
from ttp_lightning.core.file_tree import list_files
from ttp_lightning.core.trust import Trust
from ttp_lightning.storage.authors_file import read_authors_file
from ttp_lightning.storage.generator_file import (
    TrainedGenerator,
    is_generator_file,
    read_generator_file,
)


def load_generator(path: Path, trust: Trust = False) -> TrainedGenerator:
    """Return the generator in eval mode. No code in the file runs unless `trust` covers it."""
    if path.suffix.lower() == ".safetensors":
        return read_generator_file(path, trust)
    return read_authors_file(path, trust)


def find_generators(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else every generator below it."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise UserError(f"There is no generator at {path}. Check the path, or train one first.")
    names = list_files(path, (".safetensors", ".pth"))
    generator_paths = [file for name in names if _is_generator(file := path / name)]
    if not generator_paths:
        raise UserError(
            f"{path} holds no generator. Looked for generator.safetensors from a finished run, "
            "and for the authors' netG_*.pth."
        )
    return generator_paths


def find_one_generator(path: Path) -> Path:
    """Return the only generator at or below `path`. Raise if there are several."""
    first, *others = find_generators(path)
    if others:
        raise UserError(f"{path} holds {len(others) + 1} generators. Name one, such as {first}.")
    return first


def _is_generator(path: Path) -> bool:
    if path.suffix.lower() == ".safetensors":
        return is_generator_file(path)
    return path.name.startswith("netG_") and path.suffix.lower() == ".pth"
