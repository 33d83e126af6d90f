"""The path of one batch through an evaluation: perturb, defend, predict and count."""

import math
import time
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from ttp_lightning.attacks.aim import NO_LABEL
from ttp_lightning.attacks.noise import RandomSigns
from ttp_lightning.core.budget import Budget, to_unit_range
from ttp_lightning.core.classes import ClassTable, get_class_table
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.core.seeding import derive_seed
from ttp_lightning.data.batch_reader import Batch, BatchReader
from ttp_lightning.data.image_set import Sample
from ttp_lightning.data.labels.targets import TargetSpec, get_sample_target
from ttp_lightning.defenses.registry import NO_DEFENSE
from ttp_lightning.evaluation.attackers import Attacker
from ttp_lightning.evaluation.cases import EvaluationCase
from ttp_lightning.evaluation.counts import BatchPredictions, Counts
from ttp_lightning.evaluation.details import create_example, format_per_image_rows
from ttp_lightning.evaluation.outcomes import list_outcome_rows
from ttp_lightning.evaluation.sampling import Selection
from ttp_lightning.evaluation.victim import VictimSet

# (budget of the noise control or None for clean images, victim, defense)
ControlKey = tuple[Budget | None, str, str]
# Top-1 classes on the control images, by batch index. They are arrays, because thousands of small
# tensors would fragment the heap.
ControlCache = dict[int, dict[ControlKey, array]]
# The default gallery of 1,000 targets would take 4,000 PNGs for a report that shows 12.
MAX_EXAMPLE_TARGET_COUNT = 100


@dataclass(frozen=True)
class OutputOptions:
    """Outputs beyond the counts: the noise control, gallery images per record, a CSV file name.

    `outcomes` stores each image's predictions for `read_outcomes`. With `prefers_hit_examples`, the
    gallery shows successful attacks instead of an unbiased sample. With `needs_new_hits`, stored
    records that lack that field are measured again.
    """

    noise_control: bool = False
    examples: int = 0
    per_image: str | None = None
    outcomes: bool = False
    prefers_hit_examples: bool = False
    needs_new_hits: bool = False


@dataclass
class BatchResult:
    """One `Counts` per case, the rows for per_image.csv, and PNG files by their digests."""

    counts: list[Counts]
    csv_rows: str = ""
    gallery_images: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class PassImages:
    """The images of a pass. Passes that share an instance share its control predictions.

    `targets` lists the targets of all those passes.
    """

    reader: BatchReader
    targets: Sequence[TargetSpec]
    control_cache: ControlCache = field(default_factory=dict)

    @cached_property
    def example_targets(self) -> frozenset[TargetSpec]:
        """The evenly spaced targets whose records get gallery images."""
        return frozenset(self.targets[:: math.ceil(len(self.targets) / MAX_EXAMPLE_TARGET_COUNT)])


class BatchEvaluator:
    """Evaluates `cases` on single batches of `images`. It loads their attackers when built.

    Each attacker perturbs the images in its entry of `selections`, once per budget for all victims
    and defenses. Results depend on `seed` and the batch index, not on the rank or earlier batches.
    """

    def __init__(
        self,
        cases: Sequence[EvaluationCase],
        victim_set: VictimSet,
        images: PassImages,
        selections: Mapping[Attacker, Selection],
        hardware: Hardware,
        seed: int,
        output_options: OutputOptions,
    ) -> None:
        self.cases = cases
        self.victim_set = victim_set
        self.images = images
        self.selections = selections
        self.device = hardware.device
        self.seed = seed
        self.output_options = output_options
        self.classes = get_class_table(images.targets[0].class_table)
        attackers = dict.fromkeys(case.attacker for case in cases)
        self._perturb_functions = {attacker: attacker.load(hardware) for attacker in attackers}
        # Evenly spaced, because adjacent images in a directory are similar.
        count, batch_count = output_options.examples, len(images.reader)
        self._example_batch_indices = {
            (2 * index + 1) * batch_count // (2 * count) for index in range(count)
        }

    def evaluate_batch(self, batch_index: int, batch: Batch) -> BatchResult:
        """Return the counts of every case on `batch`, and the requested per-image outputs."""
        pixels, labels = batch.pixels.to(self.device), build_labels(batch.samples, self.classes)
        labels, seed = labels.to(self.device), derive_batch_seed(self.seed, batch_index)
        targets = {spec: build_targets(batch.samples, spec) for spec in self.images.targets}
        all_targets = torch.column_stack(list(targets.values())).to(self.device)
        controls = self._predict_controls(batch_index, pixels, labels, all_targets, seed)
        options = self.output_options
        counts, result = {}, BatchResult([])
        is_example_batch = batch_index in self._example_batch_indices
        for attacker in self._perturb_functions:
            selected_names = self.selections[attacker].names
            rows = [row for row, s in enumerate(batch.samples) if s.name in selected_names]
            if not rows:
                continue
            names = [batch.samples[row].name for row in rows]
            selected_controls = {key: classes[rows] for key, classes in controls.items()}
            selected_targets = targets[attacker.target][rows].to(self.device)
            for case, predictions in self._predict_attacked(
                attacker, pixels[rows], labels[rows], selected_targets, selected_controls, seed
            ):
                counts[case] = Counts.from_predictions(predictions)
                if options.outcomes:
                    outcomes = list_outcome_rows(predictions, names)
                    counts[case] = replace(counts[case], outcomes=outcomes)
                if options.per_image:
                    result.csv_rows += format_per_image_rows(case, predictions, names)
                if is_example_batch and attacker.target in self.images.example_targets:
                    entry, png = create_example(
                        predictions, names, self.classes, options.prefers_hit_examples
                    )
                    result.gallery_images[entry["picture"]] = png
                    counts[case] = replace(counts[case], examples=[entry])
        result.counts = [counts.get(case, Counts()) for case in self.cases]
        return result

    def _predict_controls(
        self, batch_index: int, pixels: Tensor, labels: Tensor, targets: Tensor, seed: int
    ) -> dict[ControlKey, Tensor]:
        """Return the top-1 classes on clean and noisy images. Only uncached ones are computed."""
        cache = self.images.control_cache.setdefault(batch_index, {})
        counted_classes = _list_counted_classes(labels, targets)

        def fill_cache(budget: Budget | None, inputs: Tensor, pairs: set[tuple[str, str]]) -> None:
            missing = [pair for pair in pairs if (budget, *pair) not in cache]
            for pair, classes in self._defend_and_predict(inputs, counted_classes, missing):
                cache[budget, *pair] = array("i", classes.tolist())

        cases = self.cases
        fill_cache(None, pixels, {(c.victim, d) for c in cases for d in (c.defense, NO_DEFENSE)})
        for budget in {c.budget for c in cases} if self.output_options.noise_control else ():
            torch.manual_seed(derive_seed(seed, "noise", budget.levels))
            noisy = budget.quantize(RandomSigns()(to_unit_range(pixels), labels, budget), pixels)
            fill_cache(budget, noisy, {(c.victim, c.defense) for c in cases if c.budget == budget})
        return {key: labels.new_tensor(classes) for key, classes in cache.items()}

    def _predict_attacked(
        self,
        attacker: Attacker,
        pixels: Tensor,
        labels: Tensor,
        targets: Tensor,
        controls: Mapping[ControlKey, Tensor],
        seed: int,
    ) -> Iterator[tuple[EvaluationCase, BatchPredictions]]:
        """Perturb `pixels` at each budget, and yield the predictions of each case of `attacker`."""
        cases = [case for case in self.cases if case.attacker is attacker]
        budgets = list(dict.fromkeys(case.budget for case in cases))
        counted_classes = _list_counted_classes(labels, targets)
        start_time = time.perf_counter()
        adversarial_batches = self._perturb_functions[attacker](
            pixels, labels, targets, budgets, seed
        )
        if pixels.is_cuda:
            torch.cuda.synchronize(pixels.device)
        seconds = (time.perf_counter() - start_time) / len(budgets)
        for budget, adversarial in zip(budgets, adversarial_batches, strict=True):
            case_by_pair = {(c.victim, c.defense): c for c in cases if c.budget == budget}
            for pair, attacked in self._defend_and_predict(
                adversarial, counted_classes, case_by_pair
            ):
                case = case_by_pair[pair]
                predictions = BatchPredictions(
                    target=targets,
                    pixels=pixels,
                    adversarial=adversarial,
                    labels=labels,
                    clean=controls[None, case.victim, case.defense],
                    undefended=controls[None, case.victim, NO_DEFENSE],
                    attacked=attacked,
                    noisy=controls.get((budget, case.victim, case.defense)),
                    seconds=seconds,
                )
                yield case, predictions

    def _defend_and_predict(
        self, pixels: Tensor, counted_classes: Tensor, pairs: Iterable[tuple[str, str]]
    ) -> Iterator[tuple[tuple[str, str], Tensor]]:
        """Yield each (victim, defense) of `pairs` with its top-1 classes. A defense runs once."""
        pairs = sorted(pairs)
        for defense in sorted({defense for _, defense in pairs}):
            images = self.victim_set.defenses[defense](pixels)
            for name in (name for name, paired_defense in pairs if paired_defense == defense):
                victim = self.victim_set.victims[name]
                yield (name, defense), victim.predict(images, counted_classes)


def build_labels(samples: Sequence[Sample], classes: ClassTable) -> Tensor:
    """Return the class index of each of `samples`, or NO_LABEL."""
    labels = (classes.by_wnid.get(sample.wnid or "") for sample in samples)
    return torch.tensor([label.index if label else NO_LABEL for label in labels])


def build_targets(samples: Sequence[Sample], target: TargetSpec) -> Tensor:
    """Return the target class index of each of `samples`."""
    return torch.tensor([get_sample_target(target, sample).index for sample in samples])


def derive_batch_seed(seed: int, batch_index: int) -> int:
    """Return the seed of one batch, which is the same in `evaluate` and `generate`."""
    return derive_seed(seed, "batch", batch_index)


def _list_counted_classes(labels: Tensor, targets: Tensor) -> Tensor:
    """Return `labels` (N,) as the first column, followed by `targets`, (N,) or N × k."""
    return torch.column_stack([labels.clamp(min=0), targets])
