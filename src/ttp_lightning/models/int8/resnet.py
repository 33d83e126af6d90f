"""Converting a timm ResNet surrogate to int8."""

import torch
from timm.models.resnet import ResNet
from torch import Tensor, nn

from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.int8.stages import Int8Stages, is_supported_block
from ttp_lightning.models.int8.stem import Stem, is_supported_stem

STAGES = ("layer1", "layer2", "layer3", "layer4")


def supports_int8(model: FrozenModel) -> bool:
    """Return whether `model`, with BatchNorm already folded, can be converted to int8."""
    network = model.network
    if (
        not model.is_optimizable
        or type(network) is not ResNet
        or type(network.maxpool) is not nn.MaxPool2d
    ):
        return False
    # The blocks' input is quantized as unsigned, so it must come from a ReLU.
    return type(network.act1) is nn.ReLU and all(map(is_supported_block, _list_blocks(network)))


def convert_to_int8(model: FrozenModel, examples: Tensor, target_outputs: Tensor) -> None:
    """Convert a float32 `model` in place, and calibrate it on (N, 3, H, W) `examples`.

    Gradient scales are calibrated on the logits weighted by the mean softmax of `target_outputs`.
    """
    network = model.network
    assert isinstance(network, ResNet)
    stages = Int8Stages(_list_blocks(network))
    for name in STAGES:
        setattr(network, name, stages if name == STAGES[0] else nn.Identity())
    if is_supported_stem(network.conv1):
        network.set_submodule("conv1", Stem(network.get_submodule("conv1")))  # type: ignore[arg-type]
    with torch.enable_grad():
        outputs = model(examples.detach().requires_grad_())
        (outputs * target_outputs.softmax(dim=1).mean(dim=0)).sum().backward()


def _list_blocks(network: ResNet) -> list[nn.Module]:
    return [block for name in STAGES for block in network.get_submodule(name).children()]
