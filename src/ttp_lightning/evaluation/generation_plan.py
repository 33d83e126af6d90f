"""The jobs of the generate command: one for each target, or one for per-image targets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ttp_lightning.config.schema import GenerateSettings
from ttp_lightning.config.schema.evaluate import PER_IMAGE, get_class_query
from ttp_lightning.config.schema.generate import TRANSFERATTACK, TRANSFERATTACK_SIZE
from ttp_lightning.core.budget import PAPER_BUDGET, Budget
from ttp_lightning.core.classes import IMAGENET_1K, ClassTable, format_targets, get_class_table
from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.data.folders import read_folder
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.labels.assignment import (
    apply_labels,
    detect_benchmark,
    label_validation_images,
)
from ttp_lightning.data.labels.targets import TargetSpec, read_per_image_targets
from ttp_lightning.data.splits import DataPaths, resolve_path
from ttp_lightning.evaluation.attacker_loading import ImageAttackFactory, build_attack
from ttp_lightning.evaluation.attackers import (
    PerturbFunction,
    get_generation_size,
    load_generator_function,
)
from ttp_lightning.evaluation.generator_selection import (
    load_generator_attackers,
    select_generator,
)
from ttp_lightning.evaluation.plan import DEFAULT_SURROGATE, require_common_class_table
from ttp_lightning.evaluation.sampling import Sampling
from ttp_lightning.models.custom.cards import get_custom_input_size
from ttp_lightning.models.frozen import PAPER_SIZE
from ttp_lightning.models.registry import get_shared_class_table, resolve_model_names
from ttp_lightning.storage.generator_loading import find_one_generator, load_generator


@dataclass(frozen=True)
class GenerationJob:
    """One attacker, whose images go to one directory.

    `source` is the generator's path or the attack's name, and `digest` identifies its content.
    `target` is None if a generator file names none. With `size=None`, images keep their size.
    """

    source: str
    digest: str
    target: TargetSpec | None
    budget: Budget
    size: int | None
    load: Callable[[Hardware], PerturbFunction]


@dataclass(frozen=True)
class GenerationPlan:
    """The `jobs` of one command, which share `images`. The labels are classes of `classes`."""

    jobs: list[GenerationJob]
    images: ImageSet
    classes: ClassTable


def plan_generation(settings: GenerateSettings, hardware: Hardware) -> GenerationPlan:
    """Resolve `settings`, or raise UserError."""
    if settings.attack is not None:
        plan = _plan_attack(settings, hardware)
    elif settings.target:
        plan = _plan_selected_generators(settings)
    else:
        plan = _plan_only_generator(settings)
    if settings.eps is None:
        return plan
    return replace(plan, jobs=[replace(job, budget=Budget(settings.eps)) for job in plan.jobs])


def _plan_only_generator(settings: GenerateSettings) -> GenerationPlan:
    assert settings.generator is not None
    path = find_one_generator(resolve_path(settings.generator))
    trained = load_generator(path, settings.trust)
    if len(trained.targets) > 1:
        raise UserError(
            f"{path} has {format_targets(trained.targets)}. Add target= with one of them, a list, "
            "all or per_image."
        )
    if trained.target is None and settings.layout == TRANSFERATTACK:
        raise UserError(f"layout=transferattack needs the target class of {path}. Add target=.")
    classes = get_class_table(trained.target.class_table if trained.target else IMAGENET_1K)
    size = _resolve_size(settings, get_generation_size(trained))
    load = partial(load_generator_function, lambda: trained.perturber, None)
    digest = trained.compute_digest()
    job = GenerationJob(str(path), digest, trained.target, trained.budget, size, load)
    return GenerationPlan([job], _read_images(settings, classes), classes)


def _plan_selected_generators(settings: GenerateSettings) -> GenerationPlan:
    query, option = get_class_query(settings.target), "generator"
    generators = load_generator_attackers(settings.generator, settings.trust, query, (), option)
    classes = get_class_table(require_common_class_table(g.target.class_table for g in generators))
    images = _read_images(settings, classes)
    targets = _resolve_targets(settings, images, classes)
    if settings.target == ["all"]:
        targets = list(dict.fromkeys(generator.target for generator in generators))
    jobs = []
    for target in targets:
        attacker, budget = select_generator(generators, target, f"{option}={settings.generator}")
        size = _resolve_size(settings, attacker.generation_size)
        jobs.append(
            GenerationJob(attacker.file, attacker.digest, target, budget, size, attacker.load)
        )
    return GenerationPlan(jobs, images, classes)


def _plan_attack(settings: GenerateSettings, hardware: Hardware) -> GenerationPlan:
    config, data = settings.attack, settings.data
    assert config is not None
    surrogate_names = resolve_model_names(settings.discriminator or [DEFAULT_SURROGATE])
    classes = get_class_table(get_shared_class_table(surrogate_names) or IMAGENET_1K)
    images = _read_images(settings, classes)
    targets = _resolve_targets(settings, images, classes)
    size = _resolve_size(settings, get_custom_input_size(surrogate_names) or PAPER_SIZE)
    if size is None and build_attack(config).needs_target_images:
        raise UserError(f"attack={config['name']} compares features of one size. Remove crop=none.")
    factory = ImageAttackFactory(
        DataPaths(data.root, data.source, data.target),
        hardware,
        Sampling(seed=settings.seed, batch_size=data.batch_size, size=size or PAPER_SIZE),
        settings.trust,
        get_class_query(settings.target),
    )
    factory.validate_targets(config, surrogate_names, targets)
    # An attack may read the labels, as Po-TRIP does.
    labels_digest = compute_digest([sample.wnid for sample in images.samples])
    jobs = []
    for target in targets:
        attacker = factory.create_attacker(config, surrogate_names, target)
        digest = compute_digest([attacker.digest, labels_digest])
        jobs.append(GenerationJob(attacker.name, digest, target, PAPER_BUDGET, size, attacker.load))
    return GenerationPlan(jobs, images, classes)


def _read_images(settings: GenerateSettings, classes: ClassTable) -> ImageSet:
    images = detect_benchmark(read_folder(resolve_path(settings.images), "images"))
    needs_labels = settings.attack is not None or settings.layout == TRANSFERATTACK
    if needs_labels and settings.data.labels != "ignore":
        return label_validation_images(images, classes)
    return apply_labels(images, {})


def _resolve_targets(
    settings: GenerateSettings, images: ImageSet, classes: ClassTable
) -> list[TargetSpec]:
    if settings.target == [PER_IMAGE]:
        return [read_per_image_targets(images, classes.name)]
    return [*classes.resolve_nonempty(settings.target)]


def _resolve_size(settings: GenerateSettings, default_size: int) -> int | None:
    if settings.layout == TRANSFERATTACK:
        return TRANSFERATTACK_SIZE
    return default_size if settings.crop == "auto" else settings.crop
