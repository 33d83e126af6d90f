"""The rows for the generator files that the user passes to `reproduce`."""

from collections.abc import Iterator, Mapping, Sequence

from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import Target
from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.labels.targets import PerImageTargets, TargetSpec
from ttp_lightning.evaluation.attackers import Attacker
from ttp_lightning.evaluation.per_image_generators import combine_generators
from ttp_lightning.reports.conditions import group_by
from ttp_lightning.reports.differences import Settings, describe_differences
from ttp_lightning.reports.names import DisplayNames
from ttp_lightning.reproduction.row_plan import Job, RowPlan


def plan_generator_rows(
    generators: Mapping[Attacker, Budget],
    targets: list[TargetSpec],
    victims: list[str],
    budgets: Sequence[Budget],
) -> Iterator[RowPlan]:
    """Yield a row for each group of `generators` that differ only in target and seed."""
    classes = set(list_classes(targets))
    groups = group_by(
        (attacker for attacker in generators if attacker.target in classes),
        lambda each: compute_digest([each.name, each.discriminators, _get_settings(each)]),
    )
    row_count = 0
    for related in group_by(groups.values(), lambda g: (g[0].name, g[0].discriminators)).values():
        settings = [_get_settings(group[0]) for group in related]
        for group, difference in zip(
            related, describe_differences(settings, DisplayNames.from_values(settings)), strict=True
        ):
            row_count += 1
            label = f"Custom {row_count}: {group[0].name}" + f" ({difference})" * bool(difference)
            seeds = group_by(group, lambda attacker: attacker.variant.get("seed")).values()
            jobs = [
                Job(attacker.target, budget, stored_attacker=attacker)
                for seed in seeds
                for attacker in _select_attackers({a: generators[a] for a in seed}, targets)
                for budget in budgets
            ]
            surrogates = list(group[0].discriminators or ())
            yield RowPlan(label, surrogates, targets, victims, jobs=jobs, seed_count=len(seeds))


def list_classes(targets: Sequence[TargetSpec]) -> list[Target]:
    """Return the classes that a generator needs for `targets`."""
    return [
        each
        for target in targets
        for each in (target.classes if isinstance(target, PerImageTargets) else [target])
    ]


def _get_settings(attacker: Attacker) -> Settings:
    return {key: value for key, value in attacker.variant.items() if key != "seed"}


def _select_attackers(
    generators: Mapping[Attacker, Budget], targets: Sequence[TargetSpec]
) -> list[Attacker]:
    for first, *others in group_by(generators, lambda attacker: attacker.target).values():
        if others:
            raise UserError(
                f"generators: {first.file} and {others[0].file} would fill the same cell. Pass "
                "only one of them."
            )
    if isinstance(targets[0], PerImageTargets):
        return list(combine_generators(generators, targets[0]))
    return list(generators)
