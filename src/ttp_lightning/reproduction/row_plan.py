"""One row of an experiment after the user's options are applied, and the jobs that fill it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ttp_lightning.core.budget import Budget
from ttp_lightning.data.labels.targets import TargetSpec
from ttp_lightning.evaluation.attackers import Attacker
from ttp_lightning.reports.names import DisplayNames
from ttp_lightning.reproduction.experiment import PaperValues
from ttp_lightning.reproduction.overrides import TrainArguments
from ttp_lightning.storage.records import Record
from ttp_lightning.training.plan import GENERATOR_FILE, TrainingPlan


@dataclass
class Job:
    """One target at one budget, attacked by a training run, a per-image attack or a generator file.

    A runnable job has one of `training_plan` (with `train_arguments`), `attack_config` and
    `stored_attacker`. Otherwise `error` says why it is skipped. The jobs of a many-target method
    share one `training_plan`.
    """

    target: TargetSpec
    budget: Budget
    training_plan: TrainingPlan | None = None
    train_arguments: TrainArguments | None = None
    attack_config: dict[str, Any] | None = None
    stored_attacker: Attacker | None = None
    error: str | None = None

    @property
    def generator_path(self) -> Path | None:
        """The generator file, or None for a per-image attack."""
        if self.training_plan:
            return self.training_plan.output_directory / GENERATOR_FILE
        return Path(self.stored_attacker.file) if self.stored_attacker else None


@dataclass
class RowPlan:
    """`jobs` has one job for each budget, target and seed. The runner fills `records`.

    A row that `is_published` has no jobs.
    """

    label: str
    surrogates: list[str]
    targets: list[TargetSpec]
    victims: list[str]
    paper_values: PaperValues = field(default_factory=dict)
    jobs: list[Job] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    seed_count: int = 1
    is_published: bool = False

    @property
    def source(self) -> str:
        """The surrogates' label in the Source column."""
        is_stored = any(job.stored_attacker for job in self.jobs)
        name = DisplayNames(self.surrogates).format_models(self.surrogates)
        return name or ("unknown" if is_stored else "none")

    @property
    def runnable_jobs(self) -> list[Job]:
        return [job for job in self.jobs if job.error is None]
