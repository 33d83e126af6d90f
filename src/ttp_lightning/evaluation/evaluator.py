"""The evaluation loop: reuses stored records, and measures the rest in resumable passes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import batched
from pathlib import Path

from ttp_lightning.core.classes import get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.core.progress import create_progress_bar
from ttp_lightning.core.statistics import require_better_than_chance
from ttp_lightning.data.batch_reader import BatchReader
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.labels.targets import TargetSpec, get_target_name
from ttp_lightning.evaluation.attackers import MAX_LOADED_GENERATORS, Attacker
from ttp_lightning.evaluation.batch import BatchEvaluator, BatchResult, OutputOptions, PassImages
from ttp_lightning.evaluation.cases import EvaluationCase, RecordTemplates
from ttp_lightning.evaluation.counts import Counts
from ttp_lightning.evaluation.distributed import Ranks
from ttp_lightning.evaluation.outcomes import get_outcomes_path, save_outcomes
from ttp_lightning.evaluation.sampling import Sampling, Selection, SourceSelector, apply_protocol
from ttp_lightning.evaluation.state import EvaluationState, merge_per_image_rows
from ttp_lightning.evaluation.victim import VictimSet
from ttp_lightning.storage.records import RESULTS_FILE, Record, add_records, read_records

# Images are sorted by class, so the accuracy on fewer labelled images is not representative.
MIN_EARLY_VALIDATION_COUNT = 1000


class Evaluator:
    """Evaluates attackers of `targets` on `images`. The constructor only selects and validates.

    `selection` holds the names of each target's images before training images are excluded, and
    the attribute `images` is their union.
    """

    def __init__(
        self,
        targets: Sequence[TargetSpec],
        images: ImageSet,
        hardware: Hardware,
        sampling: Sampling,
        ranks: Ranks | None = None,
        output_options: OutputOptions | None = None,
    ) -> None:
        self.hardware = hardware
        self.sampling = sampling
        self.ranks = ranks or Ranks()
        self.output_options = output_options or OutputOptions()
        self.classes = get_class_table(targets[0].class_table)
        images = apply_protocol(images, sampling.protocol)
        self.selector = SourceSelector(images, sampling.limit, sampling.seed)
        self.image_names_by_target = {
            target: frozenset(s.name for s in self.selector.list_eligible(target, sampling.limit))
            for target in dict.fromkeys(targets)
        }
        names = frozenset().union(*self.image_names_by_target.values())
        self.images = images.filter_samples(lambda sample: sample.name in names)
        self._shared_pass_images = self._build_pass_images(self.images)

    def is_stored(
        self, cases: Sequence[EvaluationCase], victim_set: VictimSet, output_directory: Path
    ) -> bool:
        """Return whether `run` would reuse a record for every case."""
        templates = self._build_templates(cases, victim_set, self._select_images(cases))
        return self._find_reusable_records(templates, output_directory).keys() == templates.keys()

    def run(
        self, cases: Sequence[EvaluationCase], victim_set: VictimSet, output_directory: Path
    ) -> list[Record]:
        """Return one record per case. Those missing from results.jsonl are measured and added."""
        ranks, options, seed = self.ranks, self.output_options, self.sampling.seed
        selections = self._select_images(cases)
        templates = self._build_templates(cases, victim_set, selections)
        records = self._find_reusable_records(templates, output_directory)
        if ranks.is_global_zero:
            _print_exclusions(selections)
            if records:
                print(f"Reused {len(records)} of {len(templates)} results: same inputs as stored.")
        states = []
        for pass_cases in _split_into_passes([case for case in templates if case not in records]):
            images = self._select_pass_images([selections[case.attacker] for case in pass_cases])
            pass_templates = [templates[case] for case in pass_cases]
            state = self._load_state(output_directory, pass_templates, images.reader)
            # Not assigned to a variable, so that the attackers are freed before the next pass.
            self._run_pass(
                BatchEvaluator(
                    pass_cases, victim_set, images, selections, self.hardware, seed, options
                ),
                state,
            )
            for case, counts in zip(pass_cases, state.counts, strict=True):
                selected_count = len(selections[case.attacker].names)
                records[case] = counts.fill_record(templates[case], selected_count, self.classes)
            if ranks.is_global_zero:
                for template, counts in zip(pass_templates, state.counts, strict=True):
                    if options.outcomes:
                        save_outcomes(output_directory, template, counts.outcomes)
                    else:  # It may lack the noise control that the new record has.
                        get_outcomes_path(output_directory, template).unlink(missing_ok=True)
                add_records(output_directory / RESULTS_FILE, [records[case] for case in pass_cases])
                if options.per_image:
                    # Its rows are merged after the last pass.
                    state.save_state()
                    states.append(state)
                else:
                    state.delete_files()
        if options.per_image and ranks.is_global_zero:
            merge_per_image_rows(states, output_directory / options.per_image)
        return [records[case] for case in cases]

    def _select_images(self, cases: Sequence[EvaluationCase]) -> dict[Attacker, Selection]:
        return {
            attacker: self.selector.select(attacker.target, attacker.training_images)
            for attacker in dict.fromkeys(case.attacker for case in cases)
        }

    def _build_templates(
        self,
        cases: Sequence[EvaluationCase],
        victim_set: VictimSet,
        selections: Mapping[Attacker, Selection],
    ) -> dict[EvaluationCase, Record]:
        builder = RecordTemplates(self.images, self.sampling, self.hardware, victim_set)
        example_targets = self._shared_pass_images.example_targets
        templates = [
            replace(
                builder.build_template(case, selections[case.attacker]),
                noise_hits=0 if self.output_options.noise_control else None,
                example_limit=self.output_options.examples
                * (case.attacker.target in example_targets),
            )
            for case in (cases if self.ranks.is_global_zero else ())
        ]
        # An identity depends on rounding, and all ranks must agree on the cases to measure.
        return dict(zip(cases, self.ranks.broadcast(templates), strict=True))

    def _find_reusable_records(
        self, templates: Mapping[EvaluationCase, Record], output_directory: Path
    ) -> dict[EvaluationCase, Record]:
        stored = read_records(output_directory / RESULTS_FILE) if self.ranks.is_global_zero else []
        complete = [each for each in stored if self._has_requested_outputs(each, output_directory)]
        record_by_key = {_get_reuse_key(each): each for each in self.ranks.broadcast(complete)}
        return {
            case: self._drop_unrequested_outputs(record, template.example_limit)
            for case, template in templates.items()
            if (record := record_by_key.get(_get_reuse_key(template)))
            and record.example_limit >= template.example_limit
        }

    def _has_requested_outputs(self, record: Record, output_directory: Path) -> bool:
        options = self.output_options
        lacks_noise = options.noise_control and record.noise_hits is None
        lacks_hits = options.needs_new_hits and record.new_hits is None
        if options.outcomes and not get_outcomes_path(output_directory, record).exists():
            return False
        return not (lacks_noise or lacks_hits or options.per_image)

    def _drop_unrequested_outputs(self, record: Record, example_limit: int) -> Record:
        examples = (record.examples or [])[:example_limit]
        record = replace(record, examples=examples, example_limit=example_limit)
        if self.output_options.noise_control:
            return record
        return replace(record, noise_hits=None, noise_correct=None)

    def _select_pass_images(self, selections: Sequence[Selection]) -> PassImages:
        """Return the shared images and control predictions, unless training images are excluded."""
        if not any(selection.excluded_count for selection in selections):
            return self._shared_pass_images
        names = frozenset().union(*{selection.names for selection in selections})
        return self._build_pass_images(
            self.selector.images.filter_samples(lambda s: s.name in names)
        )

    def _build_pass_images(self, images: ImageSet) -> PassImages:
        sampling = self.sampling
        batch_size = sampling.batch_size or self.hardware.inference_batch_size
        crop = images.resolve_crop(sampling.crop)
        reader = BatchReader(images.samples, sampling.size, batch_size, crop)
        return PassImages(reader, list(self.image_names_by_target))

    def _load_state(
        self, output_directory: Path, templates: Sequence[Record], reader: BatchReader
    ) -> EvaluationState:
        image_names = [sample.name for sample in reader.samples]
        batching = (image_names, reader.batch_size, asdict(self.output_options))
        return self.ranks.broadcast(EvaluationState(output_directory, templates, batching))

    def _run_pass(self, batch_evaluator: BatchEvaluator, state: EvaluationState) -> None:
        """Add the remaining batches to `state`.

        Ranks take whole batches round-robin, so the batches do not depend on the world size.
        """
        ranks, cases, reader = self.ranks, batch_evaluator.cases, batch_evaluator.images.reader
        total = len(reader)
        indices = range(state.batch_count + ranks.global_rank, total, ranks.world_size)
        batches = zip(indices, reader.read_batches(indices), strict=True)
        attacker = cases[0].attacker
        target_name = get_target_name(attacker.target)
        title = "Scoring" if attacker.file else f"{attacker.name} for {target_name}"
        with create_progress_bar(title, total, state.batch_count, ranks.is_global_zero) as bar:
            while state.batch_count < total:
                batch_index, batch = next(batches, (total, None))
                local_result = BatchResult([Counts()] * len(cases))
                if batch is not None:
                    local_result = batch_evaluator.evaluate_batch(batch_index, batch)
                for result in ranks.gather(local_result)[: total - state.batch_count]:
                    state.add_result(result, write_files=ranks.is_global_zero)
                    bar.update()
                if state.counts[0].labelled >= MIN_EARLY_VALIDATION_COUNT:
                    self._validate_counts(cases, state)
        self._validate_counts(cases, state)

    def _validate_counts(self, cases: Sequence[EvaluationCase], state: EvaluationState) -> None:
        """Raise UserError if no image was readable or a victim's clean accuracy is at chance."""
        for case, counts in zip(cases, state.counts, strict=True):
            if not counts.n:
                raise UserError(f"None of the {self.images} can be read, so none was scored.")
            require_better_than_chance(
                case.victim,
                counts.undefended_correct,
                counts.labelled,
                len(self.classes.targets),
                counts.one_below,
                counts.one_above,
            )


def _split_into_passes(cases: list[EvaluationCase]) -> Iterator[list[EvaluationCase]]:
    """Yield the cases of each pass over the images.

    The generators of a pass share one decoding of the images. A per-image attack gets a separate
    pass: it costs far more than decoding, and its records are then saved sooner.
    """
    cases_by_attacker = defaultdict(list)
    for case in cases:
        cases_by_attacker[case.attacker].append(case)
    generators = [attacker for attacker in cases_by_attacker if attacker.file]
    image_attacks = [attacker for attacker in cases_by_attacker if not attacker.file]
    for group in [*batched(generators, MAX_LOADED_GENERATORS), *batched(image_attacks, 1)]:
        yield [case for attacker in group for case in cases_by_attacker[attacker]]


def _get_reuse_key(record: Record) -> tuple[object, ...]:
    """Return the identity, which determines the counts, and the fields that describe them."""
    attack = (record.attack, *record.discriminators, record.white_box)
    return (record.identity, record.subject, *attack, record.excluded)


def _print_exclusions(selections: Mapping[Attacker, Selection]) -> None:
    counts_by_file = defaultdict(set)
    for attacker, selection in selections.items():
        counts_by_file[attacker.file or attacker.variant.get("init")].add(selection.excluded_count)
    for file, counts in counts_by_file.items():
        if count := max(counts):
            amount = f"{'up to ' * (len(counts) > 1)}{count:,}"
            print(f"Left out {amount} training image{'s' * (count > 1)} of {file}")
