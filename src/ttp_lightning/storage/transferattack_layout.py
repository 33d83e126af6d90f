"""The directory layout that the scoring script of Trustworthy-AI-Group/TransferAttack reads.

For each `filename` of INPUT_DIR/labels.csv, it opens OUTPUT_DIR/filename. For the generative
attacks it opens OUTPUT_DIR/TARGET_INDEX/filename.
"""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import atomic_write
from ttp_lightning.storage.png_pairs import PAIR_DIRECTORIES, PairNames, assign_png_names

LABELS_FILE = "labels.csv"
LABELS_COLUMNS = ("filename", "label", "targeted_label")
INPUT_PREFIX = "images/"
FORMULA_PREFIXES = ("=", "+", "-", "@")


def assign_transferattack_names(names: Sequence[str]) -> PairNames:
    """Return paths that keep the name of each input, relative to the dataset's images/.

    The content is PNG under any suffix, since JPEG would change the perturbation. Pillow, and thus
    the script, detects the format from the content.
    """
    prefix = INPUT_PREFIX if all(name.startswith(INPUT_PREFIX) for name in names) else ""
    file_names = {name: name.removeprefix(prefix) for name in names}
    png_names, clean = assign_png_names(list(file_names.values())), PAIR_DIRECTORIES[1]
    if any(name.lower().startswith(f"{clean}/") for name in file_names.values()):
        raise UserError(
            f"layout=transferattack writes the clean images to {clean}/, and images= has a "
            "directory of that name. Rename it, or set images= to it."
        )
    return {name: (f"./{file}", f"{clean}/{png_names[file]}") for name, file in file_names.items()}


def write_labels_file(directory: Path, rows: Iterable[tuple[str, int, int]]) -> None:
    """Write labels.csv for `rows` of an adversarial path, a label and a target index."""
    with (
        atomic_write(directory / LABELS_FILE) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(LABELS_COLUMNS)
        for path, *indices in rows:
            name = path.removeprefix("./")
            # With the prefix, a spreadsheet does not read the name as a formula.
            writer.writerow([path if name.startswith(FORMULA_PREFIXES) else name, *indices])
