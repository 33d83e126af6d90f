"""The purifiers against a functional reference, on random weights in the published layout."""

import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d, leaky_relu

from tests.factories import load_image_batch
from ttp_lightning.core.errors import NotTrusted, UserError
from ttp_lightning.defenses.registry import PURIFIERS, load_defense

CPU = torch.device("cpu")
PIXELS = (255 * load_image_batch("astronaut.png", "coffee.png", size=40)).round().to(torch.uint8)


def build_published_weights(name):
    shapes = {"conv_first": (64, 3), "trunk_conv" if name == "nrp" else "conv_last": (3, 64)}
    for block in range(23):
        if name == "nrp_resg":
            shapes |= {f"recon_trunk.{block}.conv{k}": (64, 64) for k in (1, 2)}
            continue
        for unit, k in np.ndindex(3, 5):
            layer = f"RRDB_trunk.{block}.RDB{unit + 1}.conv{k + 1}"
            shapes[layer] = (64 if k == 4 else 32, 64 + 32 * k)
    torch.manual_seed(0)
    weights = {
        f"{layer}.weight": 0.02 * torch.randn(*shape, 3, 3) for layer, shape in shapes.items()
    }
    return weights | {
        f"{layer}.bias": 0.02 * torch.randn(shape[0]) for layer, shape in shapes.items()
    }


def purify_reference(name, weights, images):
    def convolve(key, x):
        return conv2d(x, weights[f"{key}.weight"], weights[f"{key}.bias"], padding=1)

    x = convolve("conv_first", images)
    if name == "nrp_resg":
        x = leaky_relu(x, 0.1)
        for block in range(23):
            x = x + convolve(
                f"recon_trunk.{block}.conv2", convolve(f"recon_trunk.{block}.conv1", x).relu()
            )
        return convolve("conv_last", x)
    for block in range(23):
        h = x
        for unit in (1, 2, 3):
            features, prefix = [h], f"RRDB_trunk.{block}.RDB{unit}.conv"
            for k in (1, 2, 3, 4):
                features.append(leaky_relu(convolve(f"{prefix}{k}", torch.cat(features, 1)), 0.2))
            h = h + 0.2 * convolve(f"{prefix}5", torch.cat(features, 1))
        x = x + 0.2 * h
    return convolve("trunk_conv", x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "parameter_count"), [("nrp", 16_550_275), ("nrp_resg", 1_702_211)]
)
def test_purifier_loads_the_published_layout(name, parameter_count):
    weights, path = build_published_weights(name), PURIFIERS[name][1].path
    assert sum(tensor.numel() for tensor in weights.values()) == parameter_count
    path.parent.mkdir()
    torch.save(weights, path)
    pixels = PIXELS[..., :6, :7]
    expected = purify_reference(name, weights, pixels / 255)
    torch.testing.assert_close(load_defense(name, CPU)(pixels), expected, atol=1e-3, rtol=1e-3)

    torch.save(weights, path, _use_new_zipfile_serialization=False)
    with pytest.raises(NotTrusted, match=rf"before 1\.6.*trust={name} "):
        load_defense(name, CPU)
    for trust in (name, path.name, [str(path)]):
        actual = load_defense(name, CPU, trust)(pixels)
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)

    del weights["conv_first.bias"]
    torch.save(weights, path)
    with pytest.raises(UserError, match=r"conv_first\.bias"):
        load_defense(name, CPU)
