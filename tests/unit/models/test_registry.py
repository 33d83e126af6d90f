"""Resolving model names, and loading timm models."""

import pytest
import timm
import torch
from torchvision.transforms.functional import normalize

from tests.factories import load_image_batch
from ttp_lightning.models.registry import (
    format_model_name,
    load_model,
    resolve_model_name,
    resolve_model_names,
)


def test_resolve_model_name_pins_papers_weights():
    assert resolve_model_name("resnet50") == "resnet50.tv_in1k"
    assert resolve_model_name("vgg19_bn") == "vgg19_bn.tv_in1k"
    assert resolve_model_name("resnet50.a1_in1k") == "resnet50.a1_in1k"


def test_resolve_model_names_expands_ensemble():
    members = resolve_model_names(["vgg_ens", "vgg19_bn"])
    assert members == [f"vgg{depth}_bn.tv_in1k" for depth in (11, 13, 16, 19)]
    assert format_model_name(reversed(members)) == "vgg_ens"


@pytest.mark.slow
def test_load_model_matches_timm_for_inception_at_299_pixels():
    images = load_image_batch("coffee.png", size=299)
    reference = timm.create_model("inception_v3.tv_in1k", pretrained=True).eval()
    expected = reference(normalize(images, (0.5,) * 3, (0.5,) * 3))
    actual = load_model("inception_v3.tv_in1k")(images)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
