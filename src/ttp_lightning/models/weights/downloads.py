"""Downloading weights. A cached file is returned without any network request."""

import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.client import IncompleteRead
from pathlib import Path
from urllib.request import urlopen

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import RemoteEntryNotFoundError

from ttp_lightning.core.files import atomic_write, create_directory_lock, get_cache_directory

# For connecting and for each read, not for a whole file.
TIMEOUT_SECONDS = 60
MAX_HUB_TIMEOUT_SECONDS = 600


def download_file(url: str, path: Path, validate: Callable[[Path], object] | None = None) -> None:
    """Save `url` as `path` unless it exists. Nothing is saved if `validate` raises."""
    if path.exists():
        return
    # One lock for each file, so that concurrent jobs share a download and delay no other work.
    with create_directory_lock(get_cache_directory() / "downloads" / path.name):
        if path.exists():
            return
        with (
            atomic_write(path) as temporary_path,
            urlopen(url, timeout=TIMEOUT_SECONDS) as response,
        ):
            with temporary_path.open("wb") as file:
                shutil.copyfileobj(response, file)
            # http.client does not raise if the connection closes before Content-Length bytes.
            if response.length:
                raise IncompleteRead(b"", response.length)
            if validate:
                validate(temporary_path)


def find_cached_hub_file(repository: str, filenames: Sequence[str]) -> Path | None:
    """Return the first of `filenames` that Hugging Face's cache holds."""
    results = (try_to_load_from_cache(repository, filename) for filename in filenames)
    return next((Path(result) for result in results if isinstance(result, str)), None)


def fetch_hub_file(repository: str, filenames: Sequence[str]) -> Path:
    """Return the first cached file of `filenames`, or download the first in `repository`."""
    if cached_path := find_cached_hub_file(repository, filenames):
        return cached_path
    configure_hub_client()
    for filename in filenames[:-1]:
        with suppress(RemoteEntryNotFoundError):
            return Path(hf_hub_download(repository, filename))
    return Path(hf_hub_download(repository, filenames[-1]))


def configure_hub_client() -> None:
    """Cap the timeouts of huggingface_hub, and silence its retry warnings."""
    # These environment variables override any argument. Above 2**31 milliseconds they overflow
    # poll(), which raises "timeout is too large".
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), MAX_HUB_TIMEOUT_SECONDS))
    # The client logs each retry, and the final error states the cause.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
