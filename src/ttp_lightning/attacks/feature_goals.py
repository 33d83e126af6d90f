"""Goals on intermediate features: AA (Inkawhich et al., 2019) and FDA (Inkawhich et al., 2020)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ttp_lightning.attacks.aim import AttackContext
from ttp_lightning.attacks.detectors import Detector, load_or_fit_detectors
from ttp_lightning.attacks.features import (
    extract_features,
    extract_image_features,
    resolve_layer_names,
)
from ttp_lightning.attacks.goals import Goal, Loss, compute_cross_entropy
from ttp_lightning.core.errors import UserError
from ttp_lightning.models.ensemble import Ensemble

# Functions of a detector's logit. The gradient of "bce", -log sigmoid, is about exp(-logit), so it
# vanishes within a few steps, once the logit is large.
DETECTOR_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "logit": torch.neg,
    "bce": lambda logits: functional.softplus(-logits),
}


def _resolve_layers(model: Ensemble, layers: Sequence[str | float]) -> list[str]:
    if len(model.members) > 1:
        raise UserError(
            f"An attack on intermediate features takes one discriminator, not {len(model.members)}."
        )
    return resolve_layer_names(model.members[0], layers)


@dataclass
class ActivationMatching(Goal):
    """AA: ‖f(x) − f(t)‖₂, where f is the output of `layer`.

    Of `candidates` target images, t is the one whose features are farthest from the clean image's.
    """

    layer: str | float = 0.44
    candidates: int = 100
    needs_logits = False
    needs_target_images = True

    def check(self, model: Ensemble) -> None:
        _resolve_layers(model, [self.layer])

    def prepare(self, aim: AttackContext) -> None:
        self.aim = aim
        self.layer_names = _resolve_layers(aim.model, [self.layer])
        self.model = aim.model.members[0]
        # The features of one class take 160 MB on ResNet-50, so only the last class is cached.
        self._cached_features: dict[int, Tensor] = {}
        if aim.target is not None:
            self._get_candidate_features(aim.target.index)

    def loss_for(self, clean: Tensor, labels: Tensor, targets: Tensor | None = None) -> Loss:
        indices = self.aim.resolve_targets(targets, clean)
        clean_features = self._extract_features(clean)
        farthest_features = torch.empty_like(clean_features)
        for index in indices.unique().tolist():
            candidates, has_target = self._get_candidate_features(index), indices == index
            distances = torch.cdist(clean_features[has_target], candidates)
            farthest_features[has_target] = candidates[distances.argmax(dim=1)]
        return lambda images: (self._extract_features(images) - farthest_features).norm(dim=1)

    def _get_candidate_features(self, class_index: int) -> Tensor:
        if class_index not in self._cached_features:
            aim = self.aim
            images = aim.images.targets if aim.images else aim.images_by_class[class_index]
            assert images is not None
            candidates = images.take_sample(self.candidates, aim.seed)
            (features,) = extract_image_features(
                self.model, candidates, aim.size, self.layer_names, torch.nn.Flatten()
            )
            self._cached_features = {class_index: features}
        return self._cached_features[class_index]

    def _extract_features(self, images: Tensor) -> Tensor:
        return extract_features(self.model, images, self.layer_names)[0].flatten(1)


@dataclass
class FeatureDistribution(Goal):
    """FDA: mean(L(D(f)) − `disruption` · ‖f − f₀‖₂ / ‖f₀‖₂) + `classifier` · cross-entropy.

    The mean is over `layers`, f and f₀ are a layer's adversarial and clean features, and L is
    `detector_loss`. Each detector D is fitted for `fitting_steps` steps on `examples` target
    images and as many source images. It models one class, so FDA has no per-image targets.
    """

    layers: Sequence[str | float]
    disruption: float = 1e-6
    classifier: float = 0.0
    examples: int = 500
    fitting_steps: int = 200
    detector_loss: str = "logit"
    needs_target_images = True

    def __post_init__(self) -> None:
        if not self.layers or min(self.examples, self.fitting_steps) < 1:
            raise UserError(
                "layers must not be empty, and examples and fitting_steps must be 1 or more."
            )
        if self.detector_loss not in DETECTOR_LOSSES:
            raise UserError(f"detector_loss must be logit or bce, not {self.detector_loss!r}.")
        self.needs_logits = self.classifier != 0

    def check(self, model: Ensemble) -> None:
        _resolve_layers(model, self.layers)

    def prepare(self, aim: AttackContext) -> None:
        self.aim = aim
        self.layer_names = _resolve_layers(aim.model, self.layers)
        self.detectors = load_or_fit_detectors(
            aim, self.layer_names, self.examples, self.fitting_steps
        )

    def loss_for(self, clean: Tensor, labels: Tensor) -> Loss:
        model, targets = self.aim.model.members[0], self.aim.resolve_targets(None, clean)
        clean_features = extract_features(model, clean, self.layer_names)

        def compute_loss(images: Tensor) -> Tensor:
            outputs = extract_features(model, images, self.layer_names, self.needs_logits)
            layer_losses = map(self._compute_layer_loss, self.detectors, outputs, clean_features)
            total = torch.stack(list(layer_losses)).mean(dim=0)
            if not self.needs_logits:
                return total
            return total + self.classifier * compute_cross_entropy(outputs[-1], targets)

        return compute_loss

    def _compute_layer_loss(self, detector: Detector, features: Tensor, clean: Tensor) -> Tensor:
        loss = DETECTOR_LOSSES[self.detector_loss](detector(features))
        distance = (features - clean).flatten(1).norm(dim=1)
        return loss - self.disruption * distance / clean.flatten(1).norm(dim=1).clamp(min=1e-12)
