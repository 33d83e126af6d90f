"""The names of run directories, and the search for stored runs among them."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ttp_lightning.config.schema import MethodSettings, TrainSettings
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import CONFIG_FILE
from ttp_lightning.core.model_names import ENSEMBLES
from ttp_lightning.models.registry import format_model_name, resolve_model_names
from ttp_lightning.storage import migrations
from ttp_lightning.storage.output_directory import read_stored_settings


def format_name_prefix(settings: TrainSettings) -> str:
    """Return the start of a run directory's name, such as `ttp_fast-resnet50-eps`."""
    surrogates = resolve_model_names(settings.discriminator)
    model = format_model_name(surrogates)
    if model not in ENSEMBLES:
        model = re.sub(r"[^\w-]", "_", Path(surrogates[0]).name.partition(".")[0])
        model += f"+{len(surrogates) - 1}" if len(surrogates) > 1 else ""
    return f"{settings.method.name}-{model}-eps"


def list_stored_runs(
    parent: Path, prefix: str, method: MethodSettings
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield each run's directory and config.yaml, those with the current revision first.

    The hash in a directory's name depends on paths and on the release, so it cannot be looked up.
    """
    earlier_runs = []
    for path in sorted(parent.glob(f"{glob.escape(prefix)}*/{CONFIG_FILE}")):
        try:
            stored = read_stored_settings(path.parent, "train")
        except UserError:  # Another program's directory.
            continue
        revision = stored.get("method", {}).get("revision")
        if revision == method.revision:
            yield path.parent, stored
        elif migrations.read_archived_defaults(method.name, revision):
            earlier_runs.append((path.parent, stored))
    yield from earlier_runs
