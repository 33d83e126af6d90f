"""Launch of, and communication between, the ranks of one evaluation."""

from dataclasses import dataclass
from typing import Any

from torch import distributed

from ttp_lightning.config.schema import EvaluateSettings
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.hardware import Hardware

SINGLE_PROCESS = {"devices": 1, "num_nodes": 1}


@dataclass(frozen=True)
class Ranks:
    """This process's position in the process group. Only rank 0 writes files."""

    global_rank: int = 0
    world_size: int = 1

    @property
    def is_global_zero(self) -> bool:
        return self.global_rank == 0

    def gather[Value](self, value: Value) -> list[Value]:
        """Return every rank's `value`, in rank order. All ranks must call it."""
        if self.world_size == 1:
            return [value]
        values: list[Any] = [None] * self.world_size
        distributed.all_gather_object(values, value)
        return values

    def broadcast[Value](self, value: Value) -> Value:
        """Return rank 0's `value`. All ranks must call it."""
        return self.gather(value)[0]


def launch_ranks(settings: EvaluateSettings) -> tuple[Hardware, Ranks]:
    """Start the ranks that the `trainer` options request, and activate this rank's device.

    Each new rank runs the same command up to this call.
    """
    options = settings.trainer
    if unknown_keys := sorted(options.keys() - {*SINGLE_PROCESS, "accelerator"}):
        raise UserError(
            f"trainer.{unknown_keys[0]} is not an option of evaluate. Use devices or num_nodes."
        )
    layout = {name: options[name] for name in SINGLE_PROCESS}
    if layout == SINGLE_PROCESS:
        return _activate_hardware(settings.precision, settings.selected_device), Ranks()
    # These imports take seconds, and most evaluations have one rank.
    from lightning_fabric import Fabric

    from ttp_lightning.core.ranks import resolve_rank

    rank = resolve_rank(settings.selected_device, **layout)
    hardware = _activate_hardware(settings.precision, str(rank.device))
    if rank.world_size > 1:
        Fabric(
            accelerator=rank.device.type,
            strategy="ddp",
            devices=rank.devices,
            num_nodes=rank.num_nodes,
            plugins=[rank.environment],
        ).launch()
    return hardware, Ranks(rank.global_rank, rank.world_size)


def _activate_hardware(precision: str, device: str) -> Hardware:
    hardware = Hardware.select(precision, device)
    hardware.activate_device()
    return hardware
