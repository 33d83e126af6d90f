"""Removing the tables and plots that an earlier `report` wrote and this one does not."""

import hashlib
import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ttp_lightning.core.files import WRITTEN_LIST_FILE, create_directory_lock, write_text
from ttp_lightning.storage.output_directory import claim_files

# Maps each table and plot to its SHA-256, so that one that the user has edited is kept.
MANIFEST_FILE = ".report-files.json"
# These two recognize files without a digest. WRITTEN_LIST_FILE does not record the writing command.
REPORT_FILE_NAME = re.compile(
    r"(all_source|subset_source|per_image)(-[0-9a-f]{6})?-"
    r"((eps\d+(-targets)?|accuracy)\.(md|tex|csv)|(eps\d+-(bars|heatmap)|budgets)\.png)"
)
REPORT_FILE_HEADER = re.compile(
    rb"## (Target rate|Clean accuracy) \(%\)"
    rb"|\\begin\{table\}\s+\\centering"
    rb"|[^\n]*,column,value,low,high,paper,white_box,n,targets[\s,]"
    rb"|\x89PNG.{0,64}Software\x00Matplotlib",
    re.DOTALL,
)


@contextmanager
def replace_report_files(directory: Path, page: str, names: Collection[str]) -> Iterator[None]:
    """Claim `page` and `names` for the block to write, and remove outdated tables and plots."""
    manifest, claims = directory / MANIFEST_FILE, directory / WRITTEN_LIST_FILE
    with create_directory_lock(directory):
        claim_files(directory, [page, *names])
        digests = _read_manifest(manifest)
        claimed = claims.read_text(encoding="utf-8").splitlines()
        outdated = set(filter(REPORT_FILE_NAME.fullmatch, claimed)) - set(names)
        for name in outdated:
            if _is_unmodified(directory / name, digests.get(name)):
                (directory / name).unlink()
        # A file that the user later saves under one of these names must not be overwritten.
        write_text(claims, "\n".join(name for name in claimed if name not in outdated))
        # If the block is interrupted, stale digests would make new files look edited.
        manifest.unlink(missing_ok=True)
    yield
    digests = {name: _compute_digest((directory / name).read_bytes()) for name in names}
    write_text(manifest, json.dumps(digests, indent=1))


def _read_manifest(path: Path) -> Mapping[str, str]:
    with suppress(FileNotFoundError, TypeError, ValueError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _is_unmodified(path: Path, digest: str | None) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    content = path.read_bytes()
    return digest == _compute_digest(content) if digest else bool(REPORT_FILE_HEADER.match(content))


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
