"""The `trust` option: which models and files may run their code when they are loaded."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from ttp_lightning.core.errors import NotTrusted, UserError

type Source = str | Path
# True for everything, or the model names and file paths that are trusted.
type Trust = bool | Source | Sequence[Source] | None


def parse_trust(trust: object) -> bool | list[str]:
    """Return True if everything is trusted, or else the trusted names and paths."""
    if trust is None or isinstance(trust, bool):
        return trust or []
    # A command line can deliver the booleans as text.
    if isinstance(trust, str) and trust.lower() in ("true", "false"):
        return trust.lower() == "true" or []
    entries = [trust] if isinstance(trust, str | Path) else trust
    if not isinstance(entries, Sequence) or not all(
        isinstance(entry, str | Path) for entry in entries
    ):
        raise UserError(
            f"trust={trust} is invalid. Use true, false, or model names and file paths."
        )
    return [str(entry) for entry in entries]


def is_trusted(trust: Trust, sources: Sequence[Source]) -> bool:
    """Whether `trust` covers any of `sources`: a str matches by name, a Path by its real path."""
    entries = parse_trust(trust)
    if isinstance(entries, bool):
        return entries
    return any(_is_match(entry, source) for entry in entries for source in sources)


def require_trust(trust: Trust, sources: Sequence[Source], reason: str) -> None:
    """Raise NotTrusted unless `trust` covers one of `sources`. The remedy names the first."""
    if is_trusted(trust, sources):
        return
    entries, source = parse_trust(trust), str(sources[0])
    if isinstance(entries, list) and entries:
        reason += f" trust={','.join(entries)} does not name it."
        source = f"[{','.join([*entries, source])}]"
    raise NotTrusted(
        f"{reason} If you trust its author, add {shlex.quote(f'trust={source}')} "
        "(trust=true covers every model and file)."
    )


def _is_match(entry: str, source: Source) -> bool:
    if isinstance(source, str):
        return entry == source
    # Unlike Path.expanduser, this does not raise for an unknown user.
    path = os.path.expanduser(entry.removeprefix("hf:"))  # noqa: PTH111
    return bool(path) and Path(path).resolve() == source.resolve()
