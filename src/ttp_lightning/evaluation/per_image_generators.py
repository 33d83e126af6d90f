"""Attackers for per-image targets, from a many-target generator or from several generators."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial

import torch
from torch import Tensor

from ttp_lightning.core.budget import Budget
from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.data.content_digests import pack_digests, unpack_digests
from ttp_lightning.data.labels.targets import PerImageTargets, TargetSpec
from ttp_lightning.evaluation.attackers import MAX_LOADED_GENERATORS, Attacker, PerturbFunction


def combine_generators(
    generators: Mapping[Attacker, Budget], targets: PerImageTargets
) -> dict[Attacker, Budget]:
    """Return attackers for `targets`, given one attacker for each stored target.

    A file that has every target is one attacker. The other files together form one more.
    """
    required_targets = set(targets.classes)
    attackers_by_file = defaultdict(list)
    for attacker in generators:
        if attacker.target in required_targets:
            attackers_by_file[attacker.file].append(attacker)
    combined, incomplete = {}, []
    for attackers in attackers_by_file.values():
        if len(attackers) == len(required_targets):
            combined[replace(attackers[0], target=targets)] = generators[attackers[0]]
        else:
            incomplete += attackers
    if incomplete or not combined:
        _require_one_generator_per_target(incomplete, targets)
        if len({(generators[attacker], attacker.size) for attacker in incomplete}) > 1:
            raise UserError(
                "target=per_image combines generators into one attack, and they differ in eps or "
                "image size. Pass generators that were trained with the same values."
            )
        combined[_merge_attackers(incomplete, targets)] = generators[incomplete[0]]
    return combined


def _require_one_generator_per_target(attackers: list[Attacker], targets: PerImageTargets) -> None:
    file_by_target: dict[TargetSpec, str] = {}
    for attacker in attackers:
        if (file := file_by_target.setdefault(attacker.target, attacker.file)) != attacker.file:
            raise UserError(
                f"target=per_image: {file} and {attacker.file} both have the target "
                f"{attacker.target}. Pass one generator for each target."
            )
    if missing := [target for target in targets.by_name.values() if target not in file_by_target]:
        subject = f"the generators ({attackers[0].file}, …)" if attackers else "the generators"
        raise UserError(
            f"target=per_image: {len(missing):,} of {len(targets.by_name):,} images have a target "
            f"that {subject} lack, such as {missing[0]}. Train one for every class with "
            "method=ttp_multi target=all."
        )


def _merge_attackers(attackers: list[Attacker], targets: PerImageTargets) -> Attacker:
    components = list({attacker.file: attacker for attacker in attackers}.values())
    first, files = components[0], sorted(component.file for component in components)
    file_by_target = {attacker.target: attacker.file for attacker in attackers}
    file_by_index = {target.index: file_by_target[target] for target in targets.classes}
    digest_by_file = {component.file: component.digest for component in components}
    loaders = {component.file: component.load for component in components}
    training_digests = map(unpack_digests, {component.training_images for component in components})
    return Attacker(
        name="+".join(sorted({component.name for component in components})),
        target=targets,
        discriminators=tuple(dict.fromkeys(n for c in components for n in c.discriminators or ())),
        # Records supersede each other by this value, so it must distinguish two lists of files.
        file=f"{os.path.commonpath(files)} ({len(files)} files, {compute_digest(files)[:6]})",
        digest=compute_digest([(i, digest_by_file[file]) for i, file in file_by_index.items()]),
        variant={
            key: value
            for key, value in first.variant.items()
            if all(component.variant.get(key) == value for component in components)
        },
        load=partial(_load_dispatch_function, file_by_index, loaders),
        surrogate_digests=tuple(sorted({d for c in components for d in c.surrogate_digests})),
        size=first.size,
        generation_size=first.generation_size,
        training_images=pack_digests(*training_digests),
        components=tuple(components),
    )


def _load_dispatch_function(
    file_by_index: Mapping[int, str],
    loaders: Mapping[str, Callable[[Hardware], PerturbFunction]],
    hardware: Hardware,
) -> PerturbFunction:
    """Return a function that passes each image to the generator file of its target."""

    @lru_cache(MAX_LOADED_GENERATORS)
    def load_function(file: str) -> PerturbFunction:
        return loaders[file](hardware)

    def perturb_batch(
        pixels: Tensor, labels: Tensor, targets: Tensor, budgets: list[Budget], seed: int
    ) -> list[Tensor]:
        rows_by_file = defaultdict(list)
        for row, class_index in enumerate(targets.tolist()):
            rows_by_file[file_by_index[class_index]].append(row)
        batches = [torch.empty_like(pixels) for _ in budgets]
        for file, rows in rows_by_file.items():
            outputs = load_function(file)(pixels[rows], labels[rows], targets[rows], budgets, seed)
            for batch, output in zip(batches, outputs, strict=True):
                batch[rows] = output
        return batches

    return perturb_batch
