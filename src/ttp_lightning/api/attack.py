"""A per-image attack bound to its surrogates."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf
from torch import Tensor

from ttp_lightning.api.classifier import (
    Classifier,
    Model,
    copy_argument,
    get_shared_classes,
    infer_class_table,
)
from ttp_lightning.api.composition import compose_config, format_overrides, format_search_path
from ttp_lightning.api.generator import Generator, load_generator
from ttp_lightning.api.targets import Targets, parse_batch_targets, parse_target
from ttp_lightning.api.validation import (
    describe_value,
    parse_eps,
    parse_images,
    parse_labels,
    require_class_indices,
)
from ttp_lightning.attacks.aim import AttackContext, ImageAttack, require_per_image_support
from ttp_lightning.attacks.iterative import IterativeAttack
from ttp_lightning.core.classes import IMAGENET_1K, Target, get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.model_names import ENSEMBLES
from ttp_lightning.core.trust import Trust
from ttp_lightning.evaluation.attacker_loading import build_attack, get_init_paths
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.frozen import PAPER_SIZE


class Attack:
    """The per-image attack `method` on the surrogate `model`, within `eps` 8-bit levels.

    `method` is an ImageAttack, or the name of an `attack` config, whose keys `options` override.
    `model` is a name or a module that takes images in [0, 1], or a list of them. Without a
    `target`, each call must pass `targets`. An iterative attack starts from the output of the
    generator `init`. It copies `method`, because preparing a method stores the model in it.
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        method: ImageAttack | str,
        model: Model | Sequence[Model],
        target: int | str | None = None,
        eps: int = 16,
        *,
        init: Generator | str | Path | None = None,
        trust: Trust = False,
        config_dir: str | Path | None = None,
        **options: Any,
    ) -> None:
        self.eps = parse_eps(eps).levels
        self.method, config_init = _build_method(method, config_dir, options)
        self._description = f"attack={method}" if isinstance(method, str) else "This attack"
        self._needs_logits = getattr(self.method, "needs_logits", False)
        self._surrogates = _load_surrogates(model, trust)
        self.device = self._surrogates[0].device
        probe = torch.zeros(1, 3, PAPER_SIZE, PAPER_SIZE, device=self.device)
        for surrogate in self._surrogates if self._needs_logits else ():
            surrogate.require_classifier()
            # A model that needs another input size is validated by the first call instead.
            with suppress(UserError):
                if surrogate.class_count is None:
                    surrogate.compute_logits(probe)
        self.class_table, self.class_count = get_shared_classes(self._surrogates)
        self._target = None if target is None else parse_target(target, self._get_name_table())
        self.init = self._load_init(config_init if init is None else init, trust)
        ensemble = Ensemble([surrogate.model for surrogate in self._surrogates])
        self.method.check(ensemble)
        self.method.prepare(AttackContext(ensemble, self._resolve_context_target()))

    @property
    def target(self) -> int | None:
        """Read-only, because the method is prepared for it."""
        return self._target

    @torch.inference_mode(False)
    def __call__(
        self, images: Tensor, labels: Tensor | None = None, targets: Targets | None = None
    ) -> Tensor:
        """Perturb `images`, N × 3 × H × W in [0, 1]. The result is on their device.

        `labels` (N,) are their true classes. `targets`, one class or N, overrides `self.target`.
        """
        clean, budget = parse_images(images).detach().to(self.device), parse_eps(self.eps)
        labels = parse_labels(labels, clean)
        for surrogate in self._surrogates if self._needs_logits else ():
            if surrogate.class_table is None:  # A known classifier needs no validating pass.
                surrogate.compute_logits(clean[:1])
        _, self.class_count = get_shared_classes(self._surrogates)
        if targets is None and self.target is None:
            raise UserError("This Attack has no target. Pass targets=, or build it with target=.")
        requested: Any = self.target if targets is None else targets
        indices = parse_batch_targets(requested, len(clean), self._get_name_table()).to(self.device)
        self._require_class_indices(int(indices.max()), int(labels.max()))
        # A custom attack need not declare either optional parameter.
        arguments = {}
        if self.target is None or (indices != self.target).any():
            require_per_image_support(self.method, self._description)
            arguments["targets"] = indices
        if self.init is not None:
            require_same_classes(self.init, self.class_table, self.class_count, "surrogate")
            generator = self.init.copy_to(self.device, budget.levels)
            with torch.no_grad():
                arguments["start"] = generator(clean, indices if generator.targets else None)
        return self.method(clean, labels, budget, **arguments).to(images.device)

    def _get_name_table(self) -> str | None:
        return infer_class_table(self.class_table, self.class_count)

    def _resolve_context_target(self) -> Target | None:
        if self.target is None:
            require_per_image_support(self.method, f"{self._description}, which got no target=,")
            return None
        self._require_class_indices(self.target, 0)
        if self.class_table is not None:
            return get_class_table(self.class_table).targets[self.target]
        return Target(IMAGENET_1K, self.target, "", (str(self.target),))

    def _require_class_indices(self, max_target: int, max_label: int) -> None:
        if self.class_count is not None:
            require_class_indices("The model", self.class_count, max_target, max_label)

    def _load_init(self, init: Any, trust: Trust) -> Generator | None:
        if init is None:
            return None
        if not isinstance(self.method, IterativeAttack):
            raise UserError(f"init= needs an iterative attack, not {type(self.method).__name__}.")
        if not isinstance(init, Generator | str | Path):
            raise UserError(f"init must be one Generator or its path, not {describe_value(init)}.")
        generator = init if isinstance(init, Generator) else load_generator(init, trust=trust)
        require_same_classes(generator, self.class_table, self.class_count, "surrogate")
        if self.target is not None and generator.targets:
            generator.get_rows(self.target, 1)
        return generator.copy_to(self.device, self.eps)


def require_same_classes(
    attack: Generator | Attack, class_table: str | None, class_count: int | None, role: str
) -> None:
    """Raise UserError if a class index of `attack` may denote another class in the model `role`."""
    tables = {attack.class_table, class_table} - {None}
    if len(tables) > 1 or len({attack.class_count, class_count} - {None}) > 1:
        is_overridable = role == "victim" and attack.target is not None
        hint = " Pass the victim's index as target=." if is_overridable else ""
        raise UserError(
            f"The {type(attack).__name__}'s targets are among {attack.class_count} classes that "
            f"differ from the {role}'s {class_count}.{hint}"
        )


def _build_method(
    method: ImageAttack | str, config_dir: str | Path | None, options: Mapping[str, Any]
) -> tuple[ImageAttack, object]:
    """Return a new ImageAttack, and the `init` of its config or None."""
    if not isinstance(method, str):
        _require_image_attack(method)
        if options or config_dir is not None:
            name = next(iter(options), "config_dir")
            raise UserError(f'{name}= applies only to an attack given by name, such as "mim".')
        return copy_argument(method, "method"), None
    overrides = format_search_path(config_dir) + format_overrides("evaluate", {"attack": method})
    overrides += format_overrides("evaluate", {"attack": options})
    with compose_config("evaluate", overrides) as config:
        attack_config: Any = OmegaConf.to_container(config.attack, resolve=True)
    attack, paths = build_attack(attack_config), get_init_paths(attack_config)
    _require_image_attack(attack)
    return attack, paths[0] if len(paths) == 1 else paths or None


def _require_image_attack(method: ImageAttack) -> None:
    members = ("check", "prepare", "needs_target_images")
    is_complete = callable(method) and all(hasattr(method, member) for member in members)
    if isinstance(method, type) or not is_complete:
        raise UserError(
            'method must be a name such as "mim", or an ImageAttack such as '
            f"IterativeAttack(Logit()), not {describe_value(method)}."
        )
    if method.needs_target_images:
        raise UserError("This attack needs target images. Run it with the evaluate command.")


def _load_surrogates(model: Model | Sequence[Model], trust: Trust) -> list[Classifier]:
    items = model if isinstance(model, list | tuple) and model else [model]
    members = (m for i in items for m in (ENSEMBLES.get(i, [i]) if isinstance(i, str) else [i]))
    surrogates = [Classifier(member, "model", "auto", trust) for member in members]
    if len(devices := {str(surrogate.device) for surrogate in surrogates}) > 1:
        raise UserError(f"The models must be on one device, not on {', '.join(sorted(devices))}.")
    return surrogates
