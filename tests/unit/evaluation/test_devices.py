"""The device of an evaluation's rank, and strict fp32."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from ttp_lightning.core.hardware import Hardware
from ttp_lightning.evaluation.distributed import Ranks, launch_ranks
from ttp_lightning.evaluation.victim import Victim
from ttp_lightning.models.frozen import FrozenModel


@pytest.mark.parametrize(
    ("device", "devices", "expected_index", "expected_ranks"),
    [("cuda:1", 1, 1, Ranks()), ("cuda", [2], 2, Ranks()), ("cuda", [2, 3], 3, Ranks(1, 2))],
)
def test_launch_ranks_activates_only_its_own_gpu(
    monkeypatch, device, devices, expected_index, expected_ranks
):
    activated, launched = [], []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", activated.append)
    monkeypatch.setattr(
        "lightning_fabric.Fabric",
        lambda devices, **_: SimpleNamespace(launch=lambda: launched.append(devices)),
    )
    monkeypatch.setenv("LOCAL_RANK", str(expected_ranks.global_rank))
    trainer = {"devices": devices, "num_nodes": 1}
    settings = SimpleNamespace(trainer=trainer, precision="fp32", selected_device=device)
    hardware, ranks = launch_ranks(settings)
    assert activated == [hardware.device] == [torch.device("cuda", expected_index)]
    assert (ranks, launched) == (expected_ranks, [devices] * (expected_ranks.world_size > 1))


@pytest.mark.parametrize("bf16", [False, True])
def test_victim_computes_fp32_logits_without_tf32(bf16):
    head, precisions = nn.Linear(3, 2), []
    head.bias.data.zero_()
    model = FrozenModel(nn.Sequential(nn.Flatten(), head), "tied", (0,) * 3, (1,) * 3, 1, True)
    victim = Victim(model, Hardware(torch.device("cpu"), bf16))
    victim.fp32_model.register_forward_hook(
        lambda *_: precisions.append(torch.backends.cudnn.conv.fp32_precision)
    )
    victim.predict(torch.zeros(1, 3, 1, 1), torch.tensor([[1]]))
    assert precisions == ["ieee"]
