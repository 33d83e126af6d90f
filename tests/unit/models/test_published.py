"""Third-party checkpoints, tested on synthetic files in their layouts."""

import pytest
import timm
import torch
import torchvision
from torch import nn
from torchvision.transforms.functional import normalize

from tests.factories import load_image_batch
from ttp_lightning.core.errors import NotTrusted, UserError
from ttp_lightning.models.published import PUBLISHED
from ttp_lightning.models.registry import (
    describe_missing_weights,
    load_model,
)

pytestmark = pytest.mark.slow

IMAGES = load_image_batch("coffee.png")
NORMALIZED = normalize(IMAGES, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def prefix_state_dict(prefix, network):
    return {prefix + name: tensor for name, tensor in network.state_dict().items()}


def save_to_cache(name, content, **save_options):
    path = PUBLISHED[name].file.path
    path.parent.mkdir(exist_ok=True)
    torch.save(content, path, **save_options)


def assert_same_outputs(name, network, trust=False):
    with torch.no_grad():
        expected = network.eval()(NORMALIZED)
    torch.testing.assert_close(load_model(name, trust)(IMAGES), expected, atol=1e-3, rtol=1e-3)
    # Free disk space: these files have up to 500 MB.
    PUBLISHED[name].file.path.unlink()


@pytest.fixture(scope="module")
def resnet50():
    network = torchvision.models.resnet50()
    network.load_state_dict(load_model("resnet50").network.state_dict())
    return network


def create_robust_checkpoint(network):
    statistics = {f"module.normalizer.new_{n}": torch.ones(3, 1, 1) for n in ("mean", "std")}
    weights = prefix_state_dict("module.model.", network) | prefix_state_dict(
        "module.attacker.model.", network
    )
    return {"model": weights | statistics, "optimizer": {}, "epoch": 90, "amp": None}


@pytest.mark.parametrize(
    ("name", "create_checkpoint"),
    [
        ("resnet50_sin", lambda network: {"state_dict": prefix_state_dict("module.", network)}),
        (
            "resnet50_augmix",
            lambda n: {"model": "resnet50", "state_dict": prefix_state_dict("module.", n)},
        ),
        ("resnet50_linf_eps0.5", create_robust_checkpoint),
    ],
)
def test_load_model_matches_torchvision_for_robust_resnets(resnet50, name, create_checkpoint):
    assert describe_missing_weights(name)
    save_to_cache(name, create_checkpoint(resnet50))
    assert describe_missing_weights(name) is None
    assert_same_outputs(name, resnet50)


def test_load_model_converts_stylized_vgg_head():
    with torch.device("meta"):
        network = torchvision.models.vgg16()
    torch.manual_seed(0)
    for parameter in network.to_empty(device="cpu").parameters():
        # Cheaper than 138 million random numbers, and all rows and columns are distinct.
        rows, columns = torch.randn(len(parameter)), torch.randn(parameter[0].numel())
        parameter.data = rows.outer(columns).sin_().view_as(parameter) * 2 / len(columns) ** 0.5
    weights = prefix_state_dict("features.module.", network.features) | prefix_state_dict(
        "classifier.", network.classifier
    )
    save_to_cache("vgg16_sin", {"state_dict": weights})
    assert_same_outputs("vgg16_sin", network)


@pytest.mark.parametrize(
    ("name", "encoder", "head"),
    [
        ("moco_v1", "module.encoder_q.", ["fc"]),
        ("moco_v2", "module.encoder_q.", ["fc.0", "fc.2"]),
        ("moco_v3", "module.base_encoder.", ["fc.0", "fc.1", "fc.3"]),
    ],
)
def test_load_model_returns_moco_features_before_projection(resnet50, name, encoder, head):
    weights = {k: v for k, v in prefix_state_dict(encoder, resnet50).items() if ".fc." not in k}
    weights |= {f"{encoder}{layer}.weight": torch.ones(2) for layer in head}
    weights |= dict.fromkeys(
        ["module.queue", "module.momentum_encoder.conv1.weight"], torch.ones(2)
    )
    key_encoder = prefix_state_dict("module.encoder_k.", resnet50)
    weights |= {key: value + 1 for key, value in key_encoder.items()}
    save_to_cache(name, {"epoch": 200, "arch": "resnet50", "state_dict": weights})
    assert_same_outputs(name, nn.Sequential(*list(resnet50.children())[:-1], nn.Flatten()))


def test_load_model_builds_moco_vit_s_with_twelve_heads():
    network = timm.models.VisionTransformer(embed_dim=384, num_heads=12, num_classes=0)
    for block in network.blocks:
        block.attn.qkv.weight.data *= 4
    head = {"module.base_encoder.head.0.weight": torch.ones(2)}
    save_to_cache(
        "moco_v3_vit_s", {"state_dict": prefix_state_dict("module.base_encoder.", network) | head}
    )
    assert_same_outputs("moco_v3_vit_s", network)


def test_load_model_rejects_file_with_other_tensor_names(resnet50):
    save_to_cache("moco_v2", {"state_dict": prefix_state_dict("module.backbone.", resnet50.layer1)})
    with pytest.raises(UserError, match="does not hold the weights of moco_v2"):
        load_model("moco_v2")


def test_load_model_reads_legacy_file_only_if_trusted_by_name(resnet50):
    name = "resnet50_sin"
    save_to_cache(
        name,
        {"state_dict": prefix_state_dict("module.", resnet50)},
        _use_new_zipfile_serialization=False,
    )
    with pytest.raises(NotTrusted, match=r"before 1\.6.*trust=resnet50_sin "):
        load_model(name)
    with pytest.raises(NotTrusted, match=r"trust=\[resnet50_sin_in,resnet50_sin\]"):
        load_model(name, trust="resnet50_sin_in")
    assert "before 1.6" in describe_missing_weights(name)
    assert describe_missing_weights(name, trust=[name]) is None
    assert_same_outputs(name, resnet50, trust=[name])
