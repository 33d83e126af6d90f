"""FDA's auxiliary models: binary classifiers of the target class on one layer's features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ttp_lightning.attacks.aim import AttackContext
from ttp_lightning.attacks.features import extract_image_features
from ttp_lightning.core.seeding import derive_seed
from ttp_lightning.core.tensor_cache import get_cache_path, load_tensors, save_tensors
from ttp_lightning.data.content_digests import compute_images_identity
from ttp_lightning.models.identity import compute_model_identity

# Increment it whenever the detector or its fitting changes, to invalidate cached detectors.
REVISION = 3
POOLED_SIZE = 7
HIDDEN_CHANNELS = 64
HALF_BATCH_SIZE = 16


def pool_features(features: Tensor) -> Tensor:
    """Pool N × C × H × W to N × C × 7 × 7, and tokens N × T × C to N × C × 7 × 1.

    The pooled features of a thousand images fit in memory.
    """
    if features.ndim == 3:
        return functional.adaptive_avg_pool2d(features.mT[..., None], (POOLED_SIZE, 1))
    return functional.adaptive_avg_pool2d(features, POOLED_SIZE)


class Detector(nn.Module):
    """Maps features with `channels` channels to target-class logits of shape (N,)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # These names are keys in the cached state dicts.
        self.norm = nn.BatchNorm2d(channels, affine=False)
        self.first = nn.Conv2d(channels, HIDDEN_CHANNELS, 1)
        self.second = nn.Conv2d(HIDDEN_CHANNELS, HIDDEN_CHANNELS, 3, padding=1)
        self.head = nn.Linear(HIDDEN_CHANNELS, 1)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.second(self.first(self.norm(pool_features(features))).relu()).relu()
        return self.head(hidden.mean(dim=(2, 3)))[:, 0]


def load_or_fit_detectors(
    aim: AttackContext, layers: Sequence[str], example_count: int, step_count: int
) -> list[Detector]:
    """Return one detector per layer, from the cache or newly fitted and cached.

    Fitting takes `step_count` steps on up to `example_count` target images and as many sources.
    """
    assert aim.images is not None and aim.images.targets is not None
    model = aim.model.members[0]
    image_sets = [
        images.take_sample(example_count, aim.seed)
        for images in (aim.images.targets, aim.images.sources)
    ]
    cache_key: list[object] = [REVISION, compute_model_identity(model), model.bf16]
    cache_key += [step_count, aim.seed, aim.size]
    cache_key += [compute_images_identity(images.samples) for images in image_sets]
    paths = {layer: get_cache_path("detectors", [*cache_key, layer]) for layer in layers}
    if missing_layers := [layer for layer in layers if not paths[layer].exists()]:
        features = [
            extract_image_features(model, images, aim.size, missing_layers, pool_features)
            for images in image_sets
        ]
        for layer, positive, negative in zip(missing_layers, *features, strict=True):
            torch.manual_seed(derive_seed(aim.seed, "detector", layer))
            save_tensors(paths[layer], _fit_detector(positive, negative, step_count).state_dict())
    detectors = []
    for weights in map(load_tensors, paths.values()):
        detectors.append(Detector(len(weights["norm.running_mean"])))
        detectors[-1].load_state_dict(weights)
    return [detector.to(model.mean.device).eval().requires_grad_(False) for detector in detectors]


@torch.enable_grad()
def _fit_detector(positive: Tensor, negative: Tensor, step_count: int) -> Detector:
    detector = Detector(positive.shape[1]).to(positive.device)
    optimizer = torch.optim.AdamW(detector.parameters(), lr=1e-3, weight_decay=0.05)
    labels = positive.new_tensor([1.0, 0.0]).repeat_interleave(HALF_BATCH_SIZE)
    for _ in range(step_count):
        halves = [
            features[torch.randint(len(features), (HALF_BATCH_SIZE,))]
            for features in (positive, negative)
        ]
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(detector(torch.cat(halves)), labels).backward()
        optimizer.step()
    return detector
