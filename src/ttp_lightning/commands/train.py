"""The train command: one run for each target, or one for all with a many-target method."""

from collections.abc import Iterator, Sequence

from ttp_lightning.config.schema import TrainSettings
from ttp_lightning.core.classes import IMAGENET_1K, Target, get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.sweep_state import is_in_sweep
from ttp_lightning.data.splits import DatasetCache, require_per_target_images
from ttp_lightning.models.generators import is_custom_generator
from ttp_lightning.models.registry import resolve_model_names, resolve_targets
from ttp_lightning.reports.console import format_command, format_path
from ttp_lightning.training.final_evaluation import FinalEvaluation
from ttp_lightning.training.plan import GENERATOR_FILE, TrainingPlan, plan_training
from ttp_lightning.training.run import evaluate_finished_run, run_training


def run_train(settings: TrainSettings) -> None:
    """Train or resume each run."""
    for plan in plan_runs(settings):
        complete_run(plan)
        if plan.is_global_zero:
            print(f"Next:\n  {_format_next_command(plan)}")


def plan_runs(settings: TrainSettings) -> Iterator[TrainingPlan]:
    """Yield the plan of each run. All are validated before the first is yielded."""
    runs = _split_into_runs(settings)
    dataset_cache: DatasetCache = {}
    if len(runs) > 1:
        # Not kept: each plan holds its own source list (up to 10 MB) and `init` weights (31 MB).
        for targets in runs:
            _plan_run(settings, targets, runs, dataset_cache)
    for targets in runs:
        yield _plan_run(settings, targets, runs, dataset_cache)


def complete_run(plan: TrainingPlan) -> None:
    """Train or resume the run. If it is finished, only print or repeat its final evaluation."""
    if not plan.is_finished:
        run_training(plan)
    elif plan.is_global_zero:
        evaluate_finished_run(plan)


def check_job(settings: TrainSettings, dataset_cache: DatasetCache) -> bool:
    """Validate every run of the job, and return whether all are trained and evaluated."""
    runs, is_finished = _split_into_runs(settings), True
    for targets in runs:
        plan = _plan_run(settings, targets, runs, dataset_cache)
        is_finished &= plan.is_finished and FinalEvaluation(plan).is_stored()
    return is_finished


def _split_into_runs(settings: TrainSettings) -> list[list[Target]]:
    """Return the targets of each run."""
    targets = resolve_targets(resolve_model_names(settings.discriminator), settings.target)
    return [targets] if settings.method.is_multi_target else [[target] for target in targets]


def _plan_run(
    settings: TrainSettings,
    targets: Sequence[Target],
    runs: Sequence[Sequence[Target]],
    dataset_cache: DatasetCache,
) -> TrainingPlan:
    plan = plan_training(settings, targets, len(runs) > 1 or is_in_sweep(), dataset_cache)
    require_per_target_images(plan.images.targets, runs)
    if len(runs) > 1 and plan.world_size > 1:
        raise UserError(
            "On several devices, each target is a job. Write -m target=goose,cannon, or train all "
            "in one generator with method=ttp_multi."
        )
    return plan


def _format_next_command(plan: TrainingPlan) -> str:
    generator = format_path(plan.output_directory / GENERATOR_FILE)
    directory = plan.images.validation.directory
    images = format_path(directory) if directory else "YOUR_IMAGES"
    options = {}
    if is_custom_generator(plan.settings.method.generator):
        options["trust"] = generator
    if get_class_table(plan.targets.class_table).is_custom:
        options["victims"] = f"[{','.join(plan.victims) or 'YOUR_MODEL.yaml'}]"
    elif plan.targets.class_table != IMAGENET_1K:
        if len(plan.targets.stored) > 1:
            options["target"] = str(plan.targets.trained[0].index)
        return format_command("generate", generator=generator, images=images, **options)
    return format_command("evaluate", generators=generator, **options, **{"data.val": images})
