"""Weights that their authors publish as files, stored in the user's cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ttp_lightning.core.errors import Unavailable, UserError, format_error
from ttp_lightning.core.files import get_cache_directory
from ttp_lightning.core.trust import Source, Trust
from ttp_lightning.models.weights.downloads import (
    download_file,
    fetch_hub_file,
    find_cached_hub_file,
)
from ttp_lightning.models.weights.file_formats import WrongFormat, detect_format
from ttp_lightning.models.weights.torch_files import read_checkpoint, require_legacy_trust


@dataclass(frozen=True)
class WeightFile:
    """The cached file `name`. `url` is the file if `direct`, or else a manual download page."""

    name: str
    url: str
    direct: bool = True
    hub_repository: str | None = None

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Describe the file at `url`, named after the last path segment."""
        return cls(url.rpartition("/")[2], url)

    @classmethod
    def from_hub(cls, repository: str, name: str) -> Self:
        """Describe the file `name` in a Hugging Face `repository`."""
        url = f"https://huggingface.co/{repository}/resolve/main/{name}"
        return cls(name, url, hub_repository=repository)

    @property
    def path(self) -> Path:
        """Where a user saves the file. A copy there takes precedence over Hugging Face's cache."""
        return get_cache_directory() / "weights" / self.name

    def describe_missing(self, trust: Trust, owners: Sequence[Source] = ()) -> str | None:
        """Return what has to happen before the file can be read. Makes no network request."""
        path = self._find_cached()
        if path is None:
            return f"to be downloaded from {self.url}" if self.direct else self._describe_remedy()
        try:
            if detect_format(path) == "legacy":
                require_legacy_trust(path, trust, [*owners, self.name])
        except UserError as error:
            return str(error)
        return None

    def read(self, trust: Trust, owners: Sequence[Source] = ()) -> dict[str, Any]:
        """Return the file's entries as read_checkpoint does, downloading it on first use."""
        try:
            return read_checkpoint(
                self._find_cached() or self._download(), trust, [*owners, self.name]
            )
        except WrongFormat as error:
            raise Unavailable(f"{error} {self._describe_remedy()}") from error

    def _find_cached(self) -> Path | None:
        if self.path.exists():
            return self.path
        if self.hub_repository is None:
            return None
        return find_cached_hub_file(self.hub_repository, [self.name])

    def _download(self) -> Path:
        if not self.direct:
            raise Unavailable(f"{self.name} has no direct download URL. {self._describe_remedy()}")
        try:
            if self.hub_repository:
                return fetch_hub_file(self.hub_repository, [self.name])
            download_file(self.url, self.path, validate=detect_format)
        except Exception as error:  # The download layers share no narrower base class.
            reason = format_error(error)
            if isinstance(error, WrongFormat):
                reason = f"the response is {error.description.partition('.')[0]}"
            raise Unavailable(
                f"{self.name} could not be downloaded ({reason}). {self._describe_remedy()}"
            ) from error
        return self.path

    def _describe_remedy(self) -> str:
        return f"Get it from {self.url} and save it as {self.path}"
