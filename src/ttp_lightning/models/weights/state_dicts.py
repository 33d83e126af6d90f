"""Finding, among a checkpoint's entries, the state dict that fits a model."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from ttp_lightning.core.errors import UserError
from ttp_lightning.models.weights.torch_files import WeightsMismatch, load_strictly

# DataParallel and torch.compile each add a level to the names, at any depth.
WRAPPERS = ("module", "_orig_mod")
# The `weights_key` of tensors that have no prefix.
TOP_LEVEL = "."
# Tensors that no inference reads, whichever layer they belong to.
UNUSED_TENSOR = re.compile(
    r"(^|[._])aux|num_batches_tracked$|total_(ops|params)$|mask_token$", re.IGNORECASE
)
# Top-level components that only training uses.
TRAINING_COMPONENT = re.compile(
    r"loss|criteri|metric|optimi[sz]er|schedul|scaler|queue|teacher|class_weight|pos_weight"
    r"|(^|_)ema(_|$)",
    re.IGNORECASE,
)

type StateDict = dict[str, Any]


def load_matching_weights(
    network: nn.Module,
    checkpoint: Mapping[str, Any],
    error_prefix: str,
    weights_key: str | None = None,
    remedy: str = "Save one of them in a file of its own.",
) -> None:
    """Load the one state dict in `checkpoint`, as read_checkpoint returns it, that fits `network`.

    `weights_key` selects by prefix. Without it, different state dicts that fit raise a UserError
    that ends with `remedy`.
    """
    candidates = _find_candidates(network, checkpoint)
    if not candidates:
        raise WeightsMismatch(f"{error_prefix}: {_describe_names(network, checkpoint)}.")
    if weights_key is not None:
        candidates = _select_by_key(candidates, weights_key, error_prefix)
    matches = {}
    for prefix, state_dict in candidates.items():
        with suppress(WeightsMismatch):
            load_strictly(network, state_dict, error_prefix)
            matches[prefix] = state_dict
    # If nothing fits, loading the closest candidate raises with the difference.
    selected, *others = (matches or candidates).values()
    if matches and not all(_is_equal(selected, other) for other in others):
        raise UserError(
            f"{error_prefix} unambiguously: the entries {' and '.join(map(repr, matches))} "
            f"all fit, and their values differ. {remedy}"
        )
    load_strictly(network, selected, error_prefix)


def rename_layers(checkpoint: Mapping[str, Any], layers: Mapping[str, str]) -> dict[str, Any]:
    """Rename the tensors of each layer that is a key of `layers`, below any prefix."""
    pattern = re.compile(rf"(?<![^.])({'|'.join(map(re.escape, layers))})(?=\.[^.]+$)")
    return {pattern.sub(lambda m: layers[m[1]], key): value for key, value in checkpoint.items()}


def _strip_wrappers(name: str, wrappers: Collection[str] = WRAPPERS) -> str:
    return ".".join(part for part in name.split(".") if part not in wrappers)


def _find_candidates(network: nn.Module, checkpoint: Mapping[str, Any]) -> dict[str, StateDict]:
    """Map each plausible prefix to its values under the network's names, the closest first."""
    names = list(network.state_dict())
    # A network may itself have a layer named "module".
    wrappers = WRAPPERS if len(set(map(_strip_wrappers, names))) == len(names) else ()
    by_suffix = {_strip_wrappers(name, wrappers): name for name in names}
    root = ""
    groups = _group_by_prefix(checkpoint, by_suffix, wrappers)
    # The network may wrap the module whose weights were saved.
    while not groups and (common_prefix := _get_common_prefix(by_suffix)):
        root += common_prefix
        by_suffix = {suffix.removeprefix(common_prefix): name for suffix, name in by_suffix.items()}
        groups = _group_by_prefix(checkpoint, by_suffix, wrappers)
    closest = sorted(groups, key=lambda prefix: -len(groups[prefix]))
    prefixes = closest[:1] + [p for p in closest[1:] if 2 * len(groups[p]) > len(names)]
    # Some versions of a network store the buffers that others compute.
    buffers = {_strip_wrappers(name, wrappers) for name, _ in network.named_buffers()}
    components = {suffix.partition(".")[0] for suffix in by_suffix}
    labels = [_strip_wrappers(prefix).rstrip(".") for prefix in prefixes]
    candidates = {}
    for prefix, label in zip(prefixes, labels, strict=True):
        extras = {
            suffix: value
            for key, value in checkpoint.items()
            if key.startswith(prefix) and isinstance(value, Tensor)
            if (suffix := _strip_wrappers(key.removeprefix(prefix), wrappers)) not in by_suffix
            if root + suffix not in buffers
        }
        unique_label = label if labels.count(label) == 1 else prefix.rstrip(".")
        candidates[unique_label or TOP_LEVEL] = groups[prefix] | _drop_training_tensors(
            extras, components
        )
    return candidates


def _group_by_prefix(
    checkpoint: Mapping[str, Any], by_suffix: Mapping[str, str], wrappers: Collection[str]
) -> dict[str, StateDict]:
    groups: dict[str, StateDict] = defaultdict(dict)
    for key, value in checkpoint.items():
        parts = key.split(".")
        for index, part in enumerate(parts):
            name = by_suffix.get(_strip_wrappers(".".join(parts[index:]), wrappers))
            if name is not None and part not in wrappers:
                groups["".join(f"{parent}." for parent in parts[:index])][name] = value
    return groups


def _get_common_prefix(names: Collection[str]) -> str | None:
    prefixes = {name[: name.find(".") + 1] for name in names}
    return prefixes.pop() if len(prefixes) == 1 else None


def _drop_training_tensors(extras: Mapping[str, Tensor], components: set[str]) -> StateDict:
    """Return the `extras`, tensors that the network lacks, that inference may depend on.

    ResNet-34 holds every tensor of ResNet-18, so extra tensors cannot all be ignored.
    """
    by_component: dict[str, StateDict] = defaultdict(dict)
    for name, tensor in extras.items():
        if not UNUSED_TENSOR.search(name):
            by_component[name.partition(".")[0]][name] = tensor
    # conv3 beside conv1 and conv2 indicates a deeper network.
    series = {component.rstrip("0123456789") for component in components}
    return {
        name: tensor
        for component, tensors in by_component.items()
        if component.rstrip("0123456789") in series or not _is_training_only(component, tensors)
        for name, tensor in tensors.items()
    }


def _is_training_only(component: str, tensors: Mapping[str, Tensor]) -> bool:
    if TRAINING_COMPONENT.search(component):
        return True
    # Counters and scores.
    if all(tensor.ndim == 0 or not tensor.is_floating_point() for tensor in tensors.values()):
        return True
    # The remaining layers fit together, so a component between them would preserve the width.
    # One that changes it is an auxiliary head.
    shapes = [t.shape for name, t in tensors.items() if name.endswith("weight") and t.ndim > 1]
    return not {shape[0] for shape in shapes} <= {shape[1] for shape in shapes}


def _select_by_key(
    candidates: dict[str, StateDict], weights_key: str, error_prefix: str
) -> dict[str, StateDict]:
    key = _strip_wrappers(weights_key).strip(".") or TOP_LEVEL
    for exact in (weights_key, key):
        if exact in candidates:
            return {exact: candidates[exact]}
    selected = {
        prefix: value for prefix, value in candidates.items() if f".{key}." in f".{prefix}."
    }
    if not selected:
        raise WeightsMismatch(
            f"{error_prefix} under weights_key '{weights_key}'. The entries with the model's "
            f"tensor names are {' and '.join(map(repr, candidates))}."
        )
    return selected


def _is_equal(first: StateDict, second: StateDict) -> bool:
    return all(
        torch.equal(value, second[name])
        for name, value in first.items()
        if isinstance(value, Tensor) and name in second
    )


def _describe_names(network: nn.Module, checkpoint: Mapping[str, Any]) -> str:
    actual = [key for key, value in checkpoint.items() if isinstance(value, Tensor)]
    if not actual:
        return "the file holds no state dict"
    expected = list(network.state_dict())
    return f"the file's tensors have names such as {actual[:2]}, and the model's {expected[:2]}"
