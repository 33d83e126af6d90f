"""`measure_transfer`: the target rate of an attack on one or more victims."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, overload

import torch
from torch import Tensor

from ttp_lightning.api.attack import Attack, require_same_classes
from ttp_lightning.api.classifier import Classifier, Model, get_shared_classes, infer_class_table
from ttp_lightning.api.datasets import (
    Item,
    assign_targets,
    iterate_batches,
    iterate_items,
    require_sequential_order,
)
from ttp_lightning.api.generator import Generator
from ttp_lightning.api.targets import Targets, parse_target, parse_target_list
from ttp_lightning.api.validation import (
    describe_value,
    parse_eps,
    parse_images,
    parse_integer,
    require_class_indices,
)
from ttp_lightning.config.schema.evaluate import PER_IMAGE
from ttp_lightning.core.budget import Budget, to_unit_range
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.statistics import compute_wilson_interval, require_better_than_chance
from ttp_lightning.core.trust import Trust
from ttp_lightning.evaluation.counts import BatchPredictions, Counts

type BatchFunction = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Transfer:
    """The result of `measure_transfer`: `hits` of `n` images are classified as their target.

    Rates, accuracies and the 95% Wilson `interval` are in percent. Accuracies are None if no image
    has a label. `max_change` is the largest L∞ distance, in 8-bit levels.
    """

    n: int
    hits: int
    rate: float
    interval: tuple[float, float]
    clean_rate: float
    clean_accuracy: float | None
    attacked_accuracy: float | None
    max_change: int


@overload
def measure_transfer(
    attack: BatchFunction, victim: Model, dataset: Iterable[Any], *args: Any, **kwargs: Any
) -> Transfer: ...
@overload
def measure_transfer(
    attack: BatchFunction,
    victim: Sequence[Model],
    dataset: Iterable[Any],
    *args: Any,
    **kwargs: Any,
) -> list[Transfer]: ...
@overload
def measure_transfer[Key](
    attack: BatchFunction,
    victim: Mapping[Key, Model],
    dataset: Iterable[Any],
    *args: Any,
    **kwargs: Any,
) -> dict[Key, Transfer]: ...
def measure_transfer(
    attack: BatchFunction,
    victim: Any,
    dataset: Iterable[Any],
    target: int | str | None = None,
    eps: int | None = None,
    batch_size: int = 16,
    *,
    targets: Targets | None = None,
    trust: Trust = False,
) -> Any:
    """Measure how often `victim` classifies an image perturbed by `attack` as its target.

    `victim` is a name, or a module that maps images in [0, 1] to logits. A list or dict of victims
    gives a list or dict of results, for the same perturbed images. `dataset` yields images of one
    size, 3 × H × W, or (image, label) pairs, or is a DataLoader of them. Images labelled as their
    target are excluded. Each perturbed image is rounded to 8 bits and clipped to `eps`.

    `target` and `eps` default to the attack's. `targets` gives one class for each image, and
    `target="per_image"` reads it from (image, label, target) items.
    """
    _validate_arguments(attack, target, targets, eps)
    budget = parse_eps(getattr(attack, "eps", None) if eps is None else eps)
    batch_size = parse_integer(batch_size, "batch_size", 1)
    victims = [Classifier(model, "victim", "fp32", trust) for model in _list_models(victim)]
    is_per_image = targets is not None or (isinstance(target, str) and target == PER_IMAGE)
    if targets is not None:
        require_sequential_order(dataset)
    items = _probe_victims(victims, iterate_items(dataset, is_per_image and targets is None))
    class_table, class_count = get_shared_classes(victims)

    if isinstance(attack, Generator | Attack):
        names_are_used = is_per_image or isinstance(target, str)
        if names_are_used and class_table is None and attack.class_count == class_count:
            class_table = attack.class_table
        passes_targets = is_per_image or _selects_target(attack, class_table)
        if passes_targets or target is None:
            require_same_classes(attack, class_table, class_count, "victim")
        attack = _copy_attack(attack, victims[0].device, budget)
    else:
        passes_targets = _has_targets_parameter(attack)

    name_table = infer_class_table(class_table, class_count)
    if targets is not None:
        indices = parse_target_list(targets, name_table)
        if isinstance(attack, Generator):  # Before the first batch, to count all missing targets.
            attack.get_rows(indices, len(indices))
        items = assign_targets(items, indices)
    elif is_per_image:
        items = (item._replace(target=parse_target(item.target, name_table)) for item in items)
    else:
        target = getattr(attack, "target", None) if target is None else target
        index = parse_target(target, name_table)
        items = (item._replace(target=index) for item in items)

    batches = iterate_batches(items, batch_size)
    counts = _count_predictions(attack, passes_targets, budget, victims, batches)
    results = list(map(_summarize_counts, counts, victims))
    if isinstance(victim, Mapping):
        return dict(zip(victim, results, strict=True))
    return results if isinstance(victim, list | tuple) else results[0]


def _list_models(victim: Any) -> list[Any]:
    if not isinstance(victim, list | tuple | Mapping):
        return [victim]
    if not victim:
        raise UserError('victim is empty. Pass at least one model, such as "densenet121".')
    return list(victim.values() if isinstance(victim, Mapping) else victim)


def _selects_target(attack: Generator | Attack, victim_table: str | None) -> bool:
    """Return whether `target` is passed to `attack`. Otherwise it only sets the counted class."""
    if isinstance(attack, Generator) and not attack.targets:
        return False
    return attack.target is None or (
        victim_table is not None and victim_table == attack.class_table
    )


def _has_targets_parameter(function: BatchFunction) -> bool:
    with suppress(TypeError, ValueError):  # Built-in functions have no signature.
        return "targets" in inspect.signature(getattr(function, "forward", function)).parameters
    return False


def _validate_arguments(attack: object, target: object, targets: object, eps: object) -> None:
    if not callable(attack) or isinstance(attack, type) or hasattr(attack, "needs_logits"):
        raise UserError(
            "attack must be a Generator, an Attack(method, model, target) or a function of a "
            f"batch, not {describe_value(attack)}."
        )
    if target is not None and targets is not None:
        raise UserError("Pass either target= or targets=, not both.")
    if target is None and targets is None and getattr(attack, "target", None) is None:
        stored = f" {attack.describe_targets()}" if isinstance(attack, Generator) else ""
        raise UserError(f"attack has no single target. Pass target= or targets=.{stored}")
    if eps is None and getattr(attack, "eps", None) is None:
        raise UserError("attack has no eps attribute. Pass eps=.")


def _probe_victims(victims: Sequence[Classifier], items: Iterator[Item]) -> Iterator[Item]:
    """Count each victim's classes on the first image, and return all of `items`."""
    if (first := next(items, None)) is None:
        raise UserError("The dataset has no image.")
    for victim in victims:
        victim.require_classifier()
        if victim.class_count is None:
            victim.compute_logits(parse_images(first.image[None]).to(victim.device))
    return chain([first], items)


def _copy_attack(attack: Generator | Attack, device: torch.device, budget: Budget) -> BatchFunction:
    """With its own eps, `attack` would underuse a larger budget or be clipped to a smaller one."""
    if isinstance(attack, Generator):
        return attack.copy_to(device, budget.levels)
    attack = copy.copy(attack)
    attack.eps = budget.levels
    return attack


def _count_predictions(
    attack: BatchFunction,
    passes_targets: bool,
    budget: Budget,
    victims: Sequence[Classifier],
    batches: Iterable[tuple[Tensor, ...]],
) -> list[Counts]:
    counts, device = [Counts() for _ in victims], victims[0].device
    for images, labels, targets in batches:
        class_count = victims[0].class_count or 0
        require_class_indices("The victim", class_count, int(targets.max()), int(labels.max()))
        pixels = (255 * images).round().to(device, torch.uint8)
        labels, targets = labels.to(device), targets.to(device)
        arguments = {"labels": labels} if isinstance(attack, Attack) else {}
        if passes_targets:
            arguments["targets"] = targets
        adversarial = _perturb_pixels(attack, pixels, budget, arguments)
        for index, victim in enumerate(victims):
            clean, attacked = victim.predict(pixels), victim.predict(adversarial)
            counts[index] += Counts.from_predictions(
                BatchPredictions(targets, pixels, adversarial, labels, clean, clean, attacked)
            )
    if not counts[0].n:
        raise UserError("The dataset has no image outside the target class.")
    return counts


def _perturb_pixels(
    attack: Callable[..., Tensor], pixels: Tensor, budget: Budget, arguments: Mapping[str, Tensor]
) -> Tensor:
    images = to_unit_range(pixels)
    output = attack(images, **arguments)
    if not (
        torch.is_tensor(output) and output.is_floating_point() and output.shape == images.shape
    ):
        raise UserError(
            f"The attack must return a float tensor of shape {tuple(images.shape)}, like its "
            f"input, not {describe_value(output)}."
        )
    return budget.quantize(output.detach().to(pixels.device, torch.float32), pixels)


def _summarize_counts(counts: Counts, victim: Classifier) -> Transfer:
    require_better_than_chance(
        victim.name,
        counts.clean_correct,
        counts.labelled,
        victim.class_count or 0,
        counts.one_below,
        counts.one_above,
    )
    clean_accuracy, attacked_accuracy = (
        100 * correct_count / counts.labelled if counts.labelled else None
        for correct_count in (counts.clean_correct, counts.attacked_correct)
    )
    return Transfer(
        n=counts.n,
        hits=counts.hits,
        rate=100 * counts.hits / counts.n,
        interval=compute_wilson_interval(counts.hits, counts.n),
        clean_rate=100 * counts.clean_hits / counts.n,
        clean_accuracy=clean_accuracy,
        attacked_accuracy=attacked_accuracy,
        max_change=counts.max_change,
    )
