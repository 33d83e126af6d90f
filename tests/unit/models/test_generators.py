"""The generator architectures and their layers."""

import numpy as np
import pytest
import torch

from ttp_lightning.models.generators.layers import BlockwiseConv2d, PackedDropout
from ttp_lightning.models.generators.pattern import PatternGenerator, Tile
from ttp_lightning.models.generators.resnet import ResNetGenerator


def test_resnet_generator_has_published_size():
    generator = ResNetGenerator()
    assert sum(parameter.numel() for parameter in generator.parameters()) == 7_841_411
    assert len(generator.state_dict()) == 104


def test_blockwise_conv2d_matches_conv2d():
    blockwise = BlockwiseConv2d(5, 3, 7).double()
    reference = torch.nn.Conv2d(5, 3, 7, padding=3, padding_mode="reflect").double()
    reference.load_state_dict(blockwise.state_dict())
    features = torch.randn(2, 5, 8, 12, dtype=torch.float64, requires_grad=True)

    def compute_output_and_gradients(layer):
        output = layer(features)
        return output, *torch.autograd.grad(output.sin().sum(), (features, *layer.parameters()))

    torch.testing.assert_close(
        compute_output_and_gradients(blockwise), compute_output_and_gradients(reference)
    )


@pytest.mark.parametrize("probability", [0.1, 0.5])
def test_packed_dropout_drops_features_independently(probability):
    torch.manual_seed(0)
    features = torch.ones(3, 5, 101, 101)
    output = PackedDropout(probability)(features)
    assert output.unique().tolist() == pytest.approx([0, 1 / (1 - probability)])
    dropped = (output == 0).transpose(0, 1).flatten(1).double()
    np.testing.assert_allclose(dropped.mean(dim=1), probability, atol=0.015)
    np.testing.assert_allclose(dropped.corrcoef(), np.eye(5), atol=0.03)
    assert torch.equal(PackedDropout(probability).eval()(features), features)


def test_tile_is_periodic():
    tile = Tile(16, chroma=1.0).eval()
    torch.nn.init.normal_(tile.levels[-1])
    before = tile(1, 40, 40).detach()
    tile.levels[-1].data = tile.levels[-1].roll((1, 1), (2, 3))
    torch.testing.assert_close(tile(1, 40, 40)[..., 4:, 4:], before[..., :-4, :-4])


def test_pattern_generator_initializes_tile_from_image():
    generator = PatternGenerator(8, chroma=1.0, gate=False, width=0, blocks=0, levels=[0.5]).eval()
    image = torch.rand(3, generator.tile_side, generator.tile_side)
    generator.initialize_tile(image)
    torch.testing.assert_close(generator(torch.rand(1, 3, 16, 16))[0], image.repeat(1, 2, 2))
    assert not generator.benefits_from_compile


def test_resnet_generator_declares_compilation_and_no_tile():
    generator = ResNetGenerator(width=1, blocks=0)
    assert generator.benefits_from_compile
    assert generator.tile_side is None
    with pytest.raises(NotImplementedError, match="no tile"):
        generator.initialize_tile(torch.zeros(3, 8, 8))
