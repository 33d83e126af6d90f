"""Display names of files and models. A report is shared, so none contains an absolute path."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, Self

from ttp_lightning.core.digest import flatten_mapping
from ttp_lightning.models.registry import format_model_name, remove_default_tag
from ttp_lightning.reports.conditions import group_by
from ttp_lightning.storage.records import Record

# These identify nothing without their parent directory.
GENERIC_NAMES = frozenset({"train", "val", "test", "images", "generator.safetensors"})
# The origin of a parquet dataset is a description that ends with its path.
PATH_TEXT = re.compile(r"(the \w+ shards of )?(/.*)", re.DOTALL)


class DisplayNames:
    """Shortens each absolute path in `texts` to a suffix that no other one has.

    A path inside the working directory is shown relative to it.
    """

    def __init__(self, texts: Iterable[str] = ()) -> None:
        paths = {PurePath(match[2]) for match in map(PATH_TEXT.fullmatch, texts) if match}
        self._paths_by_name = group_by(paths, lambda path: path.name)
        self._cache: dict[str, str] = {}

    @classmethod
    def from_values(cls, mappings: Iterable[Mapping[str, Any]], texts: Iterable[str] = ()) -> Self:
        """Return the names for `texts` and the strings anywhere in `mappings`."""
        values = (value for mapping in mappings for value in flatten_mapping(mapping).values())
        return cls({*texts, *(value for value in values if isinstance(value, str))})

    @classmethod
    def from_records(cls, records: Sequence[Record]) -> Self:
        texts = (
            text for r in records for text in (r.generator, r.images, r.victim, *r.discriminators)
        )
        return cls.from_values((record.variant or {} for record in records), texts)

    def format_path(self, text: str) -> str:
        """Return `text`, shortened if it is an absolute path."""
        if (match := PATH_TEXT.fullmatch(text)) and text not in self._cache:
            self._cache[text] = (match[1] or "") + self._shorten(PurePath(match[2]))
        return self._cache.get(text, text)

    def format_models(self, names: Iterable[str]) -> str:
        """Return the short name of one pinned model, or of several used as an ensemble."""
        return format_model_name(remove_default_tag(self.format_path(name)) for name in names)

    def _shorten(self, path: PurePath) -> str:
        working_directory = Path.cwd()
        if working_directory.name and working_directory in path.parents:
            return str(path.relative_to(working_directory))
        parts = path.parts[1:]
        others = [other.parts for other in self._paths_by_name.get(path.name, ()) if other != path]
        for length in range(2 if path.name in GENERIC_NAMES else 1, len(parts)):
            suffix = parts[-length:]
            is_taken = working_directory.joinpath(*suffix).parts in others
            if not is_taken and all(other[-length:] != suffix for other in others):
                return str(PurePath(*suffix))
        return str(PurePath(*parts))
