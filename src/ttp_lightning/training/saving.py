"""The files that end a training run: its figures, and the generator with its metadata."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from ttp_lightning.core.digest import compute_digest
from ttp_lightning.data.batch_reader import read_spaced_images
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.reports.figures import save_curves, save_samples
from ttp_lightning.storage.generator_file import TrainedGenerator, save_generator
from ttp_lightning.storage.migrations import LEGACY_METHOD_FIELDS
from ttp_lightning.training.formation import SURROGATE_RATES_KEY
from ttp_lightning.training.history import History
from ttp_lightning.training.identity import select_hashed_options
from ttp_lightning.training.module import GeneratorModule
from ttp_lightning.training.pattern_search_callback import PatternSearch
from ttp_lightning.training.plan import CURVES_FILE, GENERATOR_FILE, SAMPLES_FILE, TrainingPlan
from ttp_lightning.training.schedule import LIMIT_OPTIONS
from ttp_lightning.training.step_optimization import StepProfile

SAMPLE_COUNT = 6


def read_sample_images(plan: TrainingPlan) -> Tensor:
    """Return the validation images for samples.png: uint8, N × 3 × H × W."""
    validation = plan.images.validation.exclude_class(plan.targets.trained[0].wnid)
    return read_spaced_images(validation, SAMPLE_COUNT, plan.scoring_size)


def save_figures(
    plan: TrainingPlan, perturber: Perturber, history: History, sample_pixels: Tensor
) -> None:
    """Write curves.png and samples.png."""
    terms = list(plan.recipe.objective.terms)
    step_count = history.rows[-1]["step"]
    # The progress is below 1 if a callback stopped the run.
    progress = plan.schedule.get_progress(int(step_count))
    fade_in_steps = step_count * min(1.0, plan.recipe.fade_in / (progress or 1.0))
    save_curves(history.rows, terms, plan.output_directory / CURVES_FILE, fade_in_steps)
    pixels = sample_pixels.to(plan.hardware.device)
    targets = plan.targets.assign_targets([None] * len(pixels))
    rows = torch.tensor(plan.targets.get_rows(targets))
    titles = [f"target: {target.lemmas[0]}" for target in targets if perturber.row_count > 1]
    save_samples(perturber, pixels, plan.budget, plan.output_directory / SAMPLES_FILE, rows, titles)


def save_trained_generator(
    plan: TrainingPlan,
    module: GeneratorModule,
    history: History,
    profile: StepProfile,
    signatures: list[list[Any]],
    search: PatternSearch,
    surrogate_rates: Mapping[str, float],
) -> None:
    """Write generator.safetensors. `signatures` has each surrogate's name and behavior signature.

    The surrogates of `plan.init` are recorded too, so that none is later scored as a black box.
    """
    init_metadata = plan.init.training if plan.init else {}
    init_names = plan.init.discriminators if plan.init else ()
    init_digests = filter(None, (init_metadata.get("discriminator_digest") or "").split(","))
    init_signatures = init_metadata.get("discriminator_signatures", [])
    digests = [*init_digests, *(member.weights_digest for member in module.surrogate.members)]
    step_count = history.rows[-1]["step"]
    # An upper bound for the search, whose windows do not pass through the generator.
    image_count = plan.images_per_step * step_count + search.window_count
    metadata = {
        "steps": step_count,
        "epochs": step_count / plan.steps_per_epoch,
        "seconds": history.rows[-1]["seconds"],
        "flops": profile.batch_flops * image_count / plan.batch_size,
        "batch_size": plan.batch_size,
        "ranks": plan.world_size,
        "train_eps": plan.recipe.budget.levels,
        "seed": plan.settings.seed,
        "precision": plan.hardware.precision,
        "int8": profile.uses_int8,
        "discriminator_digest": ",".join(dict.fromkeys(digests)),
        "discriminator_signatures": init_signatures
        + [entry for entry in signatures if entry not in init_signatures],
        **({SURROGATE_RATES_KEY: surrogate_rates} if surrogate_rates else {}),
        "size": plan.size,
        "scoring_size": plan.scoring_size,
        "variant": _describe_variant(plan),
    }
    trained = TrainedGenerator(
        module.perturber,
        None,
        plan.budget,
        plan.settings.method.name,
        tuple(dict.fromkeys([*init_names, *plan.surrogate_names])),
        training=metadata,
        training_images=plan.pack_training_images(),
        targets=plan.targets.stored,
    )
    save_generator(trained, plan.output_directory / GENERATOR_FILE)


def _describe_variant(plan: TrainingPlan) -> dict[str, object]:
    """Return what reports group runs by, besides the method and surrogates. It has no target."""
    settings = plan.settings
    limits = {name: settings.trainer[name] for name in LIMIT_OPTIONS if settings.trainer[name]}
    sizes = (settings.data.size, settings.data.source_limit, settings.data.target_limit)
    method = {key: value for key, value in asdict(settings.method).items() if value is not None}
    options = select_hashed_options(asdict(settings))
    del options["seed"]
    return {
        "sources": plan.images.sources.origin,
        "target_data": "derived" if plan.images.targets is None else "images",
        **({"fusion": plan.fusion} if len(plan.surrogate_names) > 1 else {}),
        **({"init": settings.init} if settings.init else {}),
        **({"target_count": len(plan.targets.stored)} if settings.method.is_multi_target else {}),
        **limits,
        "images_per_step": plan.images_per_step,
        "train_eps": plan.recipe.budget.levels,
        "seed": settings.seed,
        "recipe": compute_digest([dict.fromkeys(LEGACY_METHOD_FIELDS) | method, sizes])[:6],
        "options": options,
    }
