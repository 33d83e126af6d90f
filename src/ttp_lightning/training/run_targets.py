"""The classes that a run trains, and those that its generator file holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ttp_lightning.core.classes import Target, format_targets, get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.storage.generator_file import TrainedGenerator

# Validation and the final evaluation score at most this many, to bound their time.
MAX_SCORED_TARGET_COUNT = 10


@dataclass(frozen=True)
class RunTargets:
    """`stored` has the target of each row of the generator. The run updates those in `trained`."""

    trained: tuple[Target, ...]
    stored: tuple[Target, ...]

    def __str__(self) -> str:
        text = str(self.trained[0]) if len(self.trained) == 1 else format_targets(self.trained, 5)
        return text + f"; {self.frozen_count} of init= stay unchanged" * bool(self.frozen_count)

    @property
    def class_table(self) -> str:
        return self.trained[0].class_table

    @property
    def slug(self) -> str:
        """A directory name, such as `555_fire_engine` or `10_targets`."""
        return self.stored[0].slug if len(self.stored) == 1 else f"{len(self.stored)}_targets"

    @property
    def frozen_count(self) -> int:
        """The number of stored targets whose output must not change."""
        return len(self.stored) - len(self.trained)

    @property
    def scored(self) -> list[Target]:
        """The trained targets, or an evenly spaced subset if there are too many to score."""
        count = min(len(self.trained), MAX_SCORED_TARGET_COUNT)
        return [self.trained[index * len(self.trained) // count] for index in range(count)]

    def get_rows(self, targets: Sequence[Target]) -> list[int]:
        """Return the generator's row for each of `targets`."""
        return [self._rows_by_target[target] for target in targets]

    def assign_targets(self, labels: Sequence[str | None]) -> list[Target]:
        """Cycle through the scored targets, skipping each image's own label where possible."""
        scored, assigned = self.scored, []
        for index, label in enumerate(labels):
            is_own_class = scored[index % len(scored)].wnid == label
            assigned.append(scored[(index + is_own_class) % len(scored)])
        return assigned

    @cached_property
    def _rows_by_target(self) -> dict[Target, int]:
        return {target: row for row, target in enumerate(self.stored)}


def resolve_run_targets(
    requested: Sequence[Target], init: TrainedGenerator | None, is_multi_target: bool
) -> RunTargets:
    """A many-target method keeps the targets of `init`.

    It trains the requested targets that `init` lacks, or all requested ones if it lacks none.
    """
    if init is None or not is_multi_target:
        if init is not None and init.perturber.is_conditioned:
            raise UserError(
                f"init= is a class-conditioned generator with {format_targets(init.targets)}. "
                "Continue it with method=ttp_multi."
            )
        return RunTargets(tuple(requested), tuple(requested))
    class_table = requested[0].class_table
    if not init.targets or init.targets[0].class_table != class_table:
        raise UserError(
            f"The targets of init= are not among {get_class_table(class_table)}, so one generator "
            "cannot hold both. Remove init=, or choose a discriminator with the same classes."
        )
    known = set(init.targets)
    added = tuple(target for target in requested if target not in known)
    return RunTargets(added or tuple(requested), init.targets + added)
