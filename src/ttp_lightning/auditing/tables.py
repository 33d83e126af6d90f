"""The tables of an audit, as rows of text, and its machine-readable files."""

import json
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

from ttp_lightning.auditing.findings import Findings, VictimFindings
from ttp_lightning.auditing.worst_case import BLACK_BOX_ROLES, Difference, ModelOutcomes, Rate, Role
from ttp_lightning.core.files import format_csv, write_text

SUMMARY_FILE = "summary.json"
WORST_CASE_FILE = "worst_case.csv"
SUMMARY_VERSION = 1
WORST_CASE = "worst case"
Rows = list[dict[str, str]]


def format_rate(rate: Rate) -> str:
    """Return a rate with its 95% interval, such as `12.5% (6.9–21.5)`."""
    lower, upper = rate.interval
    return f"{rate.percent:.1f}% ({lower:.1f}–{upper:.1f})" if rate.count else "n/a"


def format_difference(difference: Difference | None) -> str:
    """Return a difference with its 95% interval, such as `-20.0 points (-31.2 to -8.1)`."""
    if difference is None:
        return "n/a"
    lower, upper = difference.interval
    return f"{difference.points:+.1f} points ({lower:+.1f} to {upper:+.1f})"


def list_series(outcomes: ModelOutcomes) -> dict[str, Collection[Role]]:
    """Return the roles behind each reported rate: the worst case, then each attack by its name."""
    return {WORST_CASE: BLACK_BOX_ROLES} | {
        name: [role] for role, name in outcomes.attack_names.items()
    }


def list_attack_rows(findings: Findings, victim: VictimFindings) -> Rows:
    """Return the rate of each attack on `victim` at each budget."""
    return [
        {"Attack": name + " (upper bound)" * (Role.WHITE_BOX in roles)}
        | {
            f"ε = {budget.levels}": format_rate(victim.outcomes.compute_rate(budget.levels, roles))
            for budget in findings.plan.budgets
        }
        for name, roles in list_series(victim.outcomes).items()
    ]


def list_surrogate_rows(findings: Findings) -> Rows:
    """Return each surrogate's clean accuracy, and the suite's rate on it at the largest budget."""
    return [
        {
            "Surrogate": name,
            "Clean accuracy": format_rate(model.compute_accuracy()) if model else "at chance",
            "Attack success": format_rate(model.compute_rate(findings.eps)) if model else "n/a",
        }
        for name, model in findings.surrogates.items()
    ]


def list_difference_rows(findings: Findings) -> Rows:
    """Return each later victim's black-box rate minus the first victim's, at each budget."""
    baseline, *others = findings.victims
    return [
        {f"Minus {baseline.name}": victim.name}
        | {
            f"ε = {budget.levels}": format_difference(
                victim.outcomes.compute_difference(baseline.outcomes, budget.levels)
            )
            for budget in findings.plan.budgets
        }
        for victim in others
    ]


def save_summary(findings: Findings, directory: Path) -> None:
    """Write the verdicts and rates to SUMMARY_FILE. See docs/own-models.md."""
    summary = {
        "format_version": SUMMARY_VERSION,
        "verdict": findings.worst_victim.verdict.status,
        "max_rate": findings.plan.max_rate,
        "eps": findings.eps,
        "victims": [_describe_victim(findings, victim) for victim in findings.victims],
        "surrogates": [
            {
                "name": name,
                "accuracy": model and _describe_rate(model.compute_accuracy()),
                "rate": model and _describe_rate(model.compute_rate(findings.eps)),
            }
            for name, model in findings.surrogates.items()
        ],
    }
    write_text(directory / SUMMARY_FILE, json.dumps(summary, indent=2) + "\n")


def save_worst_cases(findings: Findings, directory: Path) -> None:
    """Write each attempt's smallest successful black-box budget, and the attacks that had it."""
    rows: list[tuple[object, ...]] = [("victim", "image", "label", "target", "eps", "attacks")]
    for victim in findings.victims:
        outcomes = victim.outcomes
        hits_by_eps = {
            budget.levels: {
                name: outcomes.get_hits(budget.levels, [role])
                for role, name in outcomes.attack_names.items()
                if role in BLACK_BOX_ROLES
            }
            for budget in findings.plan.budgets
        }
        for attempt in sorted(outcomes.attempts):
            successes = (
                (eps, " ".join(names))
                for eps, hits_by_name in hits_by_eps.items()
                if (names := [name for name, hits in hits_by_name.items() if attempt in hits])
            )
            label = outcomes.outcome_by_image[attempt.image].label
            columns = (victim.name, attempt.image, label, attempt.target)
            rows.append((*columns, *next(successes, (None, None))))
    write_text(directory / WORST_CASE_FILE, format_csv(rows))


def _describe_victim(findings: Findings, victim: VictimFindings) -> dict[str, object]:
    outcomes, verdict = victim.outcomes, victim.verdict
    return {
        "name": victim.name,
        "verdict": verdict.status,
        "reasons": [obstacle.reason for obstacle in verdict.obstacles],
        "accuracy": _describe_rate(outcomes.compute_accuracy()),
        "rates": {
            name: {
                budget.levels: _describe_rate(outcomes.compute_rate(budget.levels, roles))
                for budget in findings.plan.budgets
            }
            for name, roles in list_series(outcomes).items()
        },
        "targets": {
            target.index: _describe_rate(outcomes.compute_rate(findings.eps, target=target.index))
            for target in findings.plan.targets
        },
        "difference": victim.difference and asdict(victim.difference),
    }


def _describe_rate(rate: Rate) -> dict[str, object]:
    counts = {"hits": rate.hit_count, "count": rate.count}
    return {"percent": rate.percent, "interval": rate.interval, **counts}
