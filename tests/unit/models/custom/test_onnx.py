"""ONNX model cards, and the display names of cards."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from tests.custom_task import IMAGES, write_card
from ttp_lightning.core.errors import UserError
from ttp_lightning.models.custom.cards import get_display_name
from ttp_lightning.models.identity import compute_model_identity
from ttp_lightning.models.registry import load_model

WEIGHTS = np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32)
CHANNEL_MEANS = ((IMAGES - 0.5) / 0.25).mean(dim=(2, 3))


def write_onnx_card(
    directory, shape=("N", 3, 32, 32), activation="Identity", weights=WEIGHTS, **entries
):
    """Write a model that computes `activation`(channel means @ `weights`)."""
    nodes = [
        helper.make_node(
            "ReduceMean", ["x"], ["means"], axes=[1, 2] if shape[-1] == 3 else [2, 3], keepdims=0
        ),
        helper.make_node("MatMul", ["means", "weights"], ["scores"]),
        helper.make_node(activation, ["scores"], ["y"]),
    ]
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
    initializers = [numpy_helper.from_array(weights, "weights")]
    graph = helper.make_graph(nodes, "classifier", inputs, outputs, initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, directory / "model.onnx")
    return write_card(directory / "card.yaml", onnx="model.onnx", **entries)


@pytest.mark.parametrize("activation", ["Identity", "Softmax"])
@pytest.mark.parametrize(
    "shape", [("N", 3, 32, 32), (1, 3, 32, 32), (2, 3, 32, 32), ("N", 32, 32, 3)]
)
def test_probabilities_match_formula(tmp_path, shape, activation):
    model = load_model(write_onnx_card(tmp_path, shape, activation))
    expected = (CHANNEL_MEANS @ torch.from_numpy(WEIGHTS)).softmax(1)
    torch.testing.assert_close(model(IMAGES).softmax(1), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("activation", ["Identity", "Sigmoid"])
def test_single_output_is_score_of_second_class(tmp_path, activation):
    weights = WEIGHTS[:, :1].copy()
    card = write_onnx_card(tmp_path, activation=activation, weights=weights, classes=["a", "b"])
    expected = (CHANNEL_MEANS @ torch.from_numpy(weights))[:, 0].sigmoid()
    actual = load_model(card)(IMAGES).softmax(1)[:, 1]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_identity_depends_on_weights_and_not_on_name(tmp_path):
    identities = [
        compute_model_identity(load_model(write_onnx_card(tmp_path, **options)))
        for options in ({}, {"name": "Pets"}, {"weights": -WEIGHTS})
    ]
    assert identities[0] == identities[1] != identities[2]


def test_gradient_request_raises_user_error(tmp_path):
    with pytest.raises(UserError, match="not a surrogate"):
        load_model(write_onnx_card(tmp_path))(IMAGES.clone().requires_grad_())


def test_invalid_model_raises_user_error(tmp_path):
    with pytest.raises(UserError, match="Check size and channels"):
        load_model(write_onnx_card(tmp_path, size=48))
    with pytest.raises(UserError, match="four dimensions"):
        load_model(write_onnx_card(tmp_path, shape=("N", 32, 3)))
    (tmp_path / "model.onnx").write_text("not a model")
    with pytest.raises(UserError, match="could not be loaded"):
        load_model(str(tmp_path / "card.yaml"))


def test_display_name_has_no_directory(tmp_path):
    assert get_display_name(write_onnx_card(tmp_path)) == "card"
    assert get_display_name(write_onnx_card(tmp_path, name="Pets <v2>")) == "Pets <v2>"
    assert get_display_name(str(tmp_path / "missing.yaml")) == "missing"
    assert get_display_name(f"hf:{tmp_path}/local") == "local"
    assert get_display_name("hf:owner/model") == "hf:owner/model"
