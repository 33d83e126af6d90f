"""Selection of layers by fractional depth."""

import torch

from ttp_lightning.attacks.features import resolve_layer_names
from ttp_lightning.models.registry import build_untrained_model, resolve_model_name


def test_resolve_layer_names_supports_each_architecture():
    depths = [0.31, 0.44, 0.56, 0.69, 0.81]
    with torch.device("meta"):
        layer_names = {
            name: resolve_layer_names(build_untrained_model(resolve_model_name(name)), depths)
            for name in ("resnet50", "densenet121", "vgg19_bn", "vit_b16", "convnext_atto")
        }
    assert layer_names["resnet50"] == ["layer2.1", "layer2.3", "layer3.1", "layer3.3", "layer3.5"]
    assert layer_names["densenet121"][1] == "features.denseblock2"
    assert layer_names["vgg19_bn"][1] == "features.22"
    assert layer_names["vit_b16"][1] == "blocks.4"
    assert layer_names["convnext_atto"][1] == "stages.2.blocks.0"
