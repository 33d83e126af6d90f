"""Summarizing records as tables and plots. Rates are averaged over targets and seeds only."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from ttp_lightning.reports.colors import assign_colors
from ttp_lightning.reports.conditions import (
    SAMPLE_CHECK_NOTE,
    Conditions,
    group_by,
)
from ttp_lightning.reports.plots import BUDGET_HEADING
from ttp_lightning.reports.results import Result, label_records
from ttp_lightning.reports.table import SEEDS_HEADING, Cell, Table
from ttp_lightning.storage.records import Record


@dataclass(frozen=True)
class Summary:
    """The content of a report. `plots` maps a file stem to the kind of plot and its table."""

    results: list[Result]
    tables: list[Table]
    plots: dict[str, tuple[str, Table]]


def summarize_records(records: Iterable[Record]) -> Summary:
    """Return the tables and plots for each set of conditions and each budget in `records`."""
    summary = Summary(label_records(list(records)), [], {})
    groups = group_by(summary.results, lambda result: result.conditions)
    colors = assign_colors({result.row_key: result.record.attack for result in summary.results})
    for conditions in sorted(groups, key=lambda conditions: conditions.is_sample_check):
        stem = "".join(filter(str.isidentifier, conditions.protocol))
        if sum(other.protocol == conditions.protocol for other in groups) > 1:
            stem += f"-{conditions.compute_fingerprint()}"
        row_colors = {(r.source, r.attack): colors[r.row_key] for r in groups[conditions]}
        _add_tables(summary, stem, groups[conditions], row_colors)
    return summary


def format_target(record: Record) -> str:
    """Return the class index and name of the target, or only a name for per-image targets."""
    return record.target_name if record.target is None else f"{record.target} {record.target_name}"


def compute_accuracy(correct_count: int | None, record: Record) -> float | None:
    """Return `correct_count` as a percentage of the labelled images of `record`."""
    return None if correct_count is None else 100 * correct_count / record.labelled


def _add_tables(
    summary: Summary, stem: str, results: list[Result], colors: Mapping[tuple[str, str], str]
) -> None:
    conditions, budget_cells = results[0].conditions, []
    by_budget = group_by(results, lambda result: result.record.eps)
    for eps, group in sorted(by_budget.items()):
        rates, by_target = _build_rate_tables(f"{stem}-eps{eps:d}", eps, conditions, group)
        rates = replace(rates, colors=colors)
        summary.tables.append(rates)
        if len({result.record.target for result in group}) > 1:
            summary.tables.append(by_target)
        summary.plots[f"{rates.name}-bars"] = ("bars", rates)
        if len({cell.row["Source"] for cell in rates.cells}) > 1:
            summary.plots[f"{rates.name}-heatmap"] = ("heatmap", rates)
        budget_cells += [replace(c, row={**c.row, BUDGET_HEADING: str(eps)}) for c in rates.cells]
    if len(by_budget) > 1:
        title = f"Target rate (%) against the budget, {conditions.title}"
        summary.plots[f"{stem}-budgets"] = ("lines", Table(stem, title, budget_cells, [], colors))
    if cells := _build_accuracy_cells(results):
        notes = [str(conditions)]
        if results[0].record.target is not None:
            notes.append("The class of one target is left out.")
        summary.tables.append(Table(f"{stem}-accuracy", "Clean accuracy (%)", cells, notes))


def _build_rate_tables(
    name: str, eps: int, conditions: Conditions, results: list[Result]
) -> tuple[Table, Table]:
    mean_cells, target_cells = [], []
    has_seeds = any(result.seed_count > 1 for result in results)
    for (source, attack), row in group_by(results, lambda r: (r.source, r.attack)).items():
        labels, seed_count = {"Source": source, "Attack": attack}, row[0].seed_count
        seeds = {SEEDS_HEADING: str(seed_count)} if has_seeds else {}
        targets = {result.record.target: format_target(result.record) for result in row}
        label = next(iter(targets.values())) if len(targets) == 1 else f"mean of {len(targets)}"
        for column, group in group_by(row, lambda result: result.defended_victim).items():
            records = [result.record for result in group]
            mean_row = {**labels, "Target": label, **seeds}
            mean_cells.append(
                Cell.from_rates(mean_row, column, records, len(targets), None, seed_count)
            )
            for target, each in group_by(records, lambda record: record.target).items():
                target_row = {**labels, "Target": targets[target], **seeds}
                target_cells.append(Cell.from_rates(target_row, column, each, 1, None, seed_count))
    scope = "" if results[0].record.target is None else " for each target"
    notes = [f"{conditions} n = {_format_range(r.record.n for r in results)}{scope}."]
    if excluded := [result.record.excluded for result in results if result.record.excluded]:
        notes.append(f"Training images left out of a generator's n: {_format_range(excluded)}.")
    if conditions.is_sample_check:
        notes.append(SAMPLE_CHECK_NOTE)
    title = f"Target rate (%) at ε = {eps}, {conditions.title}"
    by_target = Table(f"{name}-targets", f"{title}, by target", target_cells, notes)
    return Table(name, title, mean_cells, notes), by_target


def _format_range(counts: Iterable[int]) -> str:
    minimum, *others = sorted(set(counts))
    return f"{minimum:,} to {others[-1]:,}" if others else f"{minimum:,}"


def _build_accuracy_cells(results: list[Result]) -> list[Cell]:
    cells = []
    labelled = (result for result in results if result.record.labelled)
    groups = group_by(labelled, lambda result: (result.victim, result.record.defense))
    for (victim, defense), group in groups.items():
        record = min((result.record for result in group), key=lambda r: (r.excluded, r.target or 0))
        row = {"Victim": victim, "Defense": defense}
        accuracy = compute_accuracy(record.clean_correct, record)
        undefended = compute_accuracy(record.undefended_correct, record)
        cells.append(Cell(row, "Accuracy", accuracy, n=record.labelled))
        if undefended is not None and accuracy is not None:
            cells.append(Cell(row, "Difference", accuracy - undefended, n=record.labelled))
    return cells
