"""The rank and device of this process, from `trainer.*` and the launcher's variables."""

import os
from dataclasses import dataclass
from typing import Any

import torch
from lightning_fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    LSFEnvironment,
    MPIEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from ttp_lightning.core.errors import UserError, format_error
from ttp_lightning.core.hardware import parse_device, require_device
from ttp_lightning.core.sweep_state import is_remote_validation


@dataclass(frozen=True)
class Rank:
    """One process of a job. `devices`, `num_nodes` and `environment` configure Lightning."""

    device: torch.device
    # The GPU indices of a node, or its count of CPU processes.
    devices: list[int] | int
    num_nodes: int
    environment: ClusterEnvironment
    global_rank: int
    world_size: int


def resolve_rank(accelerator: str, devices: Any = 1, num_nodes: Any = 1) -> Rank:
    """Return the rank and device that Lightning will give this process, without using a device.

    Raises UserError unless the launcher's process count agrees with `devices` and `num_nodes`.
    """
    if type(num_nodes) is not int or num_nodes < 1:
        raise UserError(f"trainer.num_nodes={num_nodes} must be an integer, 1 or more.")
    requested = parse_device(accelerator)
    indices = _list_device_indices(requested, devices)
    world_size = len(indices) * num_nodes
    if is_remote_validation():
        cpu = torch.device("cpu")
        return Rank(cpu, len(indices), num_nodes, LightningEnvironment(), 0, world_size)

    environment = _select_environment(len(indices), num_nodes)
    local_rank = environment.local_rank()
    if local_rank >= len(indices):
        raise UserError(
            f"This process has local rank {local_rank}, but trainer.devices={devices} selects "
            f"{len(indices)} per node. Set it to the launcher's process count per node."
        )
    if isinstance(environment, LightningEnvironment):
        global_rank = environment.node_rank() * len(indices) + local_rank if world_size > 1 else 0
    else:
        global_rank = environment.global_rank()
    if requested.type == "cpu":
        return Rank(requested, len(indices), num_nodes, environment, global_rank, world_size)
    gpus = [require_device(torch.device("cuda", index)) for index in indices]
    return Rank(gpus[local_rank], indices, num_nodes, environment, global_rank, world_size)


def _list_device_indices(requested: torch.device, devices: Any) -> list[int]:
    """Read `devices` as Lightning does: a count, auto or -1, or a list of GPU indices."""
    value = devices
    if isinstance(value, str) and value.replace(",", "").replace(" ", "").isdecimal():
        items = [int(item) for item in value.replace(",", " ").split()]
        value = items if "," in value else items[0]
    if requested.index is not None:
        if value not in (1, "auto", [requested.index]):
            raise UserError(
                f"{requested} selects one GPU, which conflicts with trainer.devices={devices}. "
                "Use cuda with a list, such as trainer.devices=[2,3]."
            )
        return [requested.index]
    if value in ("auto", -1, "-1"):
        value = max(1, torch.cuda.device_count()) if requested.type == "cuda" else 1
    if type(value) is int and value >= 1:
        return list(range(value))
    # With accelerator=auto, a remote job may have GPUs although this machine has none.
    allows_list = requested.type == "cuda" or is_remote_validation()
    if allows_list and isinstance(value, list) and value:
        are_indices = all(type(index) is int and 0 <= index < 128 for index in value)
        if are_indices and len(set(value)) == len(value):
            return value
    raise UserError(
        f"trainer.devices={devices} is invalid for {requested.type}. Use a count of 1 or more, "
        "auto, or on GPUs a list of distinct indices."
    )


def _select_environment(device_count: int, num_nodes: int) -> ClusterEnvironment:
    """Detect the launcher. torchrun has precedence, because it may run inside a SLURM task."""
    world_size = device_count * num_nodes
    environment: ClusterEnvironment
    if TorchElasticEnvironment.detect():
        launcher, environment = "torchrun", TorchElasticEnvironment()
    elif SLURMEnvironment.detect():
        if num_nodes == 1 and _is_single_slurm_task(world_size):
            return LightningEnvironment()  # It starts the other ranks as subprocesses.
        try:
            # The sweep launcher requeues the job, which then resumes from the run's checkpoint.
            launcher, environment = "SLURM", SLURMEnvironment(auto_requeue=False)
        except RuntimeError as error:
            raise UserError(format_error(error)) from error
    elif world_size > 1 and LSFEnvironment.detect():
        launcher, environment = "LSF", LSFEnvironment()
    elif world_size > 1 and MPIEnvironment.detect():
        launcher, environment = "MPI", MPIEnvironment()
    else:
        return LightningEnvironment()
    if environment.world_size() != world_size:
        raise UserError(
            f"{launcher} started {environment.world_size()} processes, but trainer.devices × "
            f"trainer.num_nodes is {device_count} × {num_nodes}. Start one process per device."
        )
    return environment


def _is_single_slurm_task(world_size: int) -> bool:
    if "SLURM_STEP_NUM_TASKS" in os.environ:  # Only srun sets it.
        return os.environ["SLURM_STEP_NUM_TASKS"] == "1"
    # Without srun, SLURM_NTASKS describes the allocation, and the batch script is its only task.
    is_first_task = os.environ.get("SLURM_PROCID", "0") == "0"
    return os.environ["SLURM_NTASKS"] == "1" or (world_size == 1 and is_first_task)
