"""SGM, LinBP and CFM against reference computations."""

import pytest
import timm
import torch
from scipy import stats
from timm.models.densenet import DenseBlock
from torch import nn
from torch.nn.functional import conv2d, conv_transpose2d

from tests.unit.attacks.factories import wrap_network
from ttp_lightning.attacks.model_changes import CleanFeatureMixup, LinearBackward, SkipGradient
from ttp_lightning.core.errors import UserError
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.folding import fold_batch_norms
from ttp_lightning.models.frozen import FrozenModel


class TwoBlocks(nn.Module):
    def __init__(self, block_type):
        super().__init__()
        self.layer3 = nn.Sequential(*(block_type(8, 8 // block_type.expansion) for _ in range(2)))

    def forward(self, features):
        return self.layer3(features)


def compute_reference_gradient(block, features, upstream, decay, linear):
    """Backpropagate `upstream` through one residual block whose BatchNorm is folded."""
    layers = [layer for layer in block.children() if isinstance(layer, nn.Conv2d)]
    masks, hidden = [], features
    for layer in layers[:-1]:
        hidden = conv2d(hidden, layer.weight, layer.bias, padding=layer.padding).relu()
        masks.append(hidden > 0)
    upstream = upstream * (layers[-1](hidden) + features > 0)
    exact = unmasked = upstream
    for layer, mask in zip(reversed(layers), [*reversed(masks), 1], strict=True):
        exact = conv_transpose2d(exact, layer.weight, padding=layer.padding) * mask
        unmasked = conv_transpose2d(unmasked, layer.weight, padding=layer.padding)
    norm_ratios = exact.flatten(1).norm(dim=1) / unmasked.flatten(1).norm(dim=1)
    return upstream + decay * (unmasked * norm_ratios.view(-1, 1, 1, 1) if linear else exact)


@pytest.mark.parametrize(
    "block_type", [timm.models.resnet.BasicBlock, timm.models.resnet.Bottleneck]
)
@pytest.mark.parametrize("change", [SkipGradient(0.3), LinearBackward("layer3.1", 0.3)])
def test_sgm_and_linbp_match_reference_gradients(block_type, change):
    torch.manual_seed(1)
    network = TwoBlocks(block_type).eval()
    features, upstream = torch.randn(2, 2, 8, 5, 5)
    fold_batch_norms(network, features)
    model = Ensemble([FrozenModel(network, "blocks", (0.0,) * 8, (1.0,) * 8)])
    first, second = network.layer3
    is_linear = isinstance(change, LinearBackward)
    inner_gradient = compute_reference_gradient(second, first(features), upstream, 0.3, is_linear)
    expected = compute_reference_gradient(first, features, inner_gradient, 1.0, linear=False)
    baseline = model(features.requires_grad_())
    with change.modify_model(model, features):
        changed = model(features)
        (gradient,) = torch.autograd.grad(changed, features, upstream)
    torch.testing.assert_close(changed, baseline)
    torch.testing.assert_close(gradient, expected)
    restored, exact = (
        torch.autograd.grad(y, features, upstream) for y in (model(features), baseline)
    )
    assert torch.equal(restored[0], exact[0])
    assert not torch.allclose(gradient, exact[0], atol=1e-3)


def test_sgm_scales_the_gradient_of_a_dense_layer():
    torch.manual_seed(0)
    model = Ensemble([FrozenModel(DenseBlock(1, 3, 2, 4), "dense", (0.0,) * 3, (1.0,) * 3)])
    images, upstream = torch.randn(1, 3, 4, 4).requires_grad_(), torch.randn(1, 7, 4, 4)
    (exact,) = torch.autograd.grad(model(images), images, upstream)
    with SkipGradient(0.25).modify_model(model, images):
        (scaled,) = torch.autograd.grad(model(images), images, upstream)
    torch.testing.assert_close(scaled, upstream[:, :3] + 0.25 * (exact - upstream[:, :3]))


@pytest.mark.parametrize("change", [SkipGradient(), LinearBackward()])
def test_model_change_rejects_a_model_without_residual_branches(change):
    with pytest.raises(UserError, match="defined for"):
        change.check(wrap_network(nn.Conv2d(3, 3, 1)))


def test_cfm_mixes_shuffled_clean_features_into_deep_layers_only():
    torch.manual_seed(0)
    shallow, deep = wrap_network(nn.Conv2d(3, 400, 2, 2)), wrap_network(nn.Conv2d(3, 400, 4, 4))
    clean, other = torch.rand(1, 3, 8, 8), torch.rand(1, 3, 8, 8)
    baseline = [model(other) for model in (shallow, deep)]
    with CleanFeatureMixup(probability=1).modify_model(shallow, clean):
        assert torch.equal(shallow(other), baseline[0])
    clean_offset = deep(clean) - baseline[1]
    with CleanFeatureMixup(probability=1).modify_model(deep, clean):
        mixed_offset = deep(other) - baseline[1]
    ratios = (mixed_offset * clean_offset).sum(
        dim=(2, 3), keepdim=True
    ) / clean_offset.square().sum((2, 3), keepdim=True)
    torch.testing.assert_close(mixed_offset, ratios * clean_offset)
    assert stats.kstest(ratios.flatten(), stats.uniform(0, 0.75).cdf).pvalue > 0.01
    with CleanFeatureMixup().modify_model(deep, clean):
        mixed_count = sum(not torch.equal(deep(other), baseline[1]) for _ in range(500))
    assert mixed_count == pytest.approx(50, abs=20)
