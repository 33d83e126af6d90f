"""Rechecking near-tied bf16 predictions in fp32."""

import torch
from torch import nn

from ttp_lightning.core.hardware import Hardware
from ttp_lightning.evaluation.victim import Victim
from ttp_lightning.models.frozen import FrozenModel

BF16 = Hardware(torch.device("cpu"), bf16=True)


def test_victim_rechecks_near_tie_in_fp32():
    # Class 1 leads by less than the bf16 resolution, and argmax resolves a tie to class 0.
    head = nn.Linear(3, 2)
    head.weight.data.zero_()
    head.bias.data = torch.tensor([10.0, 10.01])
    model = FrozenModel(nn.Sequential(nn.Flatten(), head), "close", (0,) * 3, (1,) * 3, 1, True)
    victim, pixels = Victim(model, BF16), torch.zeros(1, 3, 1, 1, dtype=torch.uint8)
    assert victim.bf16_model(pixels.float()).argmax() == 0
    assert victim.predict(pixels.float(), torch.tensor([[1]])) == 1
