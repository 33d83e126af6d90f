"""The baselines' models and loader: fp32 eager PyTorch, with nothing frozen, folded or cached."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms

from ttp_lightning.core.budget import PAPER_BUDGET, Budget
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.models.generators.resnet import ResNetGenerator
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.models.registry import resolve_model_name
from ttp_lightning.models.smoothing import GaussianSmoothing

# The batch size of the authors' training code.
BATCH_SIZE = 20


class BaselineClassifier(nn.Sequential):
    """The pretrained timm model `name`, for images in [0, 1]."""

    def __init__(self, name: str) -> None:
        model = timm.create_model(resolve_model_name(name), pretrained=True)
        statistics = (model.pretrained_cfg[key] for key in ("mean", "std"))
        super().__init__(transforms.Normalize(*statistics), model)
        self.eval().to(Hardware.select().device)


class BaselinePerturber(nn.Module):
    """The paper's generator with the weights of `source`, in standard torch.nn layers."""

    def __init__(self, source: Perturber, budget: Budget = PAPER_BUDGET) -> None:
        super().__init__()
        config = source.design["generator"]
        self.generator = ResNetGenerator(config["width"], config["blocks"])
        self.generator.output = nn.Conv2d(config["width"], 3, 7, padding=3, padding_mode="reflect")
        for block in self.generator.blocks:
            block.dropout = nn.Dropout(config["dropout"])
        self.generator.load_state_dict(source.generator.state_dict())
        self.smoothing = GaussianSmoothing()
        self.eps = budget.radius
        self.to(Hardware.select().device)

    def forward(self, images: Tensor) -> Tensor:
        proposal = self.smoothing(self.generator(images))
        return proposal.clamp(images - self.eps, images + self.eps).clamp(0, 1)


def read_baseline_batches(paths: Sequence[Path]) -> Iterator[Tensor]:
    """Yield N × 3 × 224 × 224 batches in [0, 1], decoded in the main process."""
    transform = transforms.Compose(
        [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    )
    for batch_paths in batched(paths, BATCH_SIZE):
        images = [transform(Image.open(path).convert("RGB")) for path in batch_paths]
        yield torch.stack(images).to(Hardware.select().device)
