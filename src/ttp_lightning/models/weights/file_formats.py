"""Identifying a weights file's format from its content, without unpickling it."""

import pickle
import tarfile
import zipfile
from pathlib import Path
from typing import Literal

from torch.serialization import MAGIC_NUMBER

from ttp_lightning.core.errors import UserError

# "legacy" is what torch.save wrote before torch 1.6, and "zip" what it has written since.
type WeightsFormat = Literal["safetensors", "zip", "legacy", "exported"]

ARCHIVE_MESSAGE = (
    "an archive, not a weights file. Extract it, and use the weights file that it contains."
)
TRUNCATED_MESSAGE = "truncated or damaged. Download or copy it again."
COMPRESSION_SIGNATURES = (
    *(b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"),
    *(b"7z\xbc\xaf", b"Rar!"),
)
TEXT_PADDING = b"\xef\xbb\xbf \t\r\n"


class WrongFormat(UserError):
    """The file is not a weights file, so trusting it would not help."""

    def __init__(self, path: Path, description: str) -> None:
        super().__init__(path, description)
        self.description = description

    def __str__(self) -> str:
        return "{} is {}".format(*self.args)


def detect_format(path: Path) -> WeightsFormat:
    """Return the format of `path`, whatever its suffix. Raise WrongFormat for any other file."""
    try:
        with path.open("rb") as file:
            header = file.read(512)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error
    # The JSON header's length comes first, as 8 little-endian bytes.
    if header[4:9] == b"\0\0\0\0{":
        return "safetensors"
    if header.startswith(b"PK"):
        return _detect_zip_format(path)
    if header[257:262] == b"ustar":
        _require_torch_tar(path)
        return "legacy"
    # The first pickle holds the magic number. Its offset depends on the pickle protocol.
    if header.startswith(pickle.PROTO) and MAGIC_NUMBER.to_bytes(10, "little") in header[:32]:
        return "legacy"
    raise WrongFormat(path, _describe_header(header))


def _detect_zip_format(path: Path) -> WeightsFormat:
    try:
        with zipfile.ZipFile(path) as archive:
            # torch writes every record below one top-level directory.
            records = {name.partition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise WrongFormat(path, TRUNCATED_MESSAGE) from error
    if "constants.pkl" in records:
        raise WrongFormat(
            path,
            "a TorchScript archive, which torch.load does not read. Save the model's "
            "state_dict(), or export it with torch.export.",
        )
    if records & {"archive_format", "serialized_exported_program.json"}:
        return "exported"
    if "data.pkl" not in records:
        raise WrongFormat(path, ARCHIVE_MESSAGE)
    return "zip"


def _require_torch_tar(path: Path) -> None:
    """torch's first format was a tar archive with these members."""
    try:
        with tarfile.open(path, "r:") as archive:
            members = set(archive.getnames())
    except tarfile.TarError as error:
        raise WrongFormat(path, TRUNCATED_MESSAGE) from error
    if not {"storages", "tensors", "pickle"} <= members:
        raise WrongFormat(path, ARCHIVE_MESSAGE)


def _describe_header(header: bytes) -> str:
    text = header.lstrip(TEXT_PADDING)
    if not header:
        return "empty. Download or copy it again."
    if text.startswith(b"<"):
        return "an HTML page, not a weights file. Download the file that the page links to."
    if text.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not a weights file. Run git lfs pull."
    if header.startswith(COMPRESSION_SIGNATURES):
        return ARCHIVE_MESSAGE
    if header.startswith(pickle.PROTO):
        return "a pickle that torch.save did not write. Save the weights with torch.save."
    return "damaged or is not a weights file. Use a safetensors file or one from torch.save."
