"""The evaluation that ends a training run, and that a finished run repeats for new inputs."""

from dataclasses import replace
from statistics import mean

from ttp_lightning.defenses.registry import NO_DEFENSE
from ttp_lightning.evaluation.attackers import create_generator_attackers
from ttp_lightning.evaluation.cases import EvaluationCase
from ttp_lightning.evaluation.evaluator import Evaluator
from ttp_lightning.evaluation.sampling import Sampling
from ttp_lightning.evaluation.victim import Victim, VictimSet
from ttp_lightning.models.registry import load_model
from ttp_lightning.reports.console import format_percent
from ttp_lightning.storage.generator_file import read_generator_file
from ttp_lightning.storage.records import RESULTS_FILE, Record, read_records
from ttp_lightning.training.plan import GENERATOR_FILE, TrainingPlan
from ttp_lightning.training.run_targets import RunTargets

WHITE_BOX_LABELS = {True: ", seen in training", False: ", not seen in training", None: ""}


class FinalEvaluation:
    """Loads the victims on construction, so that a failed download precedes any training."""

    def __init__(self, plan: TrainingPlan) -> None:
        settings = plan.settings
        self.plan = plan
        self.victims = [
            Victim(load_model(name, settings.trust), plan.hardware) for name in plan.victims
        ]
        self.victim_set = VictimSet(self.victims, {})
        sampling = Sampling(
            limit=settings.data.limit,
            seed=settings.seed,
            size=plan.scoring_size,
            crop=settings.data.crop,
        )
        self.evaluator = Evaluator(
            plan.targets.scored, plan.images.validation, plan.hardware, sampling
        )
        read_records(plan.output_directory / RESULTS_FILE)  # Raises now if the file is invalid.

    def require_held_out_images(self) -> None:
        """Raise if every validation image is a training image."""
        training_images = self.plan.pack_training_images()
        for target in self.plan.targets.scored if self.victims else ():
            self.evaluator.selector.select(target, training_images)

    def is_stored(self) -> bool:
        """Return whether results.jsonl has every record for the saved generator."""
        return not self.victims or self.evaluator.is_stored(
            self._build_cases(), self.victim_set, self.plan.output_directory
        )

    def run(self) -> list[Record]:
        """Score the saved generator, and print the rates."""
        records = self.evaluator.run(
            self._build_cases(), self.victim_set, self.plan.output_directory
        )
        _print_results(records, self.plan.targets)
        return records

    def _build_cases(self) -> list[EvaluationCase]:
        plan, path = self.plan, self.plan.output_directory / GENERATOR_FILE
        trained = read_generator_file(path, plan.settings.trust, plan.settings.method.generator)
        # A file from an earlier release does not list its training images.
        trained = replace(
            trained, training_images=trained.training_images or plan.pack_training_images()
        )
        attackers = create_generator_attackers(
            trained, str(path), lambda: trained.perturber, plan.settings.trust
        )
        scored_targets = plan.targets.scored
        return [
            EvaluationCase(attacker, plan.budget, victim.name, NO_DEFENSE)
            for attacker in attackers
            if attacker.target in scored_targets
            for victim in self.victims
        ]


def _print_results(records: list[Record], targets: RunTargets) -> None:
    for record in records:
        victim = record.victim + WHITE_BOX_LABELS[record.white_box]
        if len(targets.stored) > 1:
            victim += f", for {record.target} ({record.target_name})"
        if record.sample_check:
            print(
                f"Sample check on {victim}: {record.hits} of {record.n} images classified as "
                f"the target ({record.clean_hits} unperturbed)"
            )
        else:
            print(
                f"Target rate on {victim}: {format_percent(record.hits, record.n)} ({record.hits} "
                f"of {record.n}; unperturbed {format_percent(record.clean_hits, record.n)})"
            )
    first, scored_count = records[0], len(targets.scored)
    if scored_count > 1 and not first.sample_check:
        for victim in dict.fromkeys(record.victim for record in records):
            rate = mean(record.rate for record in records if record.victim == victim)
            print(f"Mean target rate on {victim} over {scored_count} targets: {rate:.1f}%")
    if scored_count < len(targets.trained):
        print(f"These are {scored_count} of {len(targets.trained):,} targets. evaluate scores all.")
    if first.sample_check:
        print("A sample check is not a target rate. To measure one, add data.val=DIR.")
    else:
        count = first.n + first.skipped
        unreadable = f", of which {first.skipped} could not be read" if first.skipped else ""
        print(f"Scored on {count:,} image{'s' * (count > 1)} in {first.images}{unreadable}.")
