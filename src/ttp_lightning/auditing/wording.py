"""The sentences of the report's first page, for a reader who is not an engineer."""

from ttp_lightning.auditing.findings import Findings, VictimFindings
from ttp_lightning.auditing.verdict import FAIL, PASS
from ttp_lightning.auditing.worst_case import Difference


def describe_verdict(findings: Findings, victim: VictimFindings) -> str:
    """Return the sentences that justify the verdict on `victim`."""
    verdict, limit = victim.verdict, f"{findings.plan.max_rate:g}%"
    rate, target = verdict.rate, verdict.target.lemmas[0]
    access = "with a copy of" if victim.is_surrogate else "without access to"
    result = (
        f"An attacker {access} {victim.name} made it answer “{target}” for {rate.hit_count:,} of "
        f"{rate.count:,} images of other classes ({rate.percent:.1f}%)."
    )
    if verdict.status == FAIL:
        return f"{result} The limit is {limit}."
    if verdict.status == PASS:
        return f"{result} No tested answer had a higher rate, and all are within the {limit} limit."
    return " ".join(obstacle.reason for obstacle in verdict.obstacles) + f" The limit is {limit}."


def describe_change(difference: Difference | None) -> str:
    """Return what a paired difference from the first victim shows."""
    if difference is None:
        return "Not comparable"
    lower, upper = difference.interval
    if upper < 0:
        return "Harder to attack"
    return "Easier to attack" if lower > 0 else "No clear change"


def list_next_steps(findings: Findings, victim: VictimFindings) -> list[str]:
    """Return the recommendations for the verdict on `victim`, the most urgent first."""
    verdict, white_box_rate = victim.verdict, victim.white_box_rate
    if verdict.status == FAIL:
        steps = [
            f"Do not let {victim.name} decide alone where someone who gains from a wrong answer "
            "can supply the images.",
            f"Add a second check, such as review by a person, starting with the answer "
            f"“{verdict.target.lemmas[0]}”.",
            "Have the model retrained on attacked images (adversarial training), then audit the "
            "old and the new version together to see whether that helped.",
        ]
    elif verdict.status == PASS:
        steps = [
            "Treat this as evidence and not as proof: stronger attacks, larger changes or repeated "
            "queries to the model may still succeed.",
            "Repeat the audit whenever the model or its input images change.",
        ]
    else:
        steps = ["Do not treat this result as a pass."]
        steps += dict.fromkeys(obstacle.remedy for obstacle in verdict.obstacles)
    if white_box_rate is None:
        steps.append("Keep the model file private: an attacker who has a copy was not tested.")
    elif white_box_rate.percent > findings.plan.max_rate:
        steps.append(
            "Keep the model file private: an attacker with a copy succeeded in "
            f"{white_box_rate.percent:.0f}% of attempts."
        )
    return steps
