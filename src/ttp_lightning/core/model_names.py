"""Model names that are known without importing timm or torch."""

import difflib
from collections.abc import Iterable
from pathlib import Path

# The paper used torchvision's V1 weights. timm's untagged names often select other weights.
PAPER_MODELS = (
    *(f"resnet{depth}" for depth in (18, 50, 101, 152)),
    *(f"densenet{depth}" for depth in (121, 161, 169, 201)),
    *(f"vgg{depth}{suffix}" for depth in (11, 13, 16, 19) for suffix in ("", "_bn")),
    "wide_resnet50_2",
)
SHORT_NAMES = {
    **{name: f"{name}.tv_in1k" for name in PAPER_MODELS},
    "inception_v3": "inception_v3.tv_in1k",
    "mobilenet_v2": "mobilenetv2_100.ra_in1k",
    "pit_b": "pit_b_224.in1k",
    "visformer_s": "visformer_small.in1k",
    "vit_b16": "vit_base_patch16_224.augreg2_in21k_ft_in1k",
    "vit_s16": "vit_small_patch16_224.augreg_in21k_ft_in1k",
    "swin_t": "swin_tiny_patch4_window7_224.ms_in1k",
    "convnext_t": "convnext_tiny.fb_in1k",
    "dinov2_small": "vit_small_patch14_dinov2.lvd142m",
    "dinov2_base": "vit_base_patch14_dinov2.lvd142m",
}
ENSEMBLES = {
    "resnet_ens": ("resnet18", "resnet50", "resnet101", "resnet152"),
    "densenet_ens": ("densenet121", "densenet161", "densenet169", "densenet201"),
    "vgg_ens": ("vgg11_bn", "vgg13_bn", "vgg16_bn", "vgg19_bn"),
}
# The keys of models.published.PUBLISHED, which imports torch. A test keeps the two equal.
PUBLISHED_NAMES = (
    *("resnet50_sin", "resnet50_sin_in", "vgg16_sin", "resnet50_augmix"),
    *("resnet50_linf_eps0.5", "resnet50_linf_eps1.0", "resnet50_l2_eps0.1", "resnet50_l2_eps0.5"),
    *("moco_v1", "moco_v2", "moco_v2_200ep", "moco_v3", "moco_v3_vit_s", "moco_v3_vit_b"),
)
BUILT_IN_NAMES = (*SHORT_NAMES, *ENSEMBLES, *PUBLISHED_NAMES)
HUB_PREFIX = "hf:"


def is_custom_model(name: str) -> bool:
    """Whether `name` is a Hugging Face model or the path of a model card."""
    return name.startswith(HUB_PREFIX) or name.lower().endswith((".yaml", ".yml"))


def implies_imagenet(name: str) -> bool:
    """Whether `name` alone shows that the model's targets are ImageNet-1k classes."""
    is_tagged = name.endswith("in1k") and name.count(".") == 1 and "/" not in name
    return name in SHORT_NAMES or name in ENSEMBLES or is_tagged


def describe_unknown_model(name: str, timm_names: Iterable[str]) -> str:
    """Return the reason and the remedy for an unknown model, as text that follows `name`."""
    if "/" in name or Path(name).exists():
        return (
            f"is not a timm model. For a Hugging Face classifier write hf:{name}. "
            "Describe any other custom model in a card, FILE.yaml: see docs/own-models.md."
        )
    matches = difflib.get_close_matches(name, [*BUILT_IN_NAMES, *timm_names])
    hint = f"Did you mean {', '.join(matches)}?" if matches else "See timm.list_pretrained()."
    return f"is not a timm model with pretrained weights. {hint}"
