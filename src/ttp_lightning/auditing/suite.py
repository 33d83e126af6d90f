"""Running the attack suite: the evaluation cases of an audit, and their outcomes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from hydra import compose
from omegaconf import OmegaConf

from ttp_lightning.auditing.generator import train_generator
from ttp_lightning.auditing.plan import AuditPlan
from ttp_lightning.auditing.worst_case import Measurement, ModelOutcomes, Role
from ttp_lightning.core.budget import Budget, to_unit_range
from ttp_lightning.core.statistics import ChanceAccuracy
from ttp_lightning.data.splits import DataPaths
from ttp_lightning.defenses.registry import NO_DEFENSE
from ttp_lightning.evaluation.attacker_loading import ImageAttackFactory, load_generator_attackers
from ttp_lightning.evaluation.attackers import Attacker
from ttp_lightning.evaluation.batch import OutputOptions
from ttp_lightning.evaluation.cases import EvaluationCase
from ttp_lightning.evaluation.evaluator import Evaluator
from ttp_lightning.evaluation.outcomes import read_outcomes
from ttp_lightning.evaluation.victim import Victim, VictimSet
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.identity import draw_probe_pixels
from ttp_lightning.models.registry import load_model


@dataclass(frozen=True)
class SuiteResults:
    """Outcomes by model name. A surrogate at chance accuracy has None."""

    victims: dict[str, ModelOutcomes]
    surrogates: dict[str, ModelOutcomes | None]


def has_gradients(model: FrozenModel) -> bool:
    """Return whether the outputs of `model` have a usable gradient with respect to its input."""
    pixels = draw_probe_pixels("gradient", model.size).to(model.mean.device)
    images = to_unit_range(pixels).requires_grad_()
    try:
        with torch.enable_grad():
            outputs = model(images)
            (gradient,) = torch.autograd.grad((outputs[:, 0] - outputs[:, 1]).sum(), images)
    except Exception:  # A user's code can fail in any way, as quantized operators do.
        return False
    return bool(gradient.isfinite().all() and gradient.any())


class Suite:
    """Runs the attacks of `plan` through one Evaluator, so that all get the same images.

    The constructor loads the victims and writes nothing. `white_box_names` lists the victims
    that are also attacked directly.
    """

    def __init__(self, plan: AuditPlan) -> None:
        self.plan = plan
        settings = plan.settings
        plan.hardware.activate_device()
        self.models = {name: self._load_model(name) for name in plan.victim_names}
        self.white_box_names = [
            name
            for name, victim in self.models.items()
            if settings.white_box and has_gradients(victim.fp32_model)
        ]
        options = OutputOptions(
            examples=settings.examples, outcomes=True, prefers_hit_examples=True
        )
        self._evaluator = Evaluator(
            plan.targets, plan.images.validation, plan.hardware, plan.sampling, None, options
        )
        # It gets no paths, so an attack cannot read validation images as its target images.
        self._factory = ImageAttackFactory(
            DataPaths(), plan.hardware, plan.sampling, settings.trust
        )
        self._measurements: dict[EvaluationCase, Measurement] = {}

    def run(self) -> SuiteResults:
        """Fit, train and measure what `plan.output_directory` lacks."""
        plan, victims = self.plan, self.plan.victim_names
        # First, so that a victim with wrong preprocessing raises before any training.
        noise = self._create_attackers(_compose_attack("noise"), [])
        self._measure(Role.NOISE, noise, victims)

        surrogates = plan.surrogate_names
        if plan.fitter is not None:
            surrogates = list(map(plan.fitter.fit_surrogate, plan.backbone_names))
        valid_surrogates = [name for name in surrogates if self._validate_surrogate(name, noise)]
        generator_path = str(train_generator(plan, surrogates))
        generators = list(load_generator_attackers(generator_path, plan.settings.trust))
        self._measure(Role.GENERATOR, generators, victims, valid_surrogates)
        attack = plan.settings.attack
        # The generator's output is a better start than the clean image, for no further step.
        if "init" in attack and attack["init"] is None:
            attack = {**attack, "init": generator_path}
        iterative = self._create_attackers(attack, surrogates)
        self._measure(Role.ITERATIVE, iterative, victims, valid_surrogates)
        for name in self.white_box_names:
            attackers = self._create_attackers(_compose_attack("white_box"), [name])
            self._measure(Role.WHITE_BOX, attackers, [name])
        return SuiteResults(
            {name: self._collect_outcomes(name) for name in victims},
            {n: self._collect_outcomes(n) if n in valid_surrogates else None for n in surrogates},
        )

    def _load_model(self, name: str) -> Victim:
        return Victim(load_model(name, self.plan.settings.trust), self.plan.hardware)

    def _create_attackers(self, config: Mapping[str, Any], models: Sequence[str]) -> list[Attacker]:
        return [self._factory.create_attacker(config, models, each) for each in self.plan.targets]

    def _validate_surrogate(self, name: str, noise: Sequence[Attacker]) -> bool:
        """Load the surrogate for scoring, and return whether it is better than chance."""
        if name not in self.models:
            self.models[name] = self._load_model(name)
            try:
                self._measure(Role.NOISE, noise, [], [name])
            except ChanceAccuracy:
                return False
        return True

    def _measure(
        self,
        role: Role,
        attackers: Iterable[Attacker],
        victims: Sequence[str],
        surrogates: Sequence[str] = (),
    ) -> None:
        """Score `victims` at every budget, and `surrogates` at the largest."""
        budgets, out = self.plan.budgets, self.plan.output_directory
        pairs: list[tuple[Budget, str]] = [(each, name) for each in budgets for name in victims]
        pairs += [(budgets[-1], name) for name in surrogates if name not in victims]
        cases = [EvaluationCase(each, *pair, NO_DEFENSE) for each in attackers for pair in pairs]
        records = self._evaluator.run(cases, VictimSet(list(self.models.values()), {}), out)
        for case, record in zip(cases, records, strict=True):
            self._measurements[case] = Measurement(role, record, read_outcomes(out, record))

    def _collect_outcomes(self, name: str) -> ModelOutcomes:
        return ModelOutcomes(m for case, m in self._measurements.items() if case.victim == name)


def _compose_attack(name: str) -> dict[str, Any]:
    config = compose("evaluate", [f"attack={name}"]).attack
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
