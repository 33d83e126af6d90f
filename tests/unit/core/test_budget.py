import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ttp_lightning.core.budget import Budget, to_unit_range
from ttp_lightning.core.errors import UserError

ALL_LEVELS = torch.arange(256, dtype=torch.uint8).view(1, 1, 16, 16)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("eps", [1, 10, 16, 32, 255])
@pytest.mark.parametrize("sign", [-1, 1])
def test_project_limits_saturated_perturbation_to_exact_budget(dtype, eps, sign):
    budget, clean = Budget(eps), to_unit_range(ALL_LEVELS)
    projected = budget.project(torch.full_like(clean, 2 * sign, dtype=dtype), clean)
    expected = (ALL_LEVELS.int() + sign * eps).clamp(0, 255)
    assert torch.equal(budget.quantize(projected, ALL_LEVELS).int(), expected)
    assert (projected - clean).abs().max() <= eps / 255 + 1e-6


@given(st.integers(1, 255), st.integers(0, 1000))
def test_quantize_enforces_budget_without_projection(eps, seed):
    unbounded = torch.randn(ALL_LEVELS.shape, generator=torch.Generator().manual_seed(seed))
    perturbation = Budget(eps).quantize(unbounded, ALL_LEVELS).int() - ALL_LEVELS.int()
    assert perturbation.abs().max() <= eps


def test_quantize_rejects_nan():
    with pytest.raises(UserError, match="not finite"):
        Budget(16).quantize(torch.full(ALL_LEVELS.shape, torch.nan), ALL_LEVELS)


@pytest.mark.parametrize("eps", [0, -4, 256, 7.5, "16/255", True, float("nan"), [16]])
def test_parse_rejects_invalid_level_count(eps):
    with pytest.raises(UserError, match="8-bit levels"):
        Budget.parse(eps)
