"""A classifier on an intermediate feature map of a timm architecture."""

from typing import Any

import timm
from timm.layers import SelectAdaptivePool2d
from torch import Tensor, nn


class TruncatedClassifier(nn.Module):
    """Averages the feature map with timm's index `stage`, and applies a linear `head`.

    `options` are those of `timm.create_model`. With `num_classes=0`, it returns the averages.
    """

    def __init__(self, architecture: str, stage: int, num_classes: int, **options: Any) -> None:
        super().__init__()
        features: Any = timm.create_model(
            architecture, features_only=True, out_indices=(stage,), **options
        )
        (self.feature_count,) = features.feature_info.channels()
        self.features = features
        layout = getattr(features, "output_fmt", "NCHW")
        self.pool = SelectAdaptivePool2d(pool_type="avg", flatten=True, input_fmt=layout)
        self.head = nn.Linear(self.feature_count, num_classes) if num_classes else nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        (feature_map,) = self.features(images)
        return self.head(self.pool(feature_map))
