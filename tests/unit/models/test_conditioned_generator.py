"""The class-conditioned pattern generator, and the batched roll of its tile."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from ttp_lightning.core.errors import UserError
from ttp_lightning.models.generators.pattern import Tile
from ttp_lightning.models.perturber import Perturber

CONFIG = {
    **{"architecture": "pattern", "tile": 8, "chroma": 0.8, "gate": True},
    **{"network": "mixing", "width": 2, "blocks": 1, "conditioned": True},
}


def create_perturber(row_count, **overrides):
    torch.manual_seed(0)
    perturber = Perturber(CONFIG | overrides, None, "tanh", row_count).eval()
    for parameter in perturber.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return perturber


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.append(str(operator))
        return operator(*args, **(kwargs or {}))


@given(seed=st.integers(0, 1000), batch_size=st.integers(1, 5))
def test_tile_rolls_each_image_like_torch_roll(seed, batch_size):
    tile = Tile(8, chroma=1.0, levels=[1.0])
    torch.manual_seed(seed)
    values = torch.nn.init.normal_(tile.levels[0]).detach()
    torch.manual_seed(seed)
    offsets = torch.randint(8, (batch_size, 2)).tolist()
    expected = torch.cat([values.roll(offset, (2, 3)) for offset in offsets]).repeat(1, 1, 2, 2)
    torch.manual_seed(seed)
    torch.testing.assert_close(tile(batch_size, 11, 13), expected[..., :11, :13])


@given(
    rows=st.lists(st.integers(0, 2), min_size=1, max_size=5),
    network=st.sampled_from(["mixing", "shallow"]),
)
def test_mixed_batch_equals_single_row_generators(rows, network):
    perturber, images = create_perturber(3, network=network), torch.rand(len(rows), 3, 13, 18)
    expected = [
        perturber.copy_rows([row]).propose(image[None])
        for row, image in zip(rows, images, strict=True)
    ]
    actual = perturber.propose(images, torch.tensor(rows))
    torch.testing.assert_close(actual, torch.cat(expected), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("limit", ["MAX_CPU_BATCH_PIXELS", "MAX_UNTILED_PIXELS"])
def test_chunked_and_tiled_inference_keep_each_row(limit, monkeypatch):
    perturber, rows = create_perturber(3), torch.tensor([2, 0, 1])
    images = torch.rand(3, 3, 16, 16)
    expected = perturber.propose(images, rows)
    monkeypatch.setattr(f"ttp_lightning.models.perturber.{limit}", 1)
    torch.testing.assert_close(perturber.propose(images, rows), expected, rtol=1e-4, atol=1e-4)


def test_zero_conditioning_equals_unconditioned_generator():
    plain, conditioned = create_perturber(1, conditioned=False), create_perturber(1)
    weights = plain.generator.state_dict()
    weights["gate.gains"] = weights["gate.gains"][None]
    weights["conditioning"] = torch.zeros_like(conditioned.generator.conditioning)
    conditioned.generator.load_state_dict(weights)
    images = torch.rand(2, 3, 16, 16)
    assert torch.equal(conditioned.propose(images), plain.propose(images))
    torch.nn.init.ones_(conditioned.generator.conditioning)
    assert not torch.allclose(conditioned.propose(images), plain.propose(images))


@pytest.mark.parametrize("conditioned", [False, True])
def test_operators_are_independent_of_batch_size_and_row_count(conditioned):
    def record_operators(batch_size, row_count):
        # A meta tensor has no values, so any read by the host raises.
        perturber = create_perturber(row_count if conditioned else 1, conditioned=conditioned)
        perturber.train().to("meta")
        images = torch.empty(batch_size, 3, 16, 16, device="meta")
        rows = torch.empty(batch_size, dtype=torch.long, device="meta")
        with OperatorRecorder() as recorder:
            perturber.generator(images, rows if conditioned else None).sum().backward()
        return recorder.names

    assert record_operators(4, 2) == record_operators(64, 16)


def test_perturber_rejects_missing_rows_and_unconditioned_row_count():
    with pytest.raises(UserError, match="has 2 targets"):
        create_perturber(2).propose(torch.rand(1, 3, 8, 8))
    with pytest.raises(UserError, match="not class-conditioned"):
        create_perturber(2, conditioned=False)
