"""An audit's conclusions, from which the console output, summary.json and the report are made."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ttp_lightning.auditing.plan import AuditPlan
from ttp_lightning.auditing.suite import SuiteResults
from ttp_lightning.auditing.verdict import (
    FAIL,
    INCONCLUSIVE,
    PASS,
    Verdict,
    decide_verdict,
    list_surrogate_obstacles,
)
from ttp_lightning.auditing.worst_case import Difference, ModelOutcomes, Rate, Role
from ttp_lightning.models.custom.cards import get_display_name
from ttp_lightning.models.registry import format_model_name

SEVERITIES = {PASS: 0, INCONCLUSIVE: 1, FAIL: 2}


@dataclass(frozen=True)
class VictimFindings:
    """The results of the victim with the display name `name`, at the largest budget.

    `difference` is the black-box rate minus the first victim's, and None for the first.
    """

    name: str
    outcomes: ModelOutcomes
    verdict: Verdict
    black_box_rate: Rate
    white_box_rate: Rate | None
    difference: Difference | None

    @property
    def is_surrogate(self) -> bool:
        """Whether the transfer attacks had this model's weights, so that they are white-box."""
        measurements = self.outcomes.measurements
        return any(each.record.white_box for each in measurements if each.role != Role.WHITE_BOX)


class Findings:
    """The verdicts for `results`. `eps` is the largest budget, to which they apply."""

    def __init__(self, plan: AuditPlan, results: SuiteResults) -> None:
        self.plan = plan
        self.eps = eps = plan.budgets[-1].levels
        names = list_display_names(results.surrogates)
        self.surrogates = dict(zip(names, results.surrogates.values(), strict=True))
        obstacles = list(list_surrogate_obstacles(self.surrogates, plan.targets, eps))
        baseline = next(iter(results.victims.values()))
        self.victims = []
        for name, outcomes in zip(
            list_display_names(results.victims), results.victims.values(), strict=True
        ):
            has_white_box = Role.WHITE_BOX in outcomes.attack_names
            victim = VictimFindings(
                name,
                outcomes,
                decide_verdict(outcomes, plan.targets, eps, plan.max_rate, obstacles),
                outcomes.compute_rate(eps),
                outcomes.compute_rate(eps, [Role.WHITE_BOX]) if has_white_box else None,
                None if outcomes is baseline else outcomes.compute_difference(baseline, eps),
            )
            self.victims.append(victim)

    @property
    def worst_victim(self) -> VictimFindings:
        """The victim whose verdict is the audit's."""
        return max(
            self.victims, key=lambda v: (SEVERITIES[v.verdict.status], v.verdict.rate.percent)
        )


def list_display_names(model_names: Iterable[str]) -> list[str]:
    """Return a name without directories for each model. Equal names get the model's position."""
    names = [format_model_name([get_display_name(name)]) for name in model_names]
    counts = Counter(names)
    return [f"{name} ({i})" if counts[name] > 1 else name for i, name in enumerate(names, start=1)]
