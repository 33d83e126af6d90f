"""Reading weights files. No code in a file runs unless `trust` covers that file."""

import pickle
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from ttp_lightning.core.errors import UserError, format_error
from ttp_lightning.core.trust import Source, Trust, require_trust
from ttp_lightning.models.weights.file_formats import WrongFormat, detect_format
from ttp_lightning.models.weights.placeholders import create_placeholder

# Deep enough for a state dict inside a callback's state inside a checkpoint.
MAX_NESTING = 6


class _RequiresPickle(Exception):
    """The restricted unpickler cannot read the file. The message is the reason."""


class WeightsMismatch(UserError):
    """The tensors of a readable file do not fit the model."""


def read_checkpoint(path: Path, trust: Trust, owners: Sequence[Source] = ()) -> dict[str, Any]:
    """Return every value in the file under its dotted path, such as `state_dict.fc.weight`.

    `owners` are the models that the file belongs to. Trusting one of them trusts the file.
    """
    file_format = detect_format(path)
    if file_format == "safetensors":
        try:
            return load_file(path)
        except SafetensorError as error:
            raise _create_damage_error(path, error) from error
    if file_format == "exported":
        raise WrongFormat(path, "a torch.export program. Name it under `exported` in a model card.")
    if file_format == "legacy":
        require_legacy_trust(path, trust, owners)
        return _read_unrestricted(path)
    try:
        return _read_restricted(path)
    except _RequiresPickle as reason:
        require_trust(trust, [*owners, path], f"{path} {reason}, so loading it could run code.")
        return _read_unrestricted(path)


def require_legacy_trust(path: Path, trust: Trust, owners: Sequence[Source]) -> None:
    """Raise NotTrusted unless `trust` covers `path`, a pre-1.6 file, or one of its `owners`."""
    reason = (
        f"{path} is in the format of torch before 1.6, which torch's weights_only loader does "
        "not support. It can be read only with unrestricted pickle, which could run code."
    )
    require_trust(trust, [*owners, path], reason)


def load_strictly(module: nn.Module, weights: Mapping[str, Tensor], error_prefix: str) -> None:
    """Load `weights`. Raise WeightsMismatch for a missing, unexpected or misshapen tensor."""
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()[:200]
        raise WeightsMismatch(f"{error_prefix}: {detail}") from error


def _read_restricted(path: Path) -> dict[str, Any]:
    global_names: list[str] = []
    try:
        # Opened here, because torch.load would select a format by the suffix of a path.
        with path.open("rb") as file:
            global_names = sorted(get_unsafe_globals_in_checkpoint(file))
            file.seek(0)
            with safe_globals([(create_placeholder(name), name) for name in global_names]):
                content = torch.load(file, map_location="cpu", weights_only=True)
        return _flatten_entries(content)
    except _RequiresPickle:
        raise
    except Exception as error:  # A damaged pickle can fail in any way.
        if match := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise _RequiresPickle(f"calls {match[1]}") from error
        if global_names:
            raise _RequiresPickle(f"holds objects of {', '.join(global_names[:3])}") from error
        if isinstance(error, pickle.UnpicklingError):
            raise _RequiresPickle(
                "uses pickle opcodes that torch's weights_only loader does not support"
            ) from error
        raise _create_damage_error(path, error) from error


def _read_unrestricted(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            return _flatten_entries(torch.load(file, map_location="cpu", weights_only=False))
    except (ImportError, AttributeError) as error:
        raise UserError(
            f"{path} needs code that is not importable ({format_error(error)}). Install it, or "
            "save the model's state_dict() where it is installed."
        ) from error
    except Exception as error:  # A damaged pickle can fail in any way.
        raise _create_damage_error(path, error) from error


def _create_damage_error(path: Path, error: Exception) -> WrongFormat:
    detail = format_error(error)[:120]
    return WrongFormat(path, f"truncated or damaged ({detail}). Download or copy it again.")


def _flatten_entries(
    value: object, prefix: str = "", ancestors: tuple[int, ...] = ()
) -> dict[str, Any]:
    if id(value) in ancestors or len(ancestors) > MAX_NESTING:
        return {}
    entries = {}
    for key, child in _list_children(value):
        entries[f"{prefix}{key}"] = child
        entries |= _flatten_entries(child, f"{prefix}{key}.", (*ancestors, id(value)))
    return entries


def _list_children(value: object) -> list[tuple[object, object]]:
    if isinstance(value, nn.Module):
        return list(value.state_dict().items())
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if isinstance(value, Tensor) or callable(value):
        return []
    attributes = getattr(value, "__dict__", {})
    # A placeholder cannot produce a module's state dict, and skipping it could hide EMA weights.
    if "_modules" in attributes and _has_parameters(attributes):
        raise _RequiresPickle("holds a pickled nn.Module instead of its state_dict()")
    items = dict.items(value) if isinstance(value, dict) else ()
    return [*items, *(item for item in attributes.items() if item[0] != "_metadata")]


def _has_parameters(attributes: Mapping[str, Any]) -> bool:
    submodules = filter(lambda module: module is not None, attributes["_modules"].values())
    return bool(attributes["_parameters"]) or any(map(_has_parameters, map(vars, submodules)))
