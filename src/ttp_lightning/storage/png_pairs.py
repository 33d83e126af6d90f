"""The output of `generate`: budget-checked PNG pairs, and the journal that lets it resume."""

import json
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from PIL import Image
from torch import Tensor

from ttp_lightning.core.budget import Budget, compute_linf_distance
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import atomic_write, get_file_signature
from ttp_lightning.data.decoding import crop_center, read_image
from ttp_lightning.data.image_set import Sample

PAIR_DIRECTORIES = ("adversarial", "clean")
JOURNAL_FILE = ".journal"
# By sample name: the relative paths of the adversarial and the clean image.
PairNames = Mapping[str, tuple[str, str]]


def assign_pair_names(names: Sequence[str]) -> PairNames:
    """Return the paths of the default layout, under adversarial/ and clean/."""
    adversarial, clean = PAIR_DIRECTORIES
    return {
        name: (f"{adversarial}/{png_name}", f"{clean}/{png_name}")
        for name, png_name in assign_png_names(names).items()
    }


def assign_png_names(names: Sequence[str]) -> dict[str, str]:
    """Map each relative path in `names` to a .png path, keeping the old suffix on a collision."""
    png_names = {name: str(PurePosixPath(name).with_suffix(".png")) for name in names}
    directories = {str(parent).lower() for name in names for parent in PurePosixPath(name).parents}
    while True:
        # The file systems of macOS and Windows are case-insensitive.
        path_counts = Counter([*directories, *map(str.lower, png_names.values())])
        replacements = {
            name: f"{name}.png"
            for name, png_name in png_names.items()
            if path_counts[png_name.lower()] > 1 and png_name != f"{name}.png"
        }
        if not replacements:
            return png_names
        png_names.update(replacements)


def write_pair(paths: Sequence[Path], adversarial: Tensor, clean: Tensor, budget: Budget) -> int:
    """Write two uint8 CHW images to `paths`, and return the L∞ distance of the decoded files.

    Raises UserError, and keeps neither file, if that distance exceeds `budget`.
    """
    with atomic_write(paths[0]) as adversarial_path, atomic_write(paths[1]) as clean_path:
        _write_png(adversarial_path, adversarial)
        _write_png(clean_path, clean)
        distance = compute_linf_distance(read_pixels(adversarial_path), read_pixels(clean_path))
        if distance > budget.levels:
            raise UserError(f"{paths[0]} changed by {distance} levels, over eps={budget.levels}.")
    return distance


def read_pixels(path: Path) -> Tensor:
    """Return the PNG at `path` as uint8 CHW."""
    return crop_center(read_image(path, apply_exif=False), None)


class Journal:
    """An append-only log of the pairs in `output_directory`.

    `pair_names` maps each sample name to the relative paths of its adversarial and clean image.
    An entry is valid only while the signatures of the source and of both PNGs are unchanged.
    """

    def __init__(self, output_directory: Path, pair_names: PairNames) -> None:
        self.output_directory = output_directory
        self.pair_names = pair_names
        self.path = output_directory / JOURNAL_FILE
        self._entries: dict[str, tuple[str, list[int]]] = {}
        for line in self.path.read_bytes().splitlines() if self.path.exists() else []:
            with suppress(ValueError):  # A killed process can leave a truncated line.
                name, signature, metadata = json.loads(line)
                self._entries[name] = signature, metadata

    def get_metadata(self, sample: Sample) -> list[int] | None:
        """Return [L∞ distance, width, height] if `sample` has a valid entry."""
        if sample.name not in self._entries:
            return None
        signature, metadata = self._entries[sample.name]
        return metadata if signature == self._get_signature(sample) else None

    def add_pairs(self, pairs: Iterable[tuple[Sample, list[int]]]) -> None:
        """Append an entry for each written sample and its [L∞ distance, width, height]."""
        entries = {
            sample.name: (self._get_signature(sample), metadata) for sample, metadata in pairs
        }
        with self.path.open("a", encoding="ascii") as file:
            file.writelines(f"\n{json.dumps([name, *entry])}" for name, entry in entries.items())
        self._entries |= entries

    def has_clean_pixels(self, sample: Sample, pixels: Tensor) -> bool:
        """Return whether the clean PNG equals `pixels`. Signatures miss a preprocessing change."""
        _, clean_path = self.get_paths(sample.name)
        return read_pixels(clean_path).equal(pixels)

    def delete_pair(self, name: str) -> None:
        """Delete both PNGs of the sample `name`, if they exist."""
        for path in self.get_paths(name):
            path.unlink(missing_ok=True)

    def get_paths(self, name: str) -> list[Path]:
        """Return the paths of the adversarial and the clean image of the sample `name`."""
        return [self.output_directory / each for each in self.pair_names[name]]

    def _get_signature(self, sample: Sample) -> str:
        return str([sample.get_signature(), *map(get_file_signature, self.get_paths(sample.name))])


def _write_png(path: Path, pixels: Tensor) -> None:
    # Natural images have few repeated byte strings, so deflate's match search only costs time.
    image = Image.fromarray(pixels.permute(1, 2, 0).numpy())
    image.save(path, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
