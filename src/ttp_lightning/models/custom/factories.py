"""Importing a card's factory, isolated from other directories' modules of the same names."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from torch import nn


class _UncachedLoader(SourceFileLoader):
    """A .pyc file is validated by size and whole seconds, so it can outlive an edit."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class ImportScope:
    """A context manager that puts `directory` first on sys.path and isolates its modules.

    Each scope imports them from source, and they are in sys.modules only while it is entered.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._search_path = [str(directory)]
        self._modules: dict[str, ModuleType] = {}
        importlib.invalidate_caches()
        self._top_level_names = {
            path.parent.name if path.name == "__init__.py" else path.stem
            for pattern in ("*.py", "*/__init__.py")
            for path in directory.glob(pattern)
        } - {*sys.stdlib_module_names, "__main__"}
        self._outer_modules: dict[str, ModuleType] = {}
        self._outer_path: list[str] = []

    def __enter__(self) -> None:
        self._outer_modules = self._pop_modules()
        sys.modules.update(self._modules)
        self._outer_path = sys.path.copy()
        sys.path[:0] = self._search_path
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def __exit__(self, *exception_info: object) -> None:
        sys.meta_path.remove(self)
        # The factory may have added directories to sys.path.
        added = [entry for entry in sys.path if entry not in self._outer_path]
        self._search_path = list(dict.fromkeys([*added, str(self._directory)]))
        sys.path[:] = self._outer_path
        self._modules = self._pop_modules()
        sys.modules.update(self._outer_modules)

    def attach(self, model: nn.Module) -> None:
        """Enter the scope for each call of `model`, whose forward method may import."""
        model.register_forward_pre_hook(lambda *_: self.__enter__(), prepend=True)
        model.register_forward_hook(lambda *_: self.__exit__(), always_call=True)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Implement sys.meta_path's protocol for the modules that belong to this scope."""
        if path is not None and name.partition(".")[0] not in self._top_level_names:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or (path is None and not self._is_local(spec)):
            return None
        self._top_level_names.add(name.partition(".")[0])
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _UncachedLoader(name, spec.loader.path)
        return spec

    def _is_local(self, spec: ModuleSpec) -> bool:
        if spec.loader is not None and not isinstance(spec.loader, SourceFileLoader):
            return False  # An extension module cannot be imported twice.
        roots = {self._directory, *(Path(e) for e in sys.path if e not in self._outer_path)}
        locations = spec.submodule_search_locations or [str(spec.origin)]
        return any(Path(location).parent in roots for location in locations)

    def _pop_modules(self) -> dict[str, ModuleType]:
        names = [n for n in list(sys.modules) if n.partition(".")[0] in self._top_level_names]
        return {name: sys.modules.pop(name) for name in names}
