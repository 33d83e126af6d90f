"""The paper's models that timm does not host: stylized, AugMix, adversarially trained and MoCo."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from ttp_lightning.core.trust import Trust
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.weights.state_dicts import load_matching_weights, rename_layers
from ttp_lightning.models.weights.weight_files import WeightFile

STYLIZED_URL = "https://bitbucket.org/robert_geirhos/texture-vs-shape-pretrained-models/raw"
ROBUST_REPOSITORY = "madrylab/robust-imagenet-models"
MOCO_URL = "https://dl.fbaipublicfiles.com"
# timm implements VGG's linear layers as convolutions.
VGG_HEAD_LAYERS = {
    "classifier.0": "pre_logits.fc1",
    "classifier.3": "pre_logits.fc2",
    "classifier.6": "head.fc",
}


@dataclass(frozen=True)
class PublishedModel:
    """A timm `architecture`, built with `arguments`, whose weights are in `file`.

    `weights_key` selects the network if the file holds several. `projection` names the projection
    head of a self-supervised model. It is dropped, so the outputs are the features before it.
    """

    architecture: str
    file: WeightFile
    weights_key: str | None = None
    projection: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def build_network(self) -> nn.Module:
        """Return the architecture with random weights."""
        class_count = 0 if self.projection else 1000
        return timm.create_model(self.architecture, num_classes=class_count, **self.arguments)

    def load(self, name: str, trust: Trust) -> FrozenModel:
        """Return the pretrained model under `name`, downloading the file on first use."""
        checkpoint = self.file.read(trust, [name])
        if self.projection:
            projection = re.compile(rf"(^|\.){self.weights_key}\.{self.projection}\.")
            checkpoint = {k: v for k, v in checkpoint.items() if not projection.search(k)}
        if self.architecture.startswith("vgg"):
            checkpoint = _convert_vgg_head(checkpoint)
        network = self.build_network()
        error_prefix = f"{self.file.path} does not hold the weights of {name}"
        load_matching_weights(network, checkpoint, error_prefix, self.weights_key)
        return FrozenModel(network, name, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)


def _convert_vgg_head(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    converted = dict(checkpoint)
    for key, value in checkpoint.items():
        if key.endswith("classifier.0.weight") and value.shape[1:] == (512 * 7 * 7,):
            converted[key] = value.unflatten(1, (512, 7, 7))
        elif key.endswith("classifier.3.weight"):
            converted[key] = value[..., None, None]
    return rename_layers(converted, VGG_HEAD_LAYERS)


def _define_moco(run_name: str) -> PublishedModel:
    file = WeightFile.from_url(
        f"{MOCO_URL}/moco/moco_checkpoints/{run_name}/{run_name}_pretrain.pth.tar"
    )
    return PublishedModel("resnet50", file, "encoder_q", "fc")


def _define_moco_v3(
    run_name: str, architecture: str, projection: str, **arguments: Any
) -> PublishedModel:
    file = WeightFile.from_url(f"{MOCO_URL}/moco-v3/{run_name}/{run_name}.pth.tar")
    return PublishedModel(architecture, file, "base_encoder", projection, arguments)


PUBLISHED = {
    "resnet50_sin": PublishedModel(
        "resnet50",
        WeightFile.from_url(
            f"{STYLIZED_URL}/6f41d2e86fc60566f78de64ecff35cc61eb6436f"
            "/resnet50_train_60_epochs-c8e5653e.pth.tar"
        ),
    ),
    "resnet50_sin_in": PublishedModel(
        "resnet50",
        WeightFile.from_url(
            f"{STYLIZED_URL}/60b770e128fffcbd8562a3ab3546c1a735432d03"
            "/resnet50_train_45_epochs_combined_IN_SF-2a0d100e.pth.tar"
        ),
    ),
    "vgg16_sin": PublishedModel(
        "vgg16",
        WeightFile(
            "vgg16_train_60_epochs_lr0.01-6c6fcc9f.pth.tar",
            "https://drive.google.com/drive/folders/1A0vUWyU6fTuc-xWgwQQeBvzbwi6geYQK",
            direct=False,
        ),
    ),
    "resnet50_augmix": PublishedModel(
        "resnet50",
        WeightFile(
            "resnet50_augmix.pth.tar",
            "https://drive.google.com/file/d/1z-1V3rdFiwqSECz7Wkmn4VJVefJGJGiF",
            direct=False,
        ),
    ),
    **{
        name: PublishedModel("resnet50", WeightFile.from_hub(ROBUST_REPOSITORY, f"{name}.ckpt"))
        for budget in ("linf_eps0.5", "linf_eps1.0", "l2_eps0.1", "l2_eps0.5")
        for name in [f"resnet50_{budget}"]
    },
    "moco_v1": _define_moco("moco_v1_200ep"),
    "moco_v2": _define_moco("moco_v2_800ep"),
    "moco_v2_200ep": _define_moco("moco_v2_200ep"),
    "moco_v3": _define_moco_v3("r-50-1000ep", "resnet50", "fc"),
    # timm's ViT-S has six heads, and would load these weights without an error.
    "moco_v3_vit_s": _define_moco_v3(
        "vit-s-300ep",
        "vit_small_patch16_224",
        "head",
        num_heads=12,
        dynamic_img_size=True,
        dynamic_img_pad=True,
    ),
    "moco_v3_vit_b": _define_moco_v3(
        "vit-b-300ep", "vit_base_patch16_224", "head", dynamic_img_size=True, dynamic_img_pad=True
    ),
}
