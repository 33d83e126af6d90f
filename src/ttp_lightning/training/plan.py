"""The resolved inputs of one training run: settings, images, schedule and output directory."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ttp_lightning.config.schema import TrainSettings
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import Target
from ttp_lightning.core.errors import Unavailable, UserError
from ttp_lightning.core.files import CONFIG_FILE
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.core.ranks import Rank, resolve_rank
from ttp_lightning.data.content_digests import pack_digests, unpack_digests
from ttp_lightning.data.splits import (
    DERIVED,
    DatasetCache,
    TrainingImages,
    resolve_path,
)
from ttp_lightning.data.views import View
from ttp_lightning.models.custom.cards import get_custom_input_size
from ttp_lightning.models.ensemble import resolve_fusion
from ttp_lightning.models.frozen import PAPER_SIZE
from ttp_lightning.models.registry import (
    get_class_table_name,
    resolve_model_names,
    resolve_victims,
)
from ttp_lightning.storage import migrations
from ttp_lightning.storage.generator_file import TrainedGenerator, is_intact_generator
from ttp_lightning.storage.generator_loading import find_one_generator, load_generator
from ttp_lightning.storage.output_directory import check_output_directory, read_stored_settings
from ttp_lightning.tracking import resolve_logger_class
from ttp_lightning.training.callbacks import check_monitors, instantiate_callbacks
from ttp_lightning.training.identity import RunIdentity, select_hashed_options
from ttp_lightning.training.initial_weights import require_unchanged_output
from ttp_lightning.training.method import build_recipe, build_views, resolve_budgets
from ttp_lightning.training.method_defaults import (
    find_feature_model,
    resolve_run_length,
    resolve_settings,
    select_batch_size,
)
from ttp_lightning.training.module import Recipe
from ttp_lightning.training.run_directory import format_name_prefix, list_stored_runs
from ttp_lightning.training.run_targets import RunTargets, resolve_run_targets
from ttp_lightning.training.schedule import Schedule, build_schedule
from ttp_lightning.training.target_groups import TargetGroups
from ttp_lightning.training.target_images import select_run_images
from ttp_lightning.training.trainer import build_trainer, select_trainer_options
from ttp_lightning.training.validation import ValidationPlan, plan_validation

GENERATOR_FILE = "generator.safetensors"
CHECKPOINT_FILE = "checkpoints/last.ckpt"
METRICS_FILE = "metrics.csv"
CURVES_FILE = "curves.png"
SAMPLES_FILE = "samples.png"
WEIGHT_FILES = (GENERATOR_FILE, CHECKPOINT_FILE)
LOG_FILES = (METRICS_FILE, CURVES_FILE, SAMPLES_FILE)
# victims=auto selects the first of these that is not a surrogate.
DEFAULT_VICTIMS = ("densenet121", "resnet50")


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """Everything that is known about a run before its surrogates are loaded."""

    # With the defaults of the method revision that the run began with.
    settings: TrainSettings
    current_revision: int | None
    output_directory: Path
    # The config.yaml of the run that this plan continues; empty for a new run.
    stored_config: Mapping[str, Any]
    identity: RunIdentity

    targets: RunTargets
    init: TrainedGenerator | None
    surrogate_names: list[str]
    has_logits: bool
    fusion: str
    victims: list[str]
    recipe: Recipe
    # The budget stored in the generator file. Training uses `recipe.budget`.
    budget: Budget

    images: TrainingImages
    views: dict[str, View]
    size: int
    scoring_size: int
    batch_size: int
    images_per_step: int
    steps_per_epoch: float
    schedule: Schedule
    validation: ValidationPlan | None

    hardware: Hardware
    rank: Rank
    trainer_options: Mapping[str, Any]
    accumulate_grad_batches: int

    @property
    def world_size(self) -> int:
        return self.rank.world_size

    @property
    def is_global_zero(self) -> bool:
        return self.rank.global_rank == 0

    @property
    def target_groups(self) -> TargetGroups:
        """The groups that give each target at least `method.batch_size` images in its steps."""
        max_size = max(1, self.batch_size * self.world_size // self.settings.method.batch_size)
        return TargetGroups(len(self.targets.trained), max_size, self.settings.seed)

    @property
    def first_new_row(self) -> int:
        """The index of the generator's first row that does not come from `init`."""
        return self.init.perturber.row_count if self.init else 0

    @property
    def is_finished(self) -> bool:
        return is_intact_generator(self.output_directory / GENERATOR_FILE)

    @property
    def has_earlier_revision(self) -> bool:
        return self.settings.method.revision != self.current_revision

    def check_directory(self) -> None:
        """Raise if this run would overwrite the files of another run, or of the user."""
        compare = self.identity.find_differences
        check_output_directory(self.output_directory, "train", compare, WEIGHT_FILES, LOG_FILES)

    def pack_training_images(self) -> bytes:
        """Return the content digests of this run's images and of those inherited from `init`."""
        inherited = self.init.training_images if self.init else b""
        return pack_digests(*map(unpack_digests, (inherited, self.identity.pack_training_images())))


def plan_training(
    settings: TrainSettings,
    target: Target | Sequence[Target],
    out_is_parent: bool = False,
    dataset_cache: DatasetCache | None = None,
) -> TrainingPlan:
    """Validate `settings` and plan the run for `target`, continuing a stored run if one matches.

    Only a many-target method takes several targets.
    With `out_is_parent`, or without `settings.out`, the run gets a subdirectory named by its hash.
    """
    init = None
    if settings.init is not None:
        init = load_generator(find_one_generator(resolve_path(settings.init)), settings.trust)
    dataset_cache = {} if dataset_cache is None else dataset_cache
    requested = [target] if isinstance(target, Target) else target
    targets = resolve_run_targets(requested, init, settings.method.is_multi_target)
    build_plan = partial(_build_plan, settings, targets, init, dataset_cache)

    if settings.out is not None and not out_is_parent:
        out = resolve_path(settings.out)
        has_run = _has_weight_files(out) and (out / CONFIG_FILE).exists()
        plan = build_plan(out, read_stored_settings(out, "train") if has_run else {})
    else:
        parent = resolve_path("outputs" if settings.out is None else settings.out) / targets.slug
        prefix = format_name_prefix(settings)
        for directory, stored in list_stored_runs(parent, prefix, settings.method):
            # Building a plan lists the images, so the options are compared first.
            options = select_hashed_options(asdict(resolve_settings(settings, init, stored)))
            if _has_weight_files(directory) and options == select_hashed_options(stored):
                plan = build_plan(directory, stored)
                if not plan.identity.find_differences(stored):
                    break
        else:
            plan = _assign_new_directory(build_plan(parent, {}), prefix)
    plan.check_directory()
    return plan


def _build_plan(
    requested: TrainSettings,
    targets: RunTargets,
    init: TrainedGenerator | None,
    dataset_cache: DatasetCache,
    out: Path,
    stored: Mapping[str, Any],
) -> TrainingPlan:
    settings = resolve_settings(requested, init, stored)
    method, size = settings.method, settings.data.size
    assert size is not None
    surrogates = resolve_model_names(settings.discriminator)
    feature_model = find_feature_model(surrogates)
    fusion = resolve_fusion(settings.fusion, len(surrogates), feature_model is None)
    options = select_trainer_options(settings.trainer, stored.get("trainer", {}))
    rank = resolve_rank(
        str(options["accelerator"]), options["devices"], options.get("num_nodes", 1)
    )
    hardware = Hardware.select(settings.precision, str(rank.device))
    victims = _select_victims(settings, surrogates, targets.class_table)

    train_budget, budget = resolve_budgets(method, settings.eps)
    if init is not None and targets.frozen_count:
        require_unchanged_output(init, method, budget)
    recipe = build_recipe(method, train_budget, feature_model is None)
    if feature_model and recipe.objective.needs_classifier:
        raise UserError(
            f"method={method.name} needs a classifier's logits, and {feature_model} gives only "
            "features. Use method=ttp_fast or method=ttp with it."
        )
    views = build_views(method, recipe.objective)

    images = select_run_images(
        settings, targets, recipe.objective.needs_distribution, dataset_cache
    )
    if feature_model and images.targets is None:
        raise Unavailable(
            f"{feature_model} has no ImageNet classifier to derive a target from. "
            "Give images of the target class: data.target=DIR."
        )
    images, source_description = migrations.restore_sources(images, stored.get("resolved", {}))

    trainer = build_trainer(options, rank)  # It validates the remaining `trainer.*` options.
    target_count = len(targets.trained)
    batches_per_step = trainer.accumulate_grad_batches * rank.world_size
    batch_size = settings.data.batch_size or select_batch_size(
        method, hardware.device.type == "cuda", target_count, batches_per_step
    )
    images_per_step = batch_size * batches_per_step
    steps_per_epoch = (method.reuse or 1) * len(images.sources) / images_per_step
    resolve_logger_class(settings.logger)
    callbacks = instantiate_callbacks(settings.callbacks)
    has_consumer = bool(victims or callbacks or (recipe.scheduler and recipe.scheduler.monitor))
    validation = None
    if has_consumer or not stored:  # Earlier releases accepted and ignored the validation options.
        validation = plan_validation(options, steps_per_epoch, has_consumer)
    monitors_rate = check_monitors(callbacks, recipe, victims, validation is not None)

    resolved = {
        "target": ",".join(target.wnid for target in targets.trained),
        "discriminator": ",".join(surrogates),
        **({"fusion": fusion} if len(surrogates) > 1 else {}),
        "train_eps": train_budget.levels,
        "eps": budget.levels,
        "batch_size": batch_size,
        "init": init and init.compute_digest(),
        "sources": source_description,
        "targets": str(images.targets or DERIVED),
    }
    if monitors_rate:  # The victims and held-out images then affect the weights.
        resolved["validation"] = f"{','.join(victims)}: {images.validation.compute_names_digest()}"
    return TrainingPlan(
        settings=settings,
        current_revision=requested.method.revision,
        output_directory=out,
        stored_config=stored,
        identity=RunIdentity({**asdict(settings), "resolved": resolved}, surrogates, images),
        targets=targets,
        init=init,
        surrogate_names=surrogates,
        has_logits=feature_model is None,
        fusion=fusion,
        victims=victims,
        recipe=recipe,
        budget=budget,
        images=images,
        views=views,
        size=size,
        scoring_size=size if get_custom_input_size(surrogates) else PAPER_SIZE,
        batch_size=batch_size,
        images_per_step=images_per_step,
        steps_per_epoch=steps_per_epoch,
        schedule=build_schedule(
            settings.trainer,
            resolve_run_length(method, target_count, images_per_step),
            steps_per_epoch,
        ),
        hardware=hardware,
        validation=validation,
        rank=rank,
        trainer_options=options,
        accumulate_grad_batches=trainer.accumulate_grad_batches,
    )


def _select_victims(
    settings: TrainSettings, surrogates: Sequence[str], class_table: str
) -> list[str]:
    if settings.victims != "auto":
        return resolve_victims(settings.victims, class_table)
    unseen = [name for name in resolve_model_names(DEFAULT_VICTIMS) if name not in surrogates]
    return [name for name in unseen if get_class_table_name(name) == class_table][:1]


def _assign_new_directory(plan: TrainingPlan, prefix: str) -> TrainingPlan:
    """Name the run's subdirectory. Input files are read only if the cheaper name is taken."""
    stem = f"{prefix}{plan.budget.levels}"
    out = plan.output_directory / f"{stem}-{plan.identity.compute_path_digest()}"
    if _has_weight_files(out):
        out = plan.output_directory / f"{stem}-{plan.identity.compute_digest()}"
    return replace(plan, output_directory=out)


def _has_weight_files(directory: Path) -> bool:
    return any((directory / name).exists() for name in WEIGHT_FILES)
