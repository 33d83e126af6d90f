"""Loading generator files as attackers, and selecting among them by target."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import Target, format_targets, get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.trust import Trust
from ttp_lightning.data.labels.targets import PerImageTargets, TargetSpec
from ttp_lightning.data.splits import (
    resolve_path,
)
from ttp_lightning.evaluation.attackers import (
    Attacker,
    create_generator_attackers,
)
from ttp_lightning.evaluation.per_image_generators import combine_generators
from ttp_lightning.models.registry import resolve_model_names
from ttp_lightning.storage.generator_file import MAX_LISTED_TARGET_COUNT
from ttp_lightning.storage.generator_loading import find_generators, load_generator


def load_generator_attackers(
    paths: str | Sequence[str] | None,
    trust: Trust,
    target: list[str] | None = None,
    discriminator: Sequence[str] = (),
    option: str = "generators",
) -> dict[Attacker, Budget]:
    """Return an attacker for each target in the files and directories `paths`, with its budget.

    `target` filters them. It and `discriminator` also apply to a file that lacks that metadata.
    `option` names `paths` in error messages.
    """
    paths = [paths] if isinstance(paths, str) else paths or []
    resolved_paths = list(map(resolve_path, paths))
    files = dict.fromkeys(file for path in resolved_paths for file in find_generators(path))
    stored: dict[Attacker, Budget] = {}
    for file in files:
        stored |= _load_file_attackers(file, trust, target, discriminator)
    if not target or not stored:
        return stored
    tables = dict.fromkeys(attacker.target.class_table for attacker in stored)
    requested = dict.fromkeys(
        t for name in tables for t in get_class_table(name).resolve_all(target)
    )
    selected = {attacker: stored[attacker] for attacker in stored if attacker.target in requested}
    stored_targets = {attacker.target for attacker in stored}
    missing = [str(each) for each in requested if each not in stored_targets]
    # Among single-target files, `target` only filters. A many-target file must have each target.
    is_strict = len(stored) > len(files) and target != ["all"]
    if not selected or (missing and is_strict):
        raise UserError(
            f"{option}={format_list(paths)} holds no generator for "
            f"target={missing[0] if selected else format_list(target)}. "
            f"{_describe_stored_targets(stored)}"
        )
    return selected


def select_generator(
    generators: Mapping[Attacker, Budget], target: TargetSpec, description: str
) -> tuple[Attacker, Budget]:
    """Return the only one of `generators` for `target`. Errors start with `description`."""
    if isinstance(target, PerImageTargets):
        generators = combine_generators(generators, target)
    matches = [attacker for attacker in generators if attacker.target == target]
    if not matches:
        raise UserError(
            f"{description} holds no generator for {target}. {_describe_stored_targets(generators)}"
        )
    if len(matches) > 1:
        raise UserError(
            f"{description} holds {len(matches)} generators for {target}. Name one, such as "
            f"{matches[0].file}."
        )
    return matches[0], generators[matches[0]]


def _describe_stored_targets(generators: Iterable[Attacker]) -> str:
    targets = [attacker.target for attacker in generators if isinstance(attacker.target, Target)]
    return f"It has {format_targets(list(dict.fromkeys(targets)), MAX_LISTED_TARGET_COUNT)}."


def format_list(values: Sequence[str]) -> str:
    """Return `values` in the syntax of the command line."""
    return values[0] if len(values) == 1 else f"[{','.join(values)}]"


def _load_file_attackers(
    file: Path, trust: Trust, target: list[str] | None, discriminator: Sequence[str]
) -> dict[Attacker, Budget]:
    trained = load_generator(file, trust)
    if not trained.targets:
        if len(requested_targets := get_class_table().resolve_all(target or [])) != 1:
            raise UserError(
                f"The name of {file} does not include its target class. Add one target=, or name "
                "the file as the authors do: netG_res50_IN_19_555.pth."
            )
        trained = replace(trained, target=requested_targets[0])
    if not trained.discriminators:
        trained = replace(trained, discriminators=tuple(resolve_model_names(discriminator)))
    # A many-target file stays in memory, because each of its targets would load it again.
    shared_perturber = trained.perturber if len(trained.targets) > 1 else None
    attackers = create_generator_attackers(
        trained, str(file), lambda: shared_perturber or load_generator(file, trust).perturber, trust
    )
    return dict.fromkeys(attackers, trained.budget)
