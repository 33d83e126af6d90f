"""Listing the files of a directory tree."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

# Maps a resolved directory and its entry names to the names to omit.
ExcludeFunction = Callable[[Path, Collection[str]], Collection[str]]


def list_files(
    root: Path,
    suffixes: tuple[str, ...],
    exclude: ExcludeFunction = lambda directory, names: (),
    prefer: Callable[[str], bool] = lambda name: False,
) -> list[str]:
    """Return the sorted paths, relative to `root`, of files with one of the lower-case `suffixes`.

    Follows links and omits hidden entries. A file with several paths is listed once: under a path
    that satisfies `prefer`, then one without symbolic links, then the first in sorted order.
    """
    names: list[str] = []
    inodes: list[int] = []
    linked_names: set[str] = set()
    for prefix, is_linked, entries in _walk_tree(root, exclude):
        for entry in entries:
            if entry.name.lower().endswith(suffixes):
                names.append(name := prefix + entry.name)
                # The directory listing supplies the inode, so only a link costs a system call.
                inodes.append(_get_file_id(entry.stat)[1] if entry.is_symlink() else entry.inode())
                if is_linked or entry.is_symlink():
                    linked_names.add(name)
    inode_counts = Counter(inodes)
    candidates = [
        name for name, inode in zip(names, inodes, strict=True) if inode_counts[inode] > 1
    ]
    candidates.sort(key=lambda name: (not prefer(name), name in linked_names, name))
    duplicates = set(_find_duplicates(root, candidates))
    return sorted(name for name in names if name not in duplicates)


def _walk_tree(
    root: Path, exclude: ExcludeFunction
) -> Iterator[tuple[str, bool, list[os.DirEntry[str]]]]:
    """Yield each directory's prefix, whether a symbolic link leads to it, and its files."""
    root = root.resolve()
    pending: list[tuple[str, frozenset[Path]]] = [("", frozenset())]
    while pending:
        prefix, ancestors = pending.pop()
        directory = (root / prefix).resolve()
        if directory in ancestors:  # A link cycle.
            continue
        with os.scandir(directory) as listing:
            entries = {entry.name: entry for entry in listing}
        excluded_names, files = exclude(directory, entries), []
        for name, entry in entries.items():
            if name.startswith(".") or name in excluded_names:
                continue
            if _is_directory(entry):
                pending.append((f"{prefix}{name}/", ancestors | {directory}))
            else:
                files.append(entry)
        yield prefix, directory != root / prefix, files


def _find_duplicates(root: Path, names: list[str]) -> Iterator[str]:
    """Confirm with stat: inodes repeat across devices, and some file systems list a constant."""
    file_ids: set[tuple[int, int]] = set()
    for name in names:
        device, inode = _get_file_id((root / name).stat)
        if inode and (device, inode) in file_ids:
            yield name
        file_ids.add((device, inode))


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself, or to an inaccessible path.
        return False


def _get_file_id(stat: Callable[[], os.stat_result]) -> tuple[int, int]:
    """Return the device and inode, or zeros for a broken link, which the decoder reports later."""
    with suppress(OSError):
        status = stat()
        return status.st_dev, status.st_ino
    return 0, 0
