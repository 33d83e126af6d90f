"""Hydra's search path: the bundled conf/ and experiments/, and the directories that a user adds."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.hydra_config import HydraConfig
from hydra.plugins.search_path_plugin import SearchPathPlugin

from ttp_lightning.core.files import get_resource_directory

PROVIDER = "ttp_lightning"

_is_command_running = ContextVar("is_command_running", default=False)


class BundledConfigsPlugin(SearchPathPlugin):
    """Appends the bundled directories, unless Hydra is composing another application's config.

    `hydra.searchpath` cannot do this: only a primary config may set it, and overrides replace it.
    """

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        config_directory = str(get_resource_directory("conf"))
        paths = [element.path for element in search_path.get_path()]
        if config_directory not in paths:
            if not _is_command_running.get():
                return
            search_path.append(PROVIDER, config_directory)
        # For the preset/ group.
        search_path.append(PROVIDER, str(get_resource_directory("experiments")))


@contextmanager
def include_bundled_configs() -> Iterator[None]:
    """Keep conf/ on the search path inside the block, even if --config-path replaces it."""
    token = _is_command_running.set(True)
    try:
        yield
    finally:
        _is_command_running.reset(token)


def list_user_search_paths() -> list[str]:
    """Return the URLs that the running job's flags and `hydra.searchpath` added."""
    sources = HydraConfig.get().runtime.config_sources if HydraConfig.initialized() else []
    return [
        f"{source.schema}://{source.path}"
        for source in sources
        if source.provider not in ("hydra", "schema", PROVIDER)
        and source.path != str(get_resource_directory("conf"))
    ]
