"""Rendering the audit's report.html, whose first printed page stands alone."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ttp_lightning.auditing import plots, tables, wording
from ttp_lightning.auditing.findings import Findings, VictimFindings
from ttp_lightning.auditing.verdict import MIN_SURROGATE_RATE
from ttp_lightning.auditing.worst_case import BLACK_BOX_ROLES, Attempt, Rate
from ttp_lightning.core.files import write_text
from ttp_lightning.evaluation.details import GALLERY_DIRECTORY
from ttp_lightning.reports.html_page import PAGE_FILE, encode_data_url


@dataclass(frozen=True)
class Example:
    """A PNG of one image, clean and perturbed, with the victim's answers as class names."""

    png: bytes
    attempt: Attempt
    clean: str
    attacked: str
    target: str
    attack: str
    eps: int
    is_hit: bool


def select_examples(victim: VictimFindings, directory: Path, count: int) -> list[Example]:
    """Return up to `count` black-box examples of distinct images.

    Successes come first, and among those, the targets and source classes that are not yet shown.
    """
    candidates = [
        (measurement.record, entry, outcome)
        for measurement in victim.outcomes.measurements
        if measurement.role in BLACK_BOX_ROLES
        for entry in measurement.record.examples or ()
        if (outcome := measurement.outcomes[entry["image"]]).is_eligible
        and _get_example_path(directory, entry).exists()
    ]
    examples: list[Example] = []
    usage: Counter[tuple[str, object]] = Counter()
    while candidates and len(examples) < count:
        record, entry, outcome = min(
            candidates,
            key=lambda each: (
                not each[2].is_hit,
                each[2].clean != each[2].label,
                usage["target", each[2].target] + usage["label", each[2].label],
                -each[0].eps,
                usage["attack", each[0].attack],
            ),
        )
        usage.update([("target", outcome.target), ("label", outcome.label)])
        usage["attack", record.attack] += 1
        example = Example(
            png=_get_example_path(directory, entry).read_bytes(),
            attempt=Attempt(entry["image"], outcome.target),
            clean=entry["clean"],
            attacked=entry["attacked"],
            target=record.target_name,
            attack=record.attack,
            eps=record.eps,
            is_hit=outcome.is_hit,
        )
        examples.append(example)
        candidates = [each for each in candidates if each[1]["image"] != entry["image"]]
    return examples


def save_report(findings: Findings, directory: Path) -> None:
    """Write report.html, which is self-contained and names no path."""
    plan, worst = findings.plan, findings.worst_victim
    sections = [_build_section(findings, victim, directory) for victim in findings.victims]
    is_comparison = len(sections) > 1
    environment = Environment(
        loader=PackageLoader("ttp_lightning", "auditing"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["encode_data_url"] = encode_data_url
    page = environment.get_template("page.html").render(
        findings=findings,
        plan=plan,
        date=date.today(),
        sections=sections,
        focus=sections[findings.victims.index(worst)],
        comparison_plot=plots.render_comparison_plot(findings) if is_comparison else None,
        next_steps=wording.list_next_steps(findings, worst),
        difference_rows=tables.list_difference_rows(findings),
        surrogate_rows=tables.list_surrogate_rows(findings),
        record=worst.outcomes.measurements[0].record,
        min_surrogate_rate=MIN_SURROGATE_RATE,
        format_rate=tables.format_rate,
        format_difference=tables.format_difference,
        describe_change=wording.describe_change,
    )
    write_text(directory / PAGE_FILE, page)


def _build_section(
    findings: Findings, victim: VictimFindings, directory: Path
) -> dict[str, object]:
    plan, outcomes, eps = findings.plan, victim.outcomes, findings.eps
    target_rates = {t.index: outcomes.compute_rate(eps, target=t.index) for t in plan.targets}
    return {
        "victim": victim,
        "justification": wording.describe_verdict(findings, victim),
        "budget_plot": plots.render_budget_plot(findings, victim),
        "target_plot": plots.render_target_plot(findings, victim),
        "targets": _rank_classes(findings, target_rates),
        "sources": _rank_classes(findings, outcomes.compute_source_rates(eps)),
        "examples": select_examples(victim, directory, plan.settings.examples),
        "attack_rows": tables.list_attack_rows(findings, victim),
        "skipped_count": max(each.record.skipped for each in outcomes.measurements),
    }


def _rank_classes(findings: Findings, rates: Mapping[int, Rate]) -> list[tuple[str, Rate]]:
    """Order by the lower confidence bound, so that 1 hit of 1 does not outrank 40 of 50."""
    indices = sorted(rates, key=lambda index: -round(rates[index].interval[0], 6))
    return [(findings.plan.classes.get_name(index), rates[index]) for index in indices]


def _get_example_path(directory: Path, entry: Mapping[str, str]) -> Path:
    return directory / GALLERY_DIRECTORY / f"{entry['picture']}.png"
