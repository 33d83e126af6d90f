"""The common interface of generators and per-image attacks during evaluation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from ttp_lightning.attacks.aim import AttackContext, ImageAttack
from ttp_lightning.core.budget import Budget, to_unit_range
from ttp_lightning.core.digest import compute_weights_digest
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.core.model_names import is_custom_model
from ttp_lightning.core.seeding import derive_seed
from ttp_lightning.core.trust import Trust
from ttp_lightning.data.labels.targets import TargetSpec
from ttp_lightning.evaluation.victim import Victim
from ttp_lightning.models.frozen import PAPER_SIZE
from ttp_lightning.models.identity import Signature, compute_behavior_signature, is_same_behavior
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.models.registry import load_model
from ttp_lightning.storage.generator_file import TrainedGenerator

# Every model without parameters has this digest.
NO_WEIGHTS_DIGEST = compute_weights_digest({})

# This many generators of the paper's architecture fit in a gigabyte.
MAX_LOADED_GENERATORS = 32

# Maps (uint8 images, labels, target indices, budgets, seed) to one uint8 batch per budget.
PerturbFunction = Callable[[Tensor, Tensor, Tensor, list[Budget], int], list[Tensor]]


@dataclass(frozen=True, eq=False)
class Attacker:
    """A generator or per-image attack for one target, or for per-image targets.

    `load` is deferred until the attacker's pass, so that memory does not grow with their number.
    `file` is empty for a per-image attack. `discriminators` names the surrogates, and is None if
    they are unknown. `size` is the default side length of the evaluated images, and
    `generation_size` that of the images that `generate` writes.
    """

    name: str
    target: TargetSpec
    discriminators: tuple[str, ...] | None
    file: str
    digest: str
    variant: Mapping[str, Any]
    load: Callable[[Hardware], PerturbFunction]
    surrogate_digests: tuple[str, ...] = ()
    size: int = PAPER_SIZE
    generation_size: int = PAPER_SIZE
    # Packed content digests of the images that are excluded from its evaluation.
    training_images: bytes = b""
    # The behavior signature of each surrogate, or None for one that cannot be loaded.
    load_signatures: Callable[[], list[Signature | None]] = list
    # The generators that it is composed of or initialized by. Their surrogates count as its own.
    components: tuple["Attacker", ...] = ()

    def is_white_box(self, victim: Victim) -> bool | None:
        """Return whether `victim` is one of the surrogates, or None if that is unknown."""
        results = {each._has_surrogate(victim) for each in (self, *self.components)}
        return True if True in results else None if None in results else False

    def _has_surrogate(self, victim: Victim) -> bool | None:
        if self.discriminators is None:
            return None
        if victim.weights_digest in set(self.surrogate_digests) - {NO_WEIGHTS_DIGEST}:
            return True
        # A pretrained model's name fixes its weights. A card's path does not.
        if not is_custom_model(victim.name) and victim.name in self.discriminators:
            return True
        if not any(map(is_custom_model, (victim.name, *self.discriminators))):
            return False
        signatures = self.load_signatures()
        if any(is_same_behavior(each, victim.signature) for each in filter(None, signatures)):
            return True
        return None if None in signatures else False


def create_generator_attackers(
    trained: TrainedGenerator,
    file: str,
    load_perturber: Callable[[], Perturber],
    trust: Trust = False,
) -> list[Attacker]:
    """Return an attacker for each target in `file`. They share the digest of the whole file.

    `load_perturber` is called at the start of each attacker's pass.
    """
    # A reference to `trained` would keep the weights of every single-target file in memory.
    get_rows = trained.get_rows if len(trained.targets) > 1 else None
    metadata, names = trained.training, trained.discriminators
    surrogate_digests = tuple(metadata.get("discriminator_digest", "").split(","))
    stored_signatures = metadata.get("discriminator_signatures", [])

    @cache
    def load_signatures() -> list[Signature | None]:
        unsigned_names = set(names) - {name for name, _ in stored_signatures}
        computed = [_compute_signature(name, surrogate_digests, trust) for name in unsigned_names]
        return [*(signature for _, signature in stored_signatures), *computed]

    attacker = Attacker(
        name=trained.method,
        target=trained.targets[0],
        discriminators=names or None,
        file=file,
        digest=trained.compute_digest(),
        variant=metadata.get("variant", {}),
        load=partial(load_generator_function, load_perturber, get_rows),
        surrogate_digests=surrogate_digests,
        size=metadata.get("scoring_size") or PAPER_SIZE,
        generation_size=get_generation_size(trained),
        training_images=trained.training_images,
        load_signatures=load_signatures,
    )
    return [replace(attacker, target=target) for target in trained.targets]


def get_generation_size(trained: TrainedGenerator) -> int:
    """Return the side length of the images that `trained` was trained for."""
    return trained.training.get("size") or trained.training.get("scoring_size") or PAPER_SIZE


def load_generator_function(
    load_perturber: Callable[[], Perturber],
    get_rows: Callable[[Tensor], Tensor] | None,
    hardware: Hardware,
) -> PerturbFunction:
    """Move a generator to `hardware`. `get_rows` is None unless it has several targets."""
    perturber = load_perturber().eval()
    perturber.optimize_in_place(hardware)
    return lambda pixels, labels, targets, budgets, seed: perturber.perturb_pixels(
        pixels, budgets, get_rows(targets) if get_rows else None
    )


def _compute_signature(
    name: str, surrogate_digests: tuple[str, ...], trust: Trust
) -> Signature | None:
    """Load a surrogate that a file only names. Return None if it is unavailable or replaced."""
    try:
        model = load_model(name, trust)
    except UserError:
        return None
    is_replaced = (
        is_custom_model(name)
        and any(surrogate_digests)
        and model.weights_digest not in surrogate_digests
    )
    return None if is_replaced else compute_behavior_signature(model)


def create_perturb_function(
    attack: ImageAttack, context: AttackContext, initialize: PerturbFunction | None = None
) -> PerturbFunction:
    """Prepare `attack`. The result seeds it per batch and budget, and enforces the budget.

    The output of `initialize` at the same budget is passed to `attack` as `start`.
    """
    attack.prepare(context)
    target_key = "per_image" if context.target is None else context.target.index

    def perturb_batch(
        pixels: Tensor, labels: Tensor, targets: Tensor, budgets: list[Budget], seed: int
    ) -> list[Tensor]:
        # A custom attack need not declare either optional parameter.
        arguments = {"targets": targets} if context.target is None else {}
        starts = initialize(pixels, labels, targets, budgets, seed) if initialize else []
        adversarial_batches = []
        for index, budget in enumerate(budgets):
            if starts:
                arguments["start"] = to_unit_range(starts[index])
            torch.manual_seed(derive_seed(seed, target_key, budget.levels))
            adversarial = attack(to_unit_range(pixels), labels, budget, **arguments)
            adversarial_batches.append(budget.quantize(adversarial, pixels))
        return adversarial_batches

    return perturb_batch
