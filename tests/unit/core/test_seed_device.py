from unittest.mock import Mock

import torch

from ttp_lightning.core.hardware import seed_device_and_cpu


def test_seed_device_and_cpu_matches_manual_seed(monkeypatch):
    torch.manual_seed(7)
    expected = torch.rand(4)
    monkeypatch.setattr(torch.cuda, "manual_seed", seed_cuda := Mock())
    for device in ("cpu", "cuda:1"):
        seed_device_and_cpu(7, torch.device(device))
        assert torch.equal(torch.rand(4), expected)
    seed_cuda.assert_called_once_with(7)
