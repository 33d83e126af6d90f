"""Validation of the evaluate command's settings, before any victim or surrogate is loaded."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ttp_lightning.config.schema import EvaluateSettings
from ttp_lightning.config.schema.evaluate import PER_IMAGE, get_class_query
from ttp_lightning.core.budget import PAPER_BUDGET, Budget
from ttp_lightning.core.classes import IMAGENET_1K, get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.labels.targets import TargetSpec, read_per_image_targets
from ttp_lightning.data.splits import (
    DataPaths,
    DatasetCache,
    resolve_path,
    select_validation_images,
)
from ttp_lightning.defenses.registry import validate_defenses
from ttp_lightning.evaluation.attacker_loading import ImageAttackFactory
from ttp_lightning.evaluation.attackers import Attacker
from ttp_lightning.evaluation.cases import EvaluationCase
from ttp_lightning.evaluation.evaluator import Evaluator
from ttp_lightning.evaluation.generator_selection import load_generator_attackers
from ttp_lightning.evaluation.per_image_generators import combine_generators
from ttp_lightning.evaluation.sampling import Sampling
from ttp_lightning.models.custom.cards import get_custom_input_size
from ttp_lightning.models.frozen import PAPER_SIZE
from ttp_lightning.models.registry import (
    get_shared_class_table,
    resolve_model_names,
    resolve_targets,
    resolve_victims,
)
from ttp_lightning.storage.records import RESULTS_FILE, read_records

DEFAULT_SURROGATE = "resnet50"


@dataclass(frozen=True)
class EvaluationPlan:
    """The resolved inputs of one evaluate job.

    `generators` maps each generator to its stored budget, which applies if `budgets` is empty.
    `surrogate_names` and `attack_targets` belong to the per-image attack, and `targets` lists the
    target of every attacker.
    """

    settings: EvaluateSettings
    hardware: Hardware
    generators: dict[Attacker, Budget]
    surrogate_names: list[str]
    attack_targets: list[TargetSpec]
    targets: list[TargetSpec]
    budgets: list[Budget]
    victim_names: list[str]
    defense_names: list[str]
    paths: DataPaths
    images: ImageSet
    sampling: Sampling
    output_directory: Path

    def create_attack_factory(self, hardware: Hardware) -> ImageAttackFactory:
        trust, query = self.settings.trust, get_class_query(self.settings.target)
        return ImageAttackFactory(self.paths, hardware, self.sampling, trust, query)

    def build_cases(self, hardware: Hardware) -> list[EvaluationCase]:
        """Return every attacker × budget × victim × defense. Surrogates load on `hardware`."""
        default_budgets, config = dict(self.generators), self.settings.attack
        if config is not None:
            factory = self.create_attack_factory(hardware)
            for target in self.attack_targets:
                attacker = factory.create_attacker(config, self.surrogate_names, target)
                default_budgets[attacker] = PAPER_BUDGET
        return [
            EvaluationCase(attacker, budget, victim, defense)
            for attacker, default_budget in default_budgets.items()
            for budget in self.budgets or [default_budget]
            for victim in self.victim_names
            for defense in self.defense_names
        ]


def plan_evaluation(
    settings: EvaluateSettings, dataset_cache: DatasetCache | None = None
) -> EvaluationPlan:
    """Resolve `settings`, or raise UserError. Jobs that share `dataset_cache` list images once."""
    data = settings.data
    hardware = Hardware.select(settings.precision, settings.selected_device)
    defense_names = validate_defenses(settings.defenses)
    generators = load_generator_attackers(
        settings.generators,
        settings.trust,
        get_class_query(settings.target),
        settings.discriminator,
    )
    surrogate_names = resolve_model_names(settings.discriminator or [DEFAULT_SURROGATE])
    has_attack = settings.attack is not None
    tables = [attacker.target.class_table for attacker in generators]
    if has_attack:
        tables.append(get_shared_class_table(surrogate_names) or IMAGENET_1K)
    class_table = require_common_class_table(tables)
    victim_names = resolve_victims(settings.victims, class_table)
    dataset_cache = {} if dataset_cache is None else dataset_cache
    paths = DataPaths(data.root, data.source, data.target, data.val, dataset_cache, data.labels)
    images = select_validation_images(paths, class_table)
    attack_targets: list[TargetSpec] = []
    if settings.target == [PER_IMAGE]:
        per_image_targets = read_per_image_targets(images, class_table)
        generators = combine_generators(generators, per_image_targets) if generators else {}
        attack_targets += [per_image_targets] * has_attack
    elif has_attack:
        attack_targets += resolve_targets(surrogate_names, settings.target)
    size = data.size or _get_common_size(generators, surrogate_names if has_attack else [])
    plan = EvaluationPlan(
        settings=settings,
        hardware=hardware,
        generators=generators,
        surrogate_names=surrogate_names,
        attack_targets=attack_targets,
        targets=[*(attacker.target for attacker in generators), *attack_targets],
        budgets=[Budget(eps) for eps in dict.fromkeys(settings.eps)],
        victim_names=victim_names,
        defense_names=defense_names,
        paths=paths,
        images=images,
        sampling=Sampling(
            settings.protocol, data.limit, settings.seed, data.batch_size, size, data.crop
        ),
        output_directory=resolve_path(settings.out),
    )
    _validate_images(plan)
    # Raises now, not after the evaluation, if the file has another format.
    read_records(plan.output_directory / RESULTS_FILE)
    return plan


def require_common_class_table(tables: Iterable[str]) -> str:
    """Return the only distinct name in `tables`, or raise UserError."""
    table, *other_tables = dict.fromkeys(tables)
    if other_tables:
        raise UserError(
            f"The attacks have targets in both {get_class_table(table)} and "
            f"{get_class_table(other_tables[0])}. Evaluate them separately."
        )
    return table


def _get_common_size(generators: Iterable[Attacker], surrogate_names: list[str]) -> int:
    sizes = {attacker.size for attacker in generators}
    if surrogate_names:
        sizes.add(get_custom_input_size(surrogate_names) or PAPER_SIZE)
    if len(sizes) > 1:
        raise UserError(f"The attacks have different image sizes, {sorted(sizes)}. Set data.size=.")
    return sizes.pop()


def _validate_images(plan: EvaluationPlan) -> None:
    settings = plan.settings
    if settings.fail_above is not None and plan.images.is_starter:
        raise UserError(
            f"fail_above needs your own images: the {plan.images} are only a sample check. "
            "Add data.val=DIR or data.root=DIR."
        )
    # The constructor raises if a target has no eligible images.
    Evaluator(plan.targets, plan.images, plan.hardware, replace(plan.sampling, limit=1))
    if settings.attack is not None:
        factory = plan.create_attack_factory(plan.hardware)
        factory.validate_targets(settings.attack, plan.surrogate_names, plan.attack_targets)
