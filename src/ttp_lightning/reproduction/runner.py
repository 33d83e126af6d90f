"""Training and scoring the rows of a plan, skipping the jobs whose inputs are unavailable."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import lru_cache
from itertools import product

from ttp_lightning.core.budget import Budget
from ttp_lightning.core.errors import Unavailable, UserError
from ttp_lightning.core.sweep_state import DIRECTORY_VARIABLE, JOB_VARIABLE
from ttp_lightning.defenses.registry import load_defense
from ttp_lightning.evaluation.attackers import Attacker
from ttp_lightning.evaluation.cases import EvaluationCase
from ttp_lightning.evaluation.generator_selection import load_generator_attackers, select_generator
from ttp_lightning.evaluation.victim import Victim, VictimSet
from ttp_lightning.models.registry import format_model_name, load_model, resolve_model_name
from ttp_lightning.reproduction.overrides import TrainArguments
from ttp_lightning.reproduction.plan import ReproductionPlan
from ttp_lightning.reproduction.row_plan import Job, RowPlan
from ttp_lightning.training.plan import TrainingPlan
from ttp_lightning.training.run import run_training


class ReproductionRunner:
    """Loads the victims first, so that no generator is trained for cells that cannot be scored.

    `load_errors` maps each model or defense that failed to load to its error message.
    """

    def __init__(self, plan: ReproductionPlan) -> None:
        self.plan = plan
        self.load_errors: dict[str, str] = {}
        hardware, trust = plan.hardware, plan.settings.trust
        names = list(dict.fromkeys(name for row in plan.rows for name in row.victims))
        victims = self._load_all(names, self._load_victim)
        self._defenses = self._load_all(
            plan.defenses, lambda name: load_defense(name, hardware.device, trust)
        )
        self._victim_set = VictimSet(list(victims.values()), self._defenses)
        self._available_models = set(victims)
        # Consecutive jobs of a many-target method share a file.
        self._load_generators: Callable[[str], dict[Attacker, Budget]] = lru_cache(1)(
            lambda file: load_generator_attackers([file], trust)
        )

    def run_row(self, row: RowPlan) -> None:
        """Train and score the jobs of `row`. Sets `row.records`, and `error` of each failed job."""
        victims = [name for name in row.victims if name in self._victim_set.victims]
        columns = list(product(victims, self._defenses))
        if row.is_published or not (columns or self.plan.experiment.gallery):
            return
        print(f"\n{row.label}, surrogate {row.source}", flush=True)
        attackers: dict[object, Attacker] = {}
        cases = []
        for job in row.runnable_jobs:
            # Jobs at different budgets may have the same attacker.
            key = job.stored_attacker or (job.generator_path, job.target)
            try:
                if key not in attackers:
                    attackers[key] = self._prepare_attacker(row, job)
            except UserError as error:
                job.error = str(error)
                continue
            cases += [EvaluationCase(attackers[key], job.budget, *column) for column in columns]
        row.records = self.plan.evaluator.run(cases, self._victim_set, self.plan.output_directory)

    def _load_victim(self, name: str) -> Victim:
        model = load_model(name, self.plan.settings.trust)
        for key, values in self.plan.experiment.preprocessing.items():
            if resolve_model_name(key) == name:
                model.set_preprocessing(values.size, values.mean, values.std)
        return Victim(model, self.plan.hardware)

    def _prepare_attacker(self, row: RowPlan, job: Job) -> Attacker:
        if job.stored_attacker is not None:
            return job.stored_attacker
        if job.attack_config is not None:
            return self.plan.attack_factory.create_attacker(
                job.attack_config, row.surrogates, job.target
            )
        assert job.training_plan is not None and job.train_arguments is not None
        if not job.training_plan.is_finished:
            self._require_models(row.surrogates)
            _train_generator(job.training_plan, job.train_arguments)
        file = str(job.generator_path)
        return select_generator(self._load_generators(file), job.target, file)[0]

    def _require_models(self, names: list[str]) -> None:
        """Raise Unavailable unless all `names` load. Each model is tried once for all runs."""
        untried = [n for n in names if n not in self._available_models | self.load_errors.keys()]
        trust = self.plan.settings.trust
        loaded = self._load_all(untried, lambda name: load_model(name, trust).name)
        self._available_models.update(loaded)
        for name in names:
            if name in self.load_errors:
                raise Unavailable(f"The surrogate {format_model_name([name])} failed to load.")

    def _load_all[Loaded](
        self, names: list[str], load: Callable[[str], Loaded]
    ) -> dict[str, Loaded]:
        """Return `load(name)` by name, without the names that it adds to `load_errors`."""
        loaded = {}
        for name in names:
            try:
                loaded[name] = load(name)
            except UserError as error:
                self.load_errors[name] = str(error)
                print(f"Skipping {name}. {error}", file=sys.stderr)
        return loaded


def _train_generator(plan: TrainingPlan, arguments: TrainArguments) -> None:
    if plan.world_size == 1:
        run_training(plan)
        return
    # Lightning starts the other ranks by repeating sys.argv, so the run needs a `train` process.
    argv = arguments.replace_values(out=str(plan.output_directory)).format_argv()
    command = [sys.executable, "-m", "ttp_lightning.train", *argv]
    # With these variables, the subprocess would act as a job of the enclosing sweep.
    sweep_variables = (DIRECTORY_VARIABLE, JOB_VARIABLE)
    environment = {name: value for name, value in os.environ.items() if name not in sweep_variables}
    if exit_code := subprocess.run(command, env=environment, check=False).returncode:
        raise UserError(f"Training exited with status {exit_code}.")
