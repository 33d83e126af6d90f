"""The metric state of an evaluation: counts that are computed per batch and summed."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Self

from torch import Tensor

from ttp_lightning.attacks.aim import NO_LABEL
from ttp_lightning.core.classes import ClassTable
from ttp_lightning.core.statistics import compute_wilson_interval
from ttp_lightning.storage.records import Record

MOST_AFFECTED_CLASS_COUNT = 10


@dataclass(frozen=True)
class BatchPredictions:
    """One victim's top-1 classes, each of shape (N,), for one batch under one defense.

    `pixels` and `adversarial` are uint8, N × 3 × H × W. `undefended` is `clean` without the
    defense, `noisy` is the noise control, and `seconds` is the time spent perturbing.
    `target` is a class index, or one for each image.
    """

    target: int | Tensor
    pixels: Tensor
    adversarial: Tensor
    labels: Tensor
    clean: Tensor
    undefended: Tensor
    attacked: Tensor
    noisy: Tensor | None = None
    seconds: float = 0.0


@dataclass(frozen=True)
class Counts:
    """Sums over images, combined with `+`. The field names are stored in `.progress-*.json`."""

    n: int = 0
    hits: int = 0
    clean_hits: int = 0
    # Hits among the images whose clean prediction is not the target.
    new_hits: int = 0
    noise_hits: int = 0
    labelled: int = 0
    clean_correct: int = 0
    undefended_correct: int = 0
    # Undefended clean predictions that equal the label minus 1, and plus 1.
    one_below: int = 0
    one_above: int = 0
    attacked_correct: int = 0
    noise_correct: int = 0
    # The sum of the per-image mean squared perturbations, in 8-bit levels.
    square_change: float = 0.0
    seconds: float = 0.0
    max_change: int = 0
    # Keyed by the source class index, as a string because JSON keys are strings.
    class_hits: Counter[str] = field(default_factory=Counter)
    class_sizes: Counter[str] = field(default_factory=Counter)
    examples: list[dict[str, str]] = field(default_factory=list)
    # Rows of `outcomes.list_outcome_rows`, if they are requested.
    outcomes: list[list[Any]] = field(default_factory=list)

    @classmethod
    def from_predictions(cls, predictions: BatchPredictions) -> Self:
        labels, target, noisy = predictions.labels, predictions.target, predictions.noisy
        perturbation = predictions.adversarial.float() - predictions.pixels
        is_hit, is_labelled = predictions.attacked == target, labels != NO_LABEL
        return cls(
            n=len(labels),
            hits=int(is_hit.sum()),
            clean_hits=int((predictions.clean == target).sum()),
            new_hits=int((is_hit & (predictions.clean != target)).sum()),
            noise_hits=0 if noisy is None else int((noisy == target).sum()),
            labelled=int(is_labelled.sum()),
            clean_correct=int((predictions.clean == labels).sum()),
            undefended_correct=int((predictions.undefended == labels).sum()),
            one_below=int((is_labelled & (predictions.undefended == labels - 1)).sum()),
            one_above=int((is_labelled & (predictions.undefended == labels + 1)).sum()),
            attacked_correct=int((predictions.attacked == labels).sum()),
            noise_correct=0 if noisy is None else int((noisy == labels).sum()),
            square_change=float(perturbation.square().mean(dim=(1, 2, 3)).sum()),
            seconds=predictions.seconds,
            max_change=int(perturbation.abs().max()),
            class_hits=Counter(map(str, labels[is_hit & is_labelled].tolist())),
            class_sizes=Counter(map(str, labels[is_labelled].tolist())),
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        counters: dict[str, Any] = {
            name: Counter(stored[name]) for name in ("class_hits", "class_sizes")
        }
        return cls(**stored | counters)

    def __add__(self, other: Self) -> Self:
        sums = {name: value + getattr(other, name) for name, value in vars(self).items()}
        sums["max_change"] = max(self.max_change, other.max_change)
        return type(self)(**sums)

    def fill_record(self, template: Record, selected_count: int, classes: ClassTable) -> Record:
        """Return `template` with these counts. `selected_count` includes unreadable images."""
        has_noise = template.noise_hits is not None
        # By the lower confidence bound, so that 1 hit of 1 does not outrank 40 of 50.
        ranked = sorted(
            (-compute_wilson_interval(hits, self.class_sizes[index])[0], int(index), hits)
            for index, hits in self.class_hits.items()
        )
        return replace(
            template,
            n=self.n,
            hits=self.hits,
            clean_hits=self.clean_hits,
            new_hits=self.new_hits,
            noise_hits=self.noise_hits if has_noise else None,
            labelled=self.labelled,
            clean_correct=self.clean_correct if self.labelled else None,
            undefended_correct=self.undefended_correct if self.labelled else None,
            attacked_correct=self.attacked_correct if self.labelled else None,
            noise_correct=self.noise_correct if self.labelled and has_noise else None,
            skipped=selected_count - self.n,
            max_change=self.max_change,
            rms_change=round((self.square_change / self.n) ** 0.5, 3),
            seconds=round(self.seconds, 3),
            most_affected=[
                {"class": classes.get_name(index), "hits": hits, "n": self.class_sizes[str(index)]}
                for _, index, hits in ranked[:MOST_AFFECTED_CLASS_COUNT]
            ],
            examples=self.examples,
        )
