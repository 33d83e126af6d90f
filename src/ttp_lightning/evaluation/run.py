"""The measurement of an evaluation plan, without reports, trackers or the gate."""

from ttp_lightning.core.hardware import Hardware, disable_tf32
from ttp_lightning.defenses.registry import load_defense
from ttp_lightning.evaluation.batch import OutputOptions
from ttp_lightning.evaluation.distributed import Ranks
from ttp_lightning.evaluation.evaluator import Evaluator
from ttp_lightning.evaluation.plan import EvaluationPlan
from ttp_lightning.evaluation.victim import Victim, VictimSet
from ttp_lightning.models.registry import load_model
from ttp_lightning.storage.records import Record


class EvaluationRun:
    """Construction selects the images, and `load_models` must precede `measure_cases`."""

    def __init__(
        self, plan: EvaluationPlan, options: OutputOptions, hardware: Hardware, ranks: Ranks
    ) -> None:
        self.plan = plan
        self.hardware = hardware
        self.evaluator = Evaluator(
            plan.targets, plan.images, hardware, plan.sampling, ranks, options
        )

    def load_models(self) -> None:
        """Load the victims, defenses and surrogates, and build `cases`. It writes no output."""
        plan, hardware, trust = self.plan, self.hardware, self.plan.settings.trust
        defenses = {name: load_defense(name, hardware.device, trust) for name in plan.defense_names}
        victims = [Victim(load_model(name, trust), hardware) for name in plan.victim_names]
        self.cases, self.victim_set = plan.build_cases(hardware), VictimSet(victims, defenses)

    def measure_cases(self) -> list[Record]:
        """Return one record per case, and add the new ones to results.jsonl."""
        with disable_tf32(self.plan.settings.precision == "fp32"):
            return self.evaluator.run(self.cases, self.victim_set, self.plan.output_directory)
