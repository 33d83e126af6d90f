"""Training the audit's generator, as the train command would."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hydra import compose

from ttp_lightning.auditing.images import link_training_images
from ttp_lightning.auditing.plan import AuditPlan
from ttp_lightning.config.schema import TrainSettings, read_settings
from ttp_lightning.training.plan import GENERATOR_FILE, plan_training
from ttp_lightning.training.run import run_training

METHOD = "ttp_multi"
# Far below the method's default, so that training is about a third of a default audit's time.
STEPS_PER_TARGET = 250
BATCH_SIZE = 8
GENERATORS_DIRECTORY = "generators"
TRAINING_IMAGES_DIRECTORY = "training_images"


def get_step_count(plan: AuditPlan) -> int:
    """Return the generator's training steps, for all targets together."""
    return plan.settings.trainer.max_steps or STEPS_PER_TARGET * len(plan.targets)


def train_generator(plan: AuditPlan, surrogate_names: Sequence[str]) -> Path:
    """Train or resume the generator for the largest budget, and return its file."""
    settings = _build_train_settings(plan, surrogate_names)
    training_plan = plan_training(settings, plan.targets, out_is_parent=True)
    if not training_plan.is_finished:
        run_training(training_plan)
    return training_plan.output_directory / GENERATOR_FILE


def _build_train_settings(plan: AuditPlan, surrogate_names: Sequence[str]) -> TrainSettings:
    settings, out = plan.settings, plan.output_directory
    defaults = read_settings(compose("train", [f"method={METHOD}", "target=0"]), TrainSettings)
    # Without training images, train uses its starter images. It never sees the validation images.
    directory = None
    if (images := plan.images.training) is not None:
        directory = str(link_training_images(images, plan.classes, out / TRAINING_IMAGES_DIRECTORY))
    data = replace(
        defaults.data,
        source=directory,
        target=directory,
        size=plan.sampling.size,
        batch_size=BATCH_SIZE,
    )
    trainer = {"max_steps": get_step_count(plan), "accelerator": settings.device}
    return replace(
        defaults,
        target=[target.wnid for target in plan.targets],
        discriminator=list(surrogate_names),
        # One surrogate per step gives more updates for the same time.
        fusion="draw",
        victims=[],
        eps=plan.budgets[-1].levels,
        seed=settings.seed,
        trust=settings.trust,
        precision=settings.precision,
        out=str(out / GENERATORS_DIRECTORY),
        data=data,
        trainer={**defaults.trainer, **trainer},
    )
