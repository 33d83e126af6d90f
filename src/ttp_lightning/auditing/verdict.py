"""The verdict on one victim: pass, fail or inconclusive."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from ttp_lightning.auditing.worst_case import ModelOutcomes, Rate
from ttp_lightning.core.classes import Target
from ttp_lightning.evaluation.gate import (
    MAX_UNREADABLE_FRACTION,
    compute_min_sample_size,
    decide_gate,
)

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
# In percent. An attack that is weaker on its own surrogates says nothing about a victim.
MIN_SURROGATE_RATE = 50


@dataclass(frozen=True)
class Obstacle:
    """A reason why an audit cannot pass, and its remedy. Both are sentences."""

    reason: str
    remedy: str


@dataclass(frozen=True)
class Verdict:
    """`rate` is that of `target`, the highest. `obstacles` is empty unless it is inconclusive."""

    status: str
    target: Target
    rate: Rate
    obstacles: Sequence[Obstacle]


def list_surrogate_obstacles(
    surrogates: Mapping[str, ModelOutcomes | None], targets: Sequence[Target], eps: int
) -> Iterator[Obstacle]:
    """Check that the attacks work on `surrogates`, by display name. None is one at chance level."""
    for name, outcomes in surrogates.items():
        if outcomes is None:
            yield Obstacle(
                f"The attacker's substitute model, {name}, classifies no better than guessing.",
                "Run the audit again with more training images, or with another substitute "
                "(backbones= or discriminator=).",
            )
    if not (models := list(filter(None, surrogates.values()))):
        return
    rates = {
        target: fmean(model.compute_rate(eps, target=target.index).percent for model in models)
        for target in targets
    }
    weakest = min(rates, key=rates.__getitem__)
    if rates[weakest] < MIN_SURROGATE_RATE:
        yield Obstacle(
            f"The attacks fail on the attacker's own substitute models ({rates[weakest]:.0f}% "
            f"success for “{weakest.lemmas[0]}”), so a low rate is no evidence.",
            "Run the audit again with stronger attacks: raise attack.steps and "
            "trainer.max_steps, or eps.",
        )


def decide_verdict(
    outcomes: ModelOutcomes,
    targets: Sequence[Target],
    eps: int,
    max_rate: float,
    surrogate_obstacles: Sequence[Obstacle] = (),
) -> Verdict:
    """Apply the gate to each target's black-box worst case at `eps`. A failure always stands."""
    rates = {target: outcomes.compute_rate(eps, target=target.index) for target in targets}
    worst = max(rates, key=lambda target: (rates[target].percent, rates[target].interval[1]))
    statuses = {
        target: decide_gate(rate.hit_count, rate.count, max_rate) if rate.count else INCONCLUSIVE
        for target, rate in rates.items()
    }
    if FAIL in statuses.values():
        return Verdict(FAIL, worst, rates[worst], ())
    obstacles = list(surrogate_obstacles)
    if undecided := [target for target, status in statuses.items() if status != PASS]:
        obstacles.append(_describe_small_sample(undecided[0], rates[undecided[0]], max_rate))
    elif skipped_count := _count_decisive_skips(outcomes, rates, max_rate):
        obstacles.append(
            Obstacle(
                f"{skipped_count:,} of a target's images could not be read, which could hide a "
                "higher rate.",
                "Repair or remove the files that were skipped, and run the audit again.",
            )
        )
    return Verdict(INCONCLUSIVE if obstacles else PASS, worst, rates[worst], obstacles)


def _describe_small_sample(target: Target, rate: Rate, max_rate: float) -> Obstacle:
    return Obstacle(
        f"The sample is too small to decide: with {rate.hit_count:,} of {rate.count:,} images, "
        f"the rate for “{target.lemmas[0]}” may be as high as {rate.interval[1]:.1f}%.",
        "Run the audit again with more images (data.limit). A pass needs at least "
        f"{compute_min_sample_size(max_rate):,} for each target, and more if any attack succeeds.",
    )


def _count_decisive_skips(
    outcomes: ModelOutcomes, rates: Mapping[Target, Rate], max_rate: float
) -> int:
    """Return a target's count of unreadable images if it is too high to pass, or else 0."""
    records = {each.record.target: each.record for each in outcomes.measurements}
    for target, rate in rates.items():
        record = records[target.index]
        upper_bound = 100 * (rate.hit_count + record.skipped) / (rate.count + record.skipped)
        max_skipped_count = MAX_UNREADABLE_FRACTION * (record.n + record.skipped)
        if upper_bound > max_rate or record.skipped > max_skipped_count:
            return record.skipped
    return 0
