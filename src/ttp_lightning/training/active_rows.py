"""Sparse training of a class-conditioned generator with a dense optimizer.

Dense gradients for all rows would make a step's time grow with the number of targets, and sparse
gradients work with neither NCCL nor fused Adam. So the optimizer and DDP see a small generator,
into which each step loads the rows that it trains.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor, nn
from torch.optim import Optimizer

from ttp_lightning.models.perturber import Perturber

# The optimizer state of each row parameter by name, for each group index.
type GroupStates = dict[int, dict[str, dict[str, Any]]]


class ActiveRows(nn.Module):
    """`perturber` has `row_count` rows of `full_perturber`, and shares its other parameters.

    Each group of rows has its own optimizer state, including Adam's step count, so a row is updated
    as if the steps of other groups did not exist.
    """

    def __init__(self, full_perturber: Perturber, row_count: int) -> None:
        super().__init__()
        self.perturber = full_perturber.copy_rows(range(row_count), share_parameters=True)
        # A plain dict, because these parameters are registered in `full_perturber`.
        self._tables = full_perturber.generator.get_row_parameters()
        for table in self._tables.values():
            table.requires_grad_(False)
        self._group_states: GroupStates = defaultdict(dict)

    @torch.no_grad()
    def load_rows(self, rows: Tensor) -> None:
        """Copy `rows` of the full generator to the first rows of `perturber`."""
        for table, parameter in self._iterate_parameters():
            parameter[: len(rows)] = table.index_select(0, rows)

    @torch.no_grad()
    def store_rows(self, rows: Tensor) -> None:
        """Copy the first rows of `perturber` back to `rows` of the full generator."""
        for table, parameter in self._iterate_parameters():
            table.index_copy_(0, rows, parameter[: len(rows)])

    def select_optimizer_state(self, optimizer: Optimizer, group_index: int) -> None:
        """Give `optimizer` the state of a group, which it initializes and updates in place."""
        states = self._group_states[group_index]
        for name, parameter in self.perturber.generator.get_row_parameters().items():
            optimizer.state[parameter] = states.setdefault(name, {})

    def get_optimizer_states(self) -> GroupStates:
        """Return the optimizer state of every group that has been trained."""
        return dict(self._group_states)

    def set_optimizer_states(self, states: GroupStates, device: torch.device) -> None:
        """Restore the result of `get_optimizer_states` on `device`."""
        self._group_states = defaultdict(dict, move_data_to_device(states, device))

    def _iterate_parameters(self) -> Iterator[tuple[nn.Parameter, nn.Parameter]]:
        for name, parameter in self.perturber.generator.get_row_parameters().items():
            yield self._tables[name], parameter
