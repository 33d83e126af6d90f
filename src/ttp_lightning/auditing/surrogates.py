"""Fitting surrogates: a linear head on a truncated pretrained backbone, stored as a model card.

Nothing here receives a victim, so a surrogate cannot depend on a victim's weights or outputs.
"""

from dataclasses import dataclass
from pathlib import Path

import timm
import torch
import yaml
from safetensors.torch import save
from torch import Tensor
from torch.nn import functional

from ttp_lightning.attacks.noise import RandomSigns
from ttp_lightning.core.budget import Budget, to_unit_range
from ttp_lightning.core.classes import ClassTable
from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.errors import Unavailable, UserError, format_error
from ttp_lightning.core.files import write_bytes, write_text
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.core.progress import create_progress_bar
from ttp_lightning.core.seeding import derive_seed
from ttp_lightning.data.batch_reader import BatchReader
from ttp_lightning.data.content_digests import compute_images_identity
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.views import Warp
from ttp_lightning.models.custom.truncated import TruncatedClassifier
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.registry import format_model_name
from ttp_lightning.models.weights.timm_weights import fetch_weights, get_source_url

# Increment it whenever the same inputs give other weights, so that stored cards are not reused.
FITTING_REVISION = 2
# The last stage is specific to one model, and attacks on it transfer far less.
FEATURE_STAGE = -2
# Backbones downsample by this factor.
MIN_INPUT_SIZE = 32
BATCH_SIZE = 32
# Each image is seen unchanged, and then warped with noise, so the head ignores fragile features.
VIEW_COUNT = 3
VIEW_WARP = Warp(zoom=1.25, radians=0.15, shift=0.08)
VIEW_NOISE = Budget(6)
# A strong penalty keeps the head near the class means, which other models share.
WEIGHT_DECAY = 0.1
MAX_ITERATIONS = 100


def load_backbone(name: str, size: int) -> FrozenModel:
    """Return the timm model `name` up to FEATURE_STAGE, for images of `size` pixels."""
    config = timm.get_pretrained_cfg(name)
    assert config is not None
    size = config.input_size[-1] if config.fixed_input_size else max(size, MIN_INPUT_SIZE)
    try:
        network = TruncatedClassifier(
            name, FEATURE_STAGE, 0, pretrained=True, pretrained_cfg_overlay=fetch_weights(config)
        )
    except Exception as error:  # The download layers share no narrower base class.
        raise Unavailable(
            f"The backbone {name} could not be loaded: {format_error(error)}\nCheck that this "
            f"machine reaches {get_source_url(config)}, or set backbones= or discriminator=."
        ) from error
    return FrozenModel(network, name, config.mean, config.std, size, fixed_size=True)


def fit_linear_head(features: Tensor, labels: Tensor, class_count: int) -> tuple[Tensor, Tensor]:
    """Return the weight (classes × D) and bias of a logistic regression on `features` (N × D).

    It minimizes the class-balanced cross-entropy plus WEIGHT_DECAY · ‖W‖² / classes, on features
    that are standardized with the mean of their own variance and the median variance.
    """
    mean = features.mean(dim=0)
    # The median keeps an almost constant feature from being amplified.
    variances = (features - mean).square().mean(dim=0)
    scale = ((variances + variances.quantile(0.5)) / 2).sqrt().clamp(min=1e-6)
    inputs = (features - mean) / scale
    class_weights = 1 / labels.bincount(minlength=class_count).clamp(min=1)
    weight = features.new_zeros(class_count, features.shape[1], requires_grad=True)
    bias = features.new_zeros(class_count, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=MAX_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        logits = functional.linear(inputs, weight, bias)
        penalty = WEIGHT_DECAY * weight.square().sum() / class_count
        loss = functional.cross_entropy(logits, labels, class_weights.to(logits)) + penalty
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    unscaled_weight = weight.detach() / scale
    return unscaled_weight, bias.detach() - unscaled_weight @ mean


@dataclass(frozen=True)
class SurrogateFitter:
    """Fits surrogates to the labelled `images`, and stores their cards in `directory`."""

    images: ImageSet
    classes: ClassTable
    size: int
    crop: str
    seed: int
    hardware: Hardware
    directory: Path

    def get_card_path(self, backbone_name: str) -> Path:
        """Return a path that digests every input of the fit. It exists if the fit is stored."""
        samples = self.images.samples
        data = [compute_images_identity(samples), [sample.wnid for sample in samples]]
        options = [self.classes.name, self.size, self.crop, self.seed, FITTING_REVISION]
        digest = compute_digest([backbone_name, data, options])
        return self.directory / f"{backbone_name.partition('.')[0]}-{digest}.yaml"

    def fit_surrogate(self, backbone_name: str) -> str:
        """Return the path of the surrogate's card. A stored one is reused."""
        path = self.get_card_path(backbone_name)
        weights_path = path.with_suffix(".safetensors")
        if path.exists() and weights_path.exists():
            return str(path)
        backbone, class_count = load_backbone(backbone_name, self.size), len(self.classes.targets)
        weight, bias = fit_linear_head(*self._extract_features(backbone), class_count)
        state = {**backbone.network.state_dict(), "head.weight": weight, "head.bias": bias}
        state = {key: value.cpu().contiguous() for key, value in state.items()}
        write_bytes(weights_path, save(state))
        card = {
            "name": f"{format_model_name([backbone_name])} surrogate",
            "timm": backbone_name,
            "stage": FEATURE_STAGE,
            "weights": weights_path.name,
            "classes": [target.wnid for target in self.classes.targets],
            "size": backbone.size,
        }
        # Last, because the card marks the fit as finished.
        write_text(path, yaml.safe_dump(card, sort_keys=False, allow_unicode=True))
        return str(path)

    @torch.no_grad()
    def _extract_features(self, backbone: FrozenModel) -> tuple[Tensor, Tensor]:
        model, device = backbone.optimize_for(self.hardware), self.hardware.device
        crop = self.images.resolve_crop(self.crop)
        reader = BatchReader(self.images.samples, self.size, BATCH_SIZE, crop)
        torch.manual_seed(derive_seed(self.seed, "surrogate"))
        features: list[Tensor] = []
        labels: list[Tensor] = []
        title = f"Fitting {format_model_name([backbone.name])}"
        with create_progress_bar(title, len(reader)) as bar:
            for batch in reader:
                images = to_unit_range(batch.pixels.to(device))
                indices = [self.classes.by_wnid[str(s.wnid)].index for s in batch.samples]
                batch_labels = torch.tensor(indices, device=device)
                views = [
                    RandomSigns()(VIEW_WARP(images, self.size), batch_labels, VIEW_NOISE)
                    for _ in range(VIEW_COUNT - 1)
                ]
                features += map(model, [images, *views])
                labels += [batch_labels] * VIEW_COUNT
                bar.update()
        if not features:
            raise UserError(f"None of the {self.images} can be read, so no surrogate was fitted.")
        return torch.cat(features), torch.cat(labels)
