"""Resolving an experiment into jobs, with every check that needs no model weights."""

from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any

from ttp_lightning.config.schema import ReproduceDataSettings, ReproduceSettings
from ttp_lightning.config.schema.evaluate import PER_IMAGE
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import IMAGENET_1K, Target, get_class_table
from ttp_lightning.core.errors import NotTrusted, Unavailable, UserError
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.data.labels.targets import PerImageTargets, TargetSpec, read_per_image_targets
from ttp_lightning.data.splits import (
    DERIVED,
    STARTER,
    DataPaths,
    require_per_target_images,
    resolve_path,
    select_validation_images,
)
from ttp_lightning.defenses.registry import validate_defenses
from ttp_lightning.evaluation.attacker_loading import ImageAttackFactory, build_attack
from ttp_lightning.evaluation.attackers import Attacker
from ttp_lightning.evaluation.evaluator import Evaluator
from ttp_lightning.evaluation.generator_selection import load_generator_attackers
from ttp_lightning.evaluation.sampling import PAPER_IMAGE_COUNTS, Sampling
from ttp_lightning.models.registry import resolve_model_names, resolve_victims
from ttp_lightning.reproduction.experiment import Row, find_experiment_file, read_experiment
from ttp_lightning.reproduction.overrides import RowComposer, TrainArguments
from ttp_lightning.reproduction.row_plan import Job, RowPlan
from ttp_lightning.reproduction.stored_generators import list_classes, plan_generator_rows
from ttp_lightning.storage.generator_loading import find_generators
from ttp_lightning.storage.records import RESULTS_FILE, read_records
from ttp_lightning.training.plan import TrainingPlan, plan_training

GENERATORS_DIRECTORY = "generators"
Run = tuple[TrainArguments, TrainingPlan]


class ReproductionPlan:
    """The `rows` of the experiment `settings.experiment`, and the `evaluator` that scores them.

    A missing data path is an error, except in a dry run, which lists it in `missing_data`.
    `generator_errors` has the error of each untrusted file in `settings.generators`.
    """

    def __init__(self, settings: ReproduceSettings) -> None:
        self.missing_data: list[str] = []
        self.generator_errors: list[NotTrusted] = []
        if settings.dry_run:
            settings = replace(settings, data=self._drop_missing_paths(settings.data))
        data, path = settings.data, find_experiment_file(settings.experiment)
        self.settings = settings
        self.name = path.stem
        self.experiment = experiment = read_experiment(path)
        self.hardware = Hardware.select(settings.precision, settings.device)
        self.output_directory = resolve_path(settings.out)
        # Reading also rejects an invalid results file before any training.
        self.stored_record_count = len(read_records(self.output_directory / RESULTS_FILE))
        budgets = map(Budget, settings.eps) if settings.eps else map(Budget.parse, experiment.eps)
        self.budgets = list(dict.fromkeys(budgets))
        self.defenses = validate_defenses(settings.defenses or experiment.defenses)
        self.paths = DataPaths(data.root, data.source, data.target, data.val)
        self.sampling = Sampling(
            experiment.protocol, data.limit, settings.seed, crop=experiment.crop
        )
        images = select_validation_images(self.paths)
        self._read_per_image_targets = cache(partial(read_per_image_targets, images, IMAGENET_1K))
        self.attack_factory = ImageAttackFactory(
            self.paths, self.hardware, self.sampling, settings.trust
        )
        self._composer = RowComposer(settings)
        self.rows = [*map(self._plan_row, self._select_rows()), *self._plan_generator_rows()]
        if unused_overrides := self._composer.unused_overrides:
            raise UserError(f"No row of {self.name} has the setting in {unused_overrides[0]}.")
        if not self.rows and self.generator_errors:
            raise self.generator_errors[0]
        if not self.rows:
            raise UserError(f"{self.name} has no row left. Check rows= and discriminator=.")
        if settings.dry_run and images.is_starter and data.val is None:
            self.missing_data.append(
                f"{experiment.reference}'s images are not set. Add data.val=DIR."
                if experiment.image_count
                else "ImageNet is not set. Add data.root=DIR."
            )
            self.sampling = replace(self.sampling, protocol="all_source")
        targets = [target for row in self.rows for target in row.targets]
        self.evaluator = Evaluator(targets, images, self.hardware, self.sampling)

    def count_scored_images(self, target: TargetSpec) -> int:
        """Return the image count for `target`. A dry run without data assumes the paper's."""
        if self.evaluator.images.is_starter and self.missing_data:
            paper_count = (
                self.experiment.image_count or PAPER_IMAGE_COUNTS[self.experiment.protocol]
            )
            return min(paper_count, self.sampling.limit or paper_count)
        return len(self.evaluator.image_names_by_target[target])

    def _drop_missing_paths(self, data: ReproduceDataSettings) -> ReproduceDataSettings:
        cleared: dict[str, Any] = {}
        for key in ("root", "source", "target", "val", "paintings"):
            path = getattr(data, key)
            if path not in (None, STARTER, DERIVED) and not resolve_path(path).is_dir():
                self.missing_data.append(f"data.{key}={path} is not a directory.")
                cleared[key] = None
        return replace(data, **cleared)

    def _select_rows(self) -> list[Row]:
        rows, labels = self.experiment.rows, self.settings.rows
        if labels is not None:
            valid_labels = dict.fromkeys(row.label for row in rows)
            for label in labels:
                if label.lower() not in map(str.lower, valid_labels):
                    choices = ", ".join(valid_labels)
                    raise UserError(f"rows: {self.name} has no '{label}'. It has {choices}.")
            rows = [row for row in rows if row.label.lower() in map(str.lower, labels)]
        if self.settings.discriminator:
            selected = [resolve_model_names([name]) for name in self.settings.discriminator]
            rows = [row for row in rows if resolve_model_names(row.surrogates) in selected]
        return rows

    def _plan_row(self, row: Row) -> RowPlan:
        experiment, composer = self.experiment, self._composer
        paper_targets = experiment.get_target(row)
        paper_victims = resolve_model_names(experiment.get_victims(row))
        paper_indices = [
            target.index if isinstance(target, Target) else None
            for target in self._resolve_targets(paper_targets)
        ]
        method = composer.get_method(row)
        attack_config = composer.compose_attack(row) if row.attack else None
        needs_surrogate = attack_config is None or build_attack(attack_config).needs_model
        plan = RowPlan(
            row.label if method == row.method else f"{row.label} ({method})",
            resolve_model_names(row.surrogates) if needs_surrogate else [],
            self._select_targets(paper_targets),
            self._select_victims(paper_victims),
            experiment.index_paper_values(row, paper_victims, paper_indices),
            is_published=row.published,
        )
        if row.published:
            return plan
        shared_runs: dict[Budget, Run] = {}
        for budget, target in product(self.budgets, plan.targets):
            job = Job(target, budget, attack_config=attack_config)
            try:
                if attack_config:
                    images = self.attack_factory.select_images(
                        attack_config, plan.surrogates, target
                    )
                    require_per_target_images(images.targets if images else None, plan.targets)
                else:
                    run = shared_runs.get(budget) or self._plan_run(row, job, plan.targets)
                    job.train_arguments, job.training_plan = run
                    if job.training_plan.settings.method.is_multi_target:
                        shared_runs[budget] = run
            except Unavailable as error:
                job.error = str(error)
            plan.jobs.append(job)
        return plan

    def _plan_run(self, row: Row, job: Job, row_targets: list[TargetSpec]) -> Run:
        """Plan the run for the target of `job` or, with a many-target method, for `row_targets`."""
        arguments = self._composer.compose_training(row, job.budget).replace_values(
            target=[each.index for each in list_classes([job.target])],
            out=str(self.output_directory / GENERATORS_DIRECTORY),
        )
        settings = arguments.build_settings()
        if settings.method.is_multi_target:
            classes = list_classes(row_targets)
            arguments = arguments.replace_values(target=[each.index for each in classes])
            settings = arguments.build_settings()
        elif isinstance(job.target, PerImageTargets):
            raise Unavailable(
                f"target=per_image needs one generator for all targets, and method="
                f"{settings.method.name} trains one for each. Use method=ttp_multi."
            )
        else:
            classes = [job.target]
        dataset_cache = self.paths.dataset_cache
        plan = plan_training(settings, classes, out_is_parent=True, dataset_cache=dataset_cache)
        if not settings.method.is_multi_target:
            require_per_target_images(plan.images.targets, row_targets)
        return arguments, plan

    def _plan_generator_rows(self) -> list[RowPlan]:
        if self.settings.generators is None:
            return []
        generators: dict[Attacker, Budget] = {}
        paths = map(resolve_path, self.settings.generators)
        for file in dict.fromkeys(file for path in paths for file in find_generators(path)):
            try:
                generators |= load_generator_attackers([str(file)], self.settings.trust)
            except NotTrusted as error:
                self.generator_errors.append(error)
        targets = self._select_targets(self.experiment.target)
        victims = self._select_victims(resolve_model_names(self.experiment.victims))
        rows = list(plan_generator_rows(generators, targets, victims, self.budgets))
        if not (rows or self.generator_errors):
            raise UserError(f"generators: no generator has a target of {self.name}. Add target=.")
        return rows

    def _select_targets(self, default_query: object) -> list[TargetSpec]:
        query = self.settings.target
        return self._resolve_targets(default_query if query is None else query)

    def _resolve_targets(self, query: object) -> list[TargetSpec]:
        if query not in (PER_IMAGE, [PER_IMAGE]):
            return [*get_class_table().resolve_nonempty(query)]
        if (self.experiment.layout, self.experiment.protocol) != ("victims", "all_source"):
            raise UserError(
                f"target=per_image needs an experiment with layout: victims and protocol: "
                f"all_source, which {self.name} is not."
            )
        return [self._read_per_image_targets()]

    def _select_victims(self, defaults: list[str]) -> list[str]:
        return resolve_victims(self.settings.victims or defaults, get_class_table().name)
