"""The labels of ImageNet's flat validation directory, from the development kit."""

import io
import tarfile
from pathlib import Path

from ttp_lightning.core.errors import UserError, format_error

DEVKIT_NAME = "ILSVRC2012_devkit_t12"
DEVKIT_FILE_NAMES = (DEVKIT_NAME, f"{DEVKIT_NAME}.tar.gz")
MEMBER_NAMES = ("data/meta.mat", "data/ILSVRC2012_validation_ground_truth.txt")


def read_devkit(path: Path) -> dict[str, str]:
    """Return the WordNet id of each image stem, from the directory or archive at `path`.

    The kit's class numbers are not ImageNet class indices, so they are mapped through meta.mat.
    """
    # scipy.io is slow to import, and few runs need it.
    from scipy.io import loadmat

    try:
        metadata, ground_truth = _read_members(path)
        synsets = loadmat(io.BytesIO(metadata), squeeze_me=True)["synsets"]
        wnids = {int(synset[0]): str(synset[1]) for synset in synsets}
        return {
            f"ILSVRC2012_val_{image_id:08d}": wnids[int(line)]
            for image_id, line in enumerate(ground_truth.split(), start=1)
        }
    except Exception as error:  # Archives and MATLAB files raise many exception types.
        raise UserError(
            f"{path} is not a complete development kit ({format_error(error)})."
        ) from error


def _read_members(path: Path) -> list[bytes]:
    if path.is_dir():
        return [(path / name).read_bytes() for name in MEMBER_NAMES]
    with tarfile.open(path) as archive:
        members = (archive.extractfile(f"{DEVKIT_NAME}/{name}") for name in MEMBER_NAMES)
        return [member.read() for member in members if member]
