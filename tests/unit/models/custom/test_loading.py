"""Loading cards with various inputs, outputs and factories."""

import os
import sys

import pytest
import timm
import torch
import yaml
from torch import nn
from torchvision.transforms.functional import rgb_to_grayscale, to_tensor

from tests.factories import load_image, load_image_batch
from ttp_lightning.core.errors import NotTrusted, UserError
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.models.custom.cards import get_custom_input_size, read_card
from ttp_lightning.models.registry import load_model

IMAGES = load_image_batch("coffee.png", "chelsea.png", "astronaut.png", size=32).contiguous()
MEANS = IMAGES.mean(dim=(2, 3))

FACTORY = """
import torch
{imports}

class Net(torch.nn.Module):
    def forward(self, x):
        means = x.mean(dim=(2, 3))
        {body}
"""


def write_card(directory, **entries):
    directory.mkdir(exist_ok=True)
    (directory / "card.yaml").write_text(yaml.safe_dump({"classes": list("abc")} | entries))
    return str(directory / "card.yaml")


def write_factory_card(directory, body, imports="", **entries):
    defaults = {"factory": "model:Net", "size": 32, "mean": [0] * 3, "std": [1] * 3}
    card = write_card(directory, **defaults | entries)
    (directory / "model.py").write_text(FACTORY.format(body=body, imports=imports))
    return card


def assert_same_probabilities(actual, expected):
    torch.testing.assert_close(actual.softmax(1), expected.softmax(1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "outputs",
    [
        "means, x.flatten(1)",
        "[x.flatten(1), None, means]",
        "means, -means",
        "means.argmax(1), means.softmax(1)",
        "{'aux': -means, 'out': means}",
        "{'other': -means, 'logits': means}",
        "means[..., None, None]",
        "means.squeeze()",
    ],
)
def test_card_selects_logits_from_structured_outputs(tmp_path, outputs):
    model = load_model(write_factory_card(tmp_path, f"return {outputs}"), trust=True)
    assert_same_probabilities(model(IMAGES), MEANS)
    assert_same_probabilities(model(IMAGES[:1]), MEANS[:1])


@pytest.mark.parametrize("conversion", ["", ".squeeze()", ".sigmoid()", ".sigmoid().flatten()"])
def test_card_accepts_one_output_for_two_classes(tmp_path, conversion):
    # On the random probe images this logit lies within [0, 1].
    body = f"return (means[:, :1] - means[:, 2:] + 0.3){conversion}"
    model = load_model(write_factory_card(tmp_path, body, classes=["a", "b"]), trust=True)
    expected = (MEANS[:, 0] - MEANS[:, 2] + 0.3).sigmoid()
    torch.testing.assert_close(model(IMAGES).softmax(1)[:, 1], expected)


@pytest.mark.parametrize(
    ("outputs", "reason"),
    [
        ("means[:, :1].clamp(0, 1)", "logit or a probability"),
        ("x.flatten(1), means", r"shape \[3072\] and \[3\]"),
        ("means[:, :2] * torch.nan", "NaN"),
    ],
)
def test_card_rejects_uninterpretable_outputs(tmp_path, outputs, reason):
    card = write_factory_card(tmp_path, f"return {outputs}", classes=["a", "b"], channels=3)
    with pytest.raises(UserError, match=reason):
        load_model(card, trust=True)


@pytest.mark.parametrize("entries", [{"channels": 1}, {}])
def test_timm_card_loads_grayscale_single_logit_model(tmp_path, entries):
    network = timm.create_model("test_resnet", in_chans=1, num_classes=1).eval()
    torch.save(network.state_dict(), tmp_path / "weights.pth")
    entries = entries | {"classes": ["a", "b"], "size": 32, "mean": [0.4], "std": 0.2}
    model = load_model(write_card(tmp_path, timm="test_resnet", weights="weights.pth", **entries))
    expected = network((rgb_to_grayscale(IMAGES) - 0.4) / 0.2)[:, 0]
    logits = model.optimize_for(Hardware(torch.device("cpu"), False))(IMAGES)
    torch.testing.assert_close(logits[:, 1] - logits[:, 0], expected, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_exported_card_loads_grayscale_model_with_tuple_output(tmp_path):
    class Net(nn.Conv2d):
        def forward(self, images):
            return images.flatten(1), super().forward(images).flatten(1)

    network, gray = Net(1, 3, 32), rgb_to_grayscale(IMAGES)
    torch.export.save(torch.export.export(network, (gray[:2],)), tmp_path / "model.pt2")
    card = write_card(tmp_path, exported="model.pt2", size=32, mean=0, std=1)
    model = load_model(card, trust=tmp_path / "model.pt2")
    assert_same_probabilities(model(IMAGES), network(gray)[1])
    (tmp_path / "model.pt2").write_text("<html></html>")
    with pytest.raises(UserError, match="HTML page"):
        load_model(card)


@pytest.mark.slow
def test_hub_model_loads_grayscale_directory(tmp_path):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 32}
    config = transformers.ViTConfig(**sizes, num_channels=1, id2label=dict(enumerate("abc")))
    network = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(size=32, image_mean=[0.3], image_std=[0.2])
    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    image = load_image("coffee.png").resize((32, 32)).convert("L")
    expected = network(**processor(image, return_tensors="pt")).logits
    actual = load_model(f"hf:{tmp_path}")(to_tensor(image.convert("RGB"))[None])
    assert_same_probabilities(actual, expected)


def test_card_with_single_mean_keeps_rgb_input(tmp_path):
    body = "return (x - torch.zeros(3, 1, 1)).mean(dim=(2, 3))"
    model = load_model(write_factory_card(tmp_path, body, mean=0, std=1), trust=True)
    assert_same_probabilities(model(IMAGES), MEANS)


def test_read_card_rejects_duplicate_key(tmp_path):
    card = write_factory_card(tmp_path, "return means")
    with (tmp_path / "card.yaml").open("a") as file:
        file.write("'size': 64\n")
    with pytest.raises(UserError, match="duplicate key size"):
        read_card(card)


@pytest.mark.slow
def test_timm_card_resizes_whole_images_but_not_training_windows(tmp_path, resnet18):
    torch.save(resnet18.network.state_dict(), tmp_path / "weights.pth")
    entries = {"timm": "resnet18", "weights": "weights.pth", "classes": "imagenet-1k"}
    model = load_model(write_card(tmp_path, **entries, size=224))
    assert model.weights_digest == resnet18.weights_digest
    assert model.get_input_shape(32, 32) == model.get_input_shape(299, 299) == [224, 224]
    model.set_working_size(224)
    assert model.get_input_shape(112, 112) == [112, 112]


@pytest.mark.parametrize(("architecture", "expected"), [("inception_v3", 299), ("resnet18", None)])
def test_get_custom_input_size_defaults_to_architecture(tmp_path, architecture, expected):
    (tmp_path / "weights.pth").touch()
    card = write_card(tmp_path, timm=architecture, weights="weights.pth")
    assert get_custom_input_size([card]) == expected


def test_factory_requires_trust_in_same_card(tmp_path):
    first, second = (write_factory_card(tmp_path / name, "return means") for name in "ab")
    assert_same_probabilities(load_model(first, trust=[first])(IMAGES), MEANS)
    for trust in ([first], "false"):
        with pytest.raises(NotTrusted, match="does not name it" if trust != "false" else "runs"):
            load_model(second, trust)


@pytest.mark.parametrize(
    ("imports", "body"),
    [
        ("from layers.scale import SCALE", "return SCALE * means"),
        ("", "from layers.scale import SCALE; return SCALE * means"),
    ],
    ids=["at_import", "in_forward"],
)
def test_factories_with_same_module_names_are_isolated(tmp_path, imports, body):
    models, search_path = {}, sys.path.copy()
    for scale in (2, 3):
        card = write_factory_card(tmp_path / str(scale), body, imports)
        (tmp_path / f"{scale}/layers").mkdir()
        (tmp_path / f"{scale}/layers/scale.py").write_text(f"SCALE = {scale}")
        models[scale] = load_model(card, trust=True)
    for scale, model in models.items():
        assert_same_probabilities(model(IMAGES), scale * MEANS)
    assert sys.path == search_path
    assert not {"model", "layers"} & sys.modules.keys()


def test_factory_is_reloaded_after_edit_with_same_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setitem(sys.modules, "model", yaml)
    for scale in (2, 3):
        card = write_factory_card(tmp_path, f"return {scale} * means")
        os.utime(tmp_path / "model.py", (1e9, 1e9))
        assert_same_probabilities(load_model(card, trust=True)(IMAGES), scale * MEANS)
    assert sys.modules["model"] is yaml
