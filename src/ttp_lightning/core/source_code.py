"""Digests of a user's Python modules, computed without importing them."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from ttp_lightning.core.digest import compute_digest, compute_file_digest

PACKAGE_NAME = "ttp_lightning"


def compute_source_digest(object_name: str, directories: Sequence[Path] = ()) -> str:
    """Digest the module that defines `object_name` and the local modules that it imports.

    `object_name` is `module:attribute` or `module.attribute`. `directories` precede `sys.path`.
    """
    search_path = [*map(str, directories), *sys.path]
    local_path = [entry for entry in search_path if _is_local(Path(entry))]
    pending = list(_find_modules(object_name.partition(":")[0], search_path))
    digests: dict[str, str] = {}
    while pending:
        module_name, path = pending.pop()
        if module_name in digests:
            continue
        content = path.read_bytes()
        digests[module_name] = hashlib.sha256(content).hexdigest()
        package = module_name if path.stem == "__init__" else module_name.rpartition(".")[0]
        for imported_name in _list_imports(content, package):
            pending += _find_modules(imported_name, local_path)
    return compute_digest(digests)


def compute_target_digests(config: object) -> dict[str, str]:
    """Return a source digest for each `_target_` in `config` that is outside this package."""
    digests: dict[str, str] = {}
    if isinstance(config, Mapping):
        name = config.get("_target_")
        if isinstance(name, str) and not name.startswith(f"{PACKAGE_NAME}."):
            digests[name] = compute_source_digest(name)
        config = list(config.values())
    for child in config if isinstance(config, list) else ():
        digests |= compute_target_digests(child)
    return digests


def compute_function_digests(functions: Iterable[object]) -> list[str]:
    """Digest the local files that define `functions`, however they were imported."""
    codes = filter(None, (getattr(function, "__code__", None) for function in functions))
    paths = {Path(code.co_filename) for code in codes}
    return sorted(compute_file_digest(path) for path in paths if _is_local(path) and path.is_file())


def _is_local(path: Path) -> bool:
    """Return whether `path` is outside the installed libraries and this package."""
    roots = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    return not any(map(path.is_relative_to, [*roots, str(Path(__file__).parents[1])]))


def _find_modules(dotted_name: str, search_path: list[str]) -> Iterator[tuple[str, Path]]:
    """Yield the name and file of each package and module along `dotted_name`."""
    names = dotted_name.split(".")
    if names[0] == PACKAGE_NAME:
        return
    for depth, name in enumerate(names, start=1):
        # The undotted name keeps a namespace package from looking up its parent in sys.modules.
        if (spec := PathFinder.find_spec(name, search_path)) is None:
            return
        if spec.origin is not None:
            yield ".".join(names[:depth]), Path(spec.origin)
        search_path = list(spec.submodule_search_locations or ())


def _list_imports(source: bytes, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # An extension module, or an error that the import reports.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package.rsplit(".", node.level - 1)[0] if node.level else ""
            for alias in node.names:
                yield ".".join(filter(None, (parent, node.module, alias.name)))
