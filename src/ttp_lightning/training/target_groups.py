"""Which targets each step of a many-target run trains."""

import math
import random
from dataclasses import dataclass
from functools import lru_cache

from ttp_lightning.core.seeding import derive_seed


@dataclass(frozen=True)
class TargetGroups:
    """A fixed partition of `target_count` targets into groups of at most `max_size`.

    A step trains one group. A cycle visits every group once, in an order that depends only on
    `seed` and the cycle's index, so all ranks and a resumed run agree on it.
    """

    target_count: int
    max_size: int
    seed: int

    def __len__(self) -> int:
        return math.ceil(self.target_count / self.max_size)

    def get_group_index(self, step: int) -> int:
        """Return the index of the group that optimizer step `step` trains."""
        cycle_index, offset = divmod(step, len(self))
        return _shuffle_indices(len(self), derive_seed(self.seed, "groups", cycle_index))[offset]

    def get_members(self, group_index: int) -> range:
        """Return the target indices of a group. Sizes differ by at most 1; group 0 is largest."""
        return range(group_index, self.target_count, len(self))

    def count_untrained_targets(self, step_count: int) -> int:
        """Return the number of targets that none of the first `step_count` steps trains."""
        later_steps = range(step_count, len(self))
        return sum(len(self.get_members(self.get_group_index(step))) for step in later_steps)


@lru_cache(maxsize=1)
def _shuffle_indices(count: int, seed: int) -> list[int]:
    return random.Random(seed).sample(range(count), count)
