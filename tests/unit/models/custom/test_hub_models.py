"""Classifiers in the transformers format."""

import json
import sys

import pytest
import torch
from torchvision.transforms.functional import normalize, to_tensor

from tests.custom_task import CLASS_IMAGES, IMAGES, center_logits
from tests.factories import load_image
from ttp_lightning.core.errors import Unavailable, UserError
from ttp_lightning.models.custom.cards import get_custom_input_size
from ttp_lightning.models.registry import get_class_table_name, load_model


@pytest.mark.slow
def test_hub_model_loads_by_repository_id():
    import transformers

    name, image = "microsoft/resnet-50", load_image("coffee.png").resize((224, 224))
    assert get_class_table_name(f"hf:{name}") == "imagenet-1k"
    network = transformers.AutoModelForImageClassification.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    expected = network(**processor(image, do_resize=False, return_tensors="pt")).logits
    actual = load_model(f"hf:{name}")(to_tensor(image)[None])
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)


@pytest.mark.slow
def test_hub_model_reads_directory_classes_and_requires_head(tmp_path):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 32}
    config = transformers.ViTConfig(**sizes, id2label=dict(enumerate(CLASS_IMAGES)))
    network = transformers.ViTForImageClassification(config).eval()
    network.save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size=32, image_std=[0.1, 0.2, 0.3]).save_pretrained(tmp_path)
    name = f"hf:{tmp_path}"
    assert json.loads(get_class_table_name(name)) == ["café <b>", "no", "=space suit"]
    expected = center_logits(network(normalize(IMAGES, [0.5] * 3, [0.1, 0.2, 0.3])).logits)
    torch.testing.assert_close(load_model(name)(IMAGES), expected, atol=1e-4, rtol=0)
    assert get_custom_input_size([name]) == 32
    network.vit.save_pretrained(tmp_path)
    with pytest.raises(UserError, match="not a trained classifier"):
        load_model(name)


def test_hub_model_names_extra_if_transformers_is_missing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {"0": "cat", "1": "dog"}}))
    name, hint = f"hf:{tmp_path}", r"requires transformers.*pip install '\.\[huggingface\]'"
    with pytest.raises(Unavailable, match=hint):
        load_model(name)
    with pytest.raises(Unavailable, match=hint):
        get_custom_input_size([name])
