"""Construction of attackers from `attack` configs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from hydra.utils import get_object

from ttp_lightning.attacks.aim import AttackContext, ImageAttack, require_per_image_support
from ttp_lightning.attacks.iterative import IterativeAttack
from ttp_lightning.attacks.updates import LATENT_STEP_SIZE
from ttp_lightning.config.loading import instantiate_object
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import Target
from ttp_lightning.core.digest import compute_digest, flatten_mapping
from ttp_lightning.core.errors import Unavailable, UserError
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.core.source_code import compute_target_digests
from ttp_lightning.core.trust import Trust
from ttp_lightning.data.content_digests import compute_file_signature, compute_images_identity
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.labels.targets import PerImageTargets, TargetSpec
from ttp_lightning.data.splits import (
    PAPER_SOURCE_COUNT,
    DataPaths,
    TrainingImages,
    list_target_images,
    require_per_target_images,
    resolve_path,
    select_training_images,
)
from ttp_lightning.evaluation.attackers import (
    Attacker,
    PerturbFunction,
    create_perturb_function,
)
from ttp_lightning.evaluation.generator_selection import (
    format_list,
    load_generator_attackers,
    select_generator,
)
from ttp_lightning.evaluation.sampling import Sampling
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.identity import (
    Signature,
    compute_behavior_signature,
    compute_model_identity,
)
from ttp_lightning.models.registry import get_class_table_name, load_model


class ImageAttackFactory:
    """Creates per-image attackers. They share their surrogates, which are loaded on first use.

    `target_query` is the `target` of `load_generator_attackers` for the files of `attack.init`.
    """

    def __init__(
        self,
        paths: DataPaths,
        hardware: Hardware,
        sampling: Sampling,
        trust: Trust,
        target_query: list[str] | None = None,
    ) -> None:
        self.paths = paths
        self.seed = sampling.seed
        self.size = sampling.size
        self.batch_size = sampling.batch_size or hardware.inference_batch_size
        self._load_surrogate: Callable[[str], FrozenModel] = cache(
            lambda name: load_model(name, trust).optimize_for(hardware)
        )
        self._compute_signature: Callable[[str], Signature] = cache(
            lambda name: compute_behavior_signature(self._load_surrogate(name))
        )
        self._load_generators: Callable[[tuple[str, ...]], dict[Attacker, Budget]] = cache(
            lambda paths: load_generator_attackers(paths, trust, target_query, (), "attack.init")
        )

    def validate_targets(
        self, config: Mapping[str, Any], models: Sequence[str], targets: Sequence[TargetSpec]
    ) -> None:
        """Raise UserError unless `config` can attack each of `targets`. Loads no surrogate."""
        for target in targets:
            images = self.select_images(config, models, target)
            require_per_target_images(images.targets if images else None, targets)

    def select_images(
        self, config: Mapping[str, Any], models: Sequence[str], target: TargetSpec
    ) -> TrainingImages | None:
        """Validate `config` without loading surrogates, and return its training images, if any.

        With per-image targets there are none, because each class has its own.
        """
        attack, name = build_attack(config), config["name"]
        for model in models if attack.needs_logits else ():
            if get_class_table_name(model) is None:
                raise UserError(
                    f"attack={name} needs a classifier's logits, and {model} outputs only "
                    "features. Use attack=aa or attack=fda_fd with it."
                )
        self._select_init(config, target)
        if isinstance(target, PerImageTargets):
            require_per_image_support(attack, f"attack={name}")
            self._select_images_by_class(attack, name, target)
        elif attack.needs_target_images:
            images = select_training_images(self.paths, target, PAPER_SOURCE_COUNT, None, self.seed)
            _require_target_images(images.targets, name)
            return images
        return None

    def create_attacker(
        self, config: Mapping[str, Any], models: Sequence[str], target: TargetSpec
    ) -> Attacker:
        """Return the attack that `config` describes, on the surrogates `models`."""
        images = self.select_images(config, models, target)
        attack = build_attack(config)
        surrogate_names = tuple(models) if attack.needs_model else ()
        members = [self._load_surrogate(name) for name in surrogate_names]
        images_by_class = self._select_images_by_class(attack, config["name"], target)
        fixed_target = target if isinstance(target, Target) else None
        context = AttackContext(
            Ensemble(members), fixed_target, images, self.seed, self.size, images_by_class
        )
        attack.check(context.model)
        arguments = _get_arguments(config)
        variant = {**flatten_mapping(arguments), "seed": self.seed, "batch_size": self.batch_size}
        digest_inputs: list[object] = [dict(variant), compute_target_digests(config)]
        digest_inputs.append([compute_model_identity(member) for member in members])
        # A custom model's code may read files that no card lists.
        digest_inputs.append(
            [self._compute_signature(m.name) for m in members if not m.is_optimizable]
        )
        if images is not None and images.targets is not None:
            variant["sources"] = images.sources.origin
            digest_inputs.append(compute_images_identity(images.targets.samples))
            # An attack reads few of the 50,000 sources, so their bytes are not worth hashing.
            digest_inputs.append(compute_file_signature(images.sources.samples))
        digest_inputs += [compute_file_signature(s.samples) for s in images_by_class.values()]
        init = self._select_init(config, target)
        attacker = Attacker(
            name=config["name"],
            target=target,
            discriminators=surrogate_names,
            file="",
            digest=compute_digest(digest_inputs),
            variant=variant,
            load=partial(_prepare_attack, config, context, init),
            surrogate_digests=tuple(member.weights_digest for member in members),
            load_signatures=lambda: [self._compute_signature(name) for name in surrogate_names],
        )
        return attacker if init is None else _add_init(attacker, init, get_init_paths(config))

    def _select_images_by_class(
        self, attack: ImageAttack, name: str, target: TargetSpec
    ) -> dict[int, ImageSet]:
        if not (isinstance(target, PerImageTargets) and attack.needs_target_images):
            return {}
        images_by_class = {}
        for each in target.classes:
            images = _require_target_images(list_target_images(self.paths, each), name)
            require_per_target_images(images, target.classes)
            images_by_class[each.index] = images
        return images_by_class

    def _select_init(self, config: Mapping[str, Any], target: TargetSpec) -> Attacker | None:
        if not (paths := get_init_paths(config)):
            return None
        description = f"attack.init={format_list(paths)}"
        return select_generator(self._load_generators(paths), target, description)[0]


def build_attack(config: Mapping[str, Any]) -> ImageAttack:
    """Instantiate a config of conf/attack/. The caller applies its `init`."""
    return instantiate_object(_get_arguments(config), "attack")


def get_init_paths(config: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the paths in `attack.init`. For other classes than IterativeAttack there are none."""
    if (init := config.get("init")) is None:
        return ()
    try:
        is_iterative = issubclass(get_object(config["_target_"]), IterativeAttack)
    except (ImportError, KeyError, TypeError, ValueError):
        is_iterative = False  # Instantiation reports an invalid `_target_`.
    return tuple(map(str, init if isinstance(init, list) else [init])) if is_iterative else ()


def _get_arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    # A custom attack class may have an `init` parameter of its own.
    is_argument = config.get("init") is not None and not get_init_paths(config)
    excluded_keys = ("name",) if is_argument else ("name", "init")
    return {key: value for key, value in config.items() if key not in excluded_keys}


def _require_target_images(images: ImageSet | None, attack_name: str) -> ImageSet:
    if images is None:
        raise Unavailable(
            f"attack={attack_name} needs images of the target class. Add data.root=DIR or "
            "data.target=DIR."
        )
    return images


def _add_init(attacker: Attacker, init: Attacker, paths: Sequence[str]) -> Attacker:
    """Add the generator's content, surrogates and training images to those of `attacker`."""
    surrogate_names = [*(attacker.discriminators or ()), *(init.discriminators or ())]
    surrogate_digests = filter(None, [*attacker.surrogate_digests, *init.surrogate_digests])
    return replace(
        attacker,
        discriminators=tuple(dict.fromkeys(surrogate_names)),
        # The step size is not an option, so `attacker.digest` does not cover it.
        digest=compute_digest([attacker.digest, init.digest, LATENT_STEP_SIZE]),
        variant={**attacker.variant, "init": format_list([str(resolve_path(p)) for p in paths])},
        surrogate_digests=tuple(dict.fromkeys(surrogate_digests)),
        training_images=init.training_images,
        components=(init, *init.components),
    )


def _prepare_attack(
    config: Mapping[str, Any], context: AttackContext, init: Attacker | None, hardware: Hardware
) -> PerturbFunction:
    # A new instance, so that its prepared state is freed after the pass.
    attack = build_attack(config)
    return create_perturb_function(attack, context, init.load(hardware) if init else None)
