"""Validation of the audit command's settings, before any model is loaded."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ttp_lightning.auditing.images import AuditImages, read_splits, sample_training_images
from ttp_lightning.auditing.surrogates import SurrogateFitter
from ttp_lightning.config.schema import AuditSettings
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import IMAGENET_1K, ClassTable, Target, get_class_table
from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.core.model_names import PUBLISHED_NAMES, is_custom_model
from ttp_lightning.core.sweep_state import is_in_sweep
from ttp_lightning.data.splits import resolve_path
from ttp_lightning.evaluation.attacker_loading import build_attack
from ttp_lightning.evaluation.sampling import Sampling, SourceSelector
from ttp_lightning.models.custom.cards import get_custom_input_size
from ttp_lightning.models.frozen import PAPER_SIZE
from ttp_lightning.models.registry import get_class_table_name, resolve_model_names
from ttp_lightning.storage.records import RESULTS_FILE, read_records

# The first two that are not victims are used.
DEFAULT_BACKBONES = ("resnet18", "convnext_t", "densenet121", "resnet50", "vgg16", "swin_t")
DEFAULT_BACKBONE_COUNT = 2
DEFAULT_TARGET_COUNT = 10
# In percent. It sets the verdict, and not the exit status, if fail_above is unset.
DEFAULT_MAX_RATE = 5.0
MAX_BATCH_SIZES = {"cpu": 16, "cuda": 64}
SURROGATES_DIRECTORY = "surrogates"


@dataclass(frozen=True, kw_only=True)
class AuditPlan:
    """The resolved inputs of one audit. `budgets` is in ascending order.

    Either `surrogate_names` is set, or `fitter` fits a surrogate for each of `backbone_names`.
    `image_counts` has the number of scored images of each target.
    """

    settings: AuditSettings
    hardware: Hardware
    classes: ClassTable
    victim_names: list[str]
    surrogate_names: list[str]
    backbone_names: list[str]
    fitter: SurrogateFitter | None
    targets: list[Target]
    budgets: list[Budget]
    images: AuditImages
    image_counts: list[int]
    sampling: Sampling
    output_directory: Path

    @property
    def max_rate(self) -> float:
        """The verdict's limit on each target's rate, in percent."""
        return DEFAULT_MAX_RATE if self.settings.fail_above is None else self.settings.fail_above


def plan_audit(settings: AuditSettings) -> AuditPlan:
    """Resolve `settings`, or raise UserError. Writes nothing below `out`."""
    data, seed = settings.data, settings.seed
    hardware = Hardware.select(settings.precision, settings.device)
    victim_names = resolve_model_names(settings.victim)
    surrogate_names = resolve_model_names(settings.discriminator)
    classes = _get_common_classes([*victim_names, *surrogate_names])
    backbone_names = [] if surrogate_names else _select_backbones(settings, victim_names)
    # A head that is trained on all of ImageNet is better than any that is fitted here.
    if backbone_names and all(get_class_table_name(n) == classes.name for n in backbone_names):
        surrogate_names, backbone_names = backbone_names, []
    _validate_attack(settings.attack)

    images = read_splits(data, classes, seed)
    targets = _select_targets(settings, classes, images)
    if images.training is not None:
        training = sample_training_images(
            images.training, images.validation, targets, data.source_limit, seed
        )
        images = replace(images, training=training)
    _validate_training_images(images, targets, needs_training=bool(backbone_names))
    selector = SourceSelector(images.validation, data.limit, seed)
    image_counts = [min(data.limit, len(selector.list_eligible(target))) for target in targets]

    size = data.size or max(get_custom_input_size([name]) or PAPER_SIZE for name in victim_names)
    # A batch yields one example per result, so a small sample gets small batches.
    batch_size = min(MAX_BATCH_SIZES[hardware.device.type], max(1, max(image_counts) // 4))
    directory = resolve_path(settings.out)
    if is_in_sweep():  # Each job has its own report.
        directory /= f"job-{compute_digest(asdict(settings))[:6]}"
    read_records(directory / RESULTS_FILE)  # Raises now if the file has another format.
    fitter = None
    if backbone_names and images.training:
        fitter = SurrogateFitter(
            images.training,
            classes,
            size,
            data.crop,
            seed,
            hardware,
            directory / SURROGATES_DIRECTORY,
        )
    return AuditPlan(
        settings=settings,
        hardware=hardware,
        classes=classes,
        victim_names=victim_names,
        surrogate_names=surrogate_names,
        backbone_names=backbone_names,
        fitter=fitter,
        targets=targets,
        budgets=[Budget(eps) for eps in sorted(set(settings.eps))],
        images=images,
        image_counts=image_counts,
        sampling=Sampling(
            limit=data.limit,
            seed=seed,
            batch_size=data.batch_size or batch_size,
            size=size,
            crop=data.crop,
        ),
        output_directory=directory,
    )


def _validate_attack(config: Mapping[str, Any]) -> None:
    attack = build_attack(config)
    if not attack.needs_model or attack.needs_target_images or config["name"] == "white_box":
        raise UserError(
            f"attack={config['name']} cannot be the transfer attack of an audit. Select one that "
            "uses only the surrogates' logits, such as transfer, logit or cfm."
        )


def _get_common_classes(names: Sequence[str]) -> ClassTable:
    tables = {name: get_class_table_name(name) for name in names}
    for name, table in tables.items():
        if table is None:
            raise UserError(f"{name} outputs features and no classes. An audit needs classifiers.")
        if table != tables[names[0]]:
            raise UserError(
                f"{name} classifies {get_class_table(table)}, and {names[0]} classifies "
                f"{get_class_table(tables[names[0]])}. Victims and surrogates need the same "
                "classes, in the same order."
            )
    return get_class_table(tables[names[0]] or IMAGENET_1K)


def _select_backbones(settings: AuditSettings, victim_names: Sequence[str]) -> list[str]:
    if not settings.backbones:
        names = [n for n in resolve_model_names(DEFAULT_BACKBONES) if n not in victim_names]
        if not names:
            raise UserError("Every default surrogate is a victim. Set discriminator=.")
        return names[:DEFAULT_BACKBONE_COUNT]
    for name in settings.backbones:
        if is_custom_model(name) or name in PUBLISHED_NAMES:
            raise UserError(
                f"backbones={name} is not a timm model. To use a trained classifier as a "
                f"surrogate, write discriminator={name}."
            )
    return resolve_model_names(settings.backbones)


def _select_targets(
    settings: AuditSettings, classes: ClassTable, images: AuditImages
) -> list[Target]:
    if settings.target is not None:
        return classes.resolve_nonempty(settings.target)
    if len(classes.targets) <= DEFAULT_TARGET_COUNT:
        return list(classes.targets)
    # A dataset may cover a part of the classes, and a target needs training images.
    labels = {sample.wnid for sample in images.training.samples} if images.training else None
    candidates = [target for target in classes.targets if not labels or target.wnid in labels]
    count = min(DEFAULT_TARGET_COUNT, len(candidates))
    return sorted(random.Random(settings.seed).sample(candidates, count), key=lambda t: t.index)


def _validate_training_images(
    images: AuditImages, targets: Sequence[Target], needs_training: bool
) -> None:
    if images.training is None:
        if needs_training:
            raise UserError(
                "Surrogates are fitted on training images, and there are only validation images. "
                "Set data.root to a dataset with train/, or to class directories alone, of which "
                "a third is held out. Or name a surrogate with discriminator=."
            )
        return
    labels = {sample.wnid for sample in images.training.samples}
    if missing := [target for target in targets if target.wnid not in labels]:
        raise UserError(
            f"{images.training.origin} has no training image of class {missing[0]}, other than "
            "copies of validation images. Add some, or list other classes in target=."
        )
    if len(labels) < 2:
        raise UserError(f"{images.training.origin} needs training images of two classes or more.")
