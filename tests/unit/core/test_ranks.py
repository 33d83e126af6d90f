"""Rank and device selection, on four simulated GPUs."""

import os
from unittest.mock import Mock

import pytest
import torch

from ttp_lightning.core.errors import UserError
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.core.ranks import resolve_rank
from ttp_lightning.core.sweep_state import set_remote_validation


@pytest.fixture(autouse=True)
def simulated_gpus(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SLURM_", "TORCHELASTIC_")) or name.endswith("RANK"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    for name in ("_lazy_init", "current_device", "set_device"):
        monkeypatch.setattr(torch.cuda, name, Mock(side_effect=AssertionError(name)))


def create_torchrun_variables(rank, local_rank, world_size):
    variables = {"RANK": rank, "LOCAL_RANK": local_rank, "WORLD_SIZE": world_size}
    return {"TORCHELASTIC_RUN_ID": "test", **variables}


def create_slurm_variables(rank, local_rank, task_count, tasks_per_node):
    variables = {"PROCID": rank, "LOCALID": local_rank, "NTASKS": task_count, "JOB_NAME": "test"}
    variables |= {"NTASKS_PER_NODE": tasks_per_node, "STEP_NUM_TASKS": task_count}
    return {f"SLURM_{name}": value for name, value in variables.items()}


ONE_SLURM_TASK = create_slurm_variables(0, 0, 1, 1)


@pytest.mark.parametrize(
    ("arguments", "variables", "expected"),
    [
        (("auto", 1, 1), {}, ("cuda:0", 0, 1)),
        (("cuda:1", 1, 1), {}, ("cuda:1", 0, 1)),
        (("gpu", [3], 1), {}, ("cuda:3", 0, 1)),
        (("gpu", [2, 3], 1), {}, ("cuda:2", 0, 2)),
        (("gpu", "2,3", 1), {"LOCAL_RANK": 1}, ("cuda:3", 1, 2)),
        (("gpu", "auto", 1), {"LOCAL_RANK": 2}, ("cuda:2", 2, 4)),
        (("gpu", 2, 2), {"LOCAL_RANK": 1, "NODE_RANK": 1}, ("cuda:1", 3, 4)),
        (("cpu", 2, 1), {"LOCAL_RANK": 1}, ("cpu", 1, 2)),
        (("gpu", [2, 3], 2), create_torchrun_variables(2, 0, 4), ("cuda:2", 2, 4)),
        (("gpu", 4, 2), create_slurm_variables(7, 3, 8, 4), ("cuda:3", 7, 8)),
        (("gpu", 2, 1), ONE_SLURM_TASK | create_torchrun_variables(1, 1, 2), ("cuda:1", 1, 2)),
        (("gpu", 2, 1), ONE_SLURM_TASK, ("cuda:0", 0, 2)),
        (("gpu", 2, 1), ONE_SLURM_TASK | {"LOCAL_RANK": 1}, ("cuda:1", 1, 2)),
        (("gpu", 1, 1), {"SLURM_NTASKS": 8, "SLURM_PROCID": 0}, ("cuda:0", 0, 1)),
    ],
)
def test_resolve_rank_selects_device(monkeypatch, arguments, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    rank = resolve_rank(*arguments)
    assert (str(rank.device), rank.global_rank, rank.world_size) == expected


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (("gpu", 5, 1), {}, "no GPU 'cuda:4'"),
        (("cuda:1", 2, 1), {}, "selects one GPU"),
        (("gpu", [1, 1], 1), {}, "distinct"),
        (("gpu", 0, 1), {}, "1 or more"),
        (("cpu", [0, 1], 1), {}, "invalid for cpu"),
        (("gpu", 1, 0), {}, "num_nodes=0"),
        (("tpu", 1, 1), {}, "not supported"),
        (("gpu", 1, 1), create_torchrun_variables(0, 0, 2), "torchrun started 2"),
        (("gpu", 4, 1), create_slurm_variables(0, 0, 2, 2), "SLURM started 2"),
        (("gpu", 1, 1), create_slurm_variables(0, 0, 2, 2), "SLURM started 2"),
    ],
)
def test_resolve_rank_rejects_inconsistent_layout(monkeypatch, arguments, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(UserError, match=message):
        resolve_rank(*arguments)


def test_hardware_queries_only_selected_gpu(monkeypatch):
    capabilities = {2: (7, 5), 3: (9, 0)}
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capabilities[gpu.index])
    assert [Hardware.select("auto", f"cuda:{index}").bf16 for index in (2, 3)] == [False, True]


def test_remote_validation_needs_no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with set_remote_validation():
        rank = resolve_rank("gpu", [2, 3], 2)
        assert (rank.device.type, rank.world_size) == ("cpu", 4)
        assert Hardware.select("auto", "cuda").device.type == "cpu"
        with pytest.raises(UserError, match="not supported"):
            Hardware.select("auto", "cuda:x")
