"""Scaling a timm model's residual branches."""

from torch import Tensor, nn

# timm's blocks pass each residual branch through one of these attributes before the addition.
STOCHASTIC_DEPTH_ATTRIBUTES = ("drop_path", "drop_path1", "drop_path2")


class Scale(nn.Module):
    """Multiplies its input by `factor`."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, features: Tensor) -> Tensor:
        return features * self.factor


def scale_branches(model: nn.Module, factor: float) -> None:
    """Multiply each residual branch by `factor`, in place. Models such as VGG have none."""
    if factor == 1:
        return
    for block in list(model.modules()):
        for attribute in STOCHASTIC_DEPTH_ATTRIBUTES:
            if isinstance(getattr(block, attribute, False), nn.Identity | None):
                setattr(block, attribute, Scale(factor))
