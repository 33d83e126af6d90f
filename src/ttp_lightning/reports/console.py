"""Formatting the results, paths and durations that commands print."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tabulate import tabulate

from ttp_lightning.reports.conditions import SAMPLE_CHECK, SAMPLE_CHECK_NOTE, has_conflict
from ttp_lightning.reports.summary import format_target, summarize_records
from ttp_lightning.reports.table import MARK_NOTES, WHITE_BOX_MARKS
from ttp_lightning.reports.table_files import MAX_TEXT_ROWS, format_text_table
from ttp_lightning.storage.records import Record


def print_fields(fields: Mapping[str, object]) -> None:
    """Print one aligned line for each label and value."""
    for label, value in fields.items():
        print(f"{label:<14}{value}", flush=True)


def format_results_table(records: Sequence[Record]) -> str:
    """Return a row for each record, and the means over seeds or over a generator's targets."""
    is_long = len(records) > MAX_TEXT_ROWS
    has_many_targets = has_conflict(
        (record for record in records if record.generator),
        lambda r: r.generator,
        lambda r: r.target,
    )
    summary = summarize_records(records)
    sections = [_format_record_rows(records[:MAX_TEXT_ROWS])]
    if is_long:
        sections.append(f"These are the first {MAX_TEXT_ROWS} of {len(records):,} results.")
    if is_long or has_many_targets or any(result.seed_count > 1 for result in summary.results):
        mean_tables = (table for kind, table in summary.plots.values() if kind == "bars")
        sections += map(format_text_table, mean_tables)
    return "\n\n".join(sections)


def _format_record_rows(records: Sequence[Record]) -> str:
    rows = list(map(_format_result_row, records))
    generator_records = [record for record in records if record.generator]
    attack_count = len({(record.attack, record.target) for record in generator_records})
    is_ambiguous = attack_count < len({record.generator for record in generator_records})
    for row, record in zip(rows, records, strict=True):
        if len(generator_records) < len(records):
            row["s/image"] = f"{(record.seconds or 0) / record.n:.3f}"
        if is_ambiguous:
            row["generator"] = record.generator and format_path(Path(record.generator))
    table = tabulate(rows, headers="keys", disable_numparse=True)
    return "\n".join([table, *_list_footnotes(records)])


def format_image_count(record: Record) -> str:
    """Return the number of images scored, followed by the numbers that were not."""
    omitted = [f"{record.skipped:,} unreadable"] if record.skipped else []
    if record.excluded:
        plural = "s" if record.excluded > 1 else ""
        omitted.append(f"{record.excluded:,} training image{plural} left out")
    return f"{record.n:,}" + (f" ({', '.join(omitted)})" if omitted else "")


def format_percent(count: int, total: int) -> str:
    """Return `count / total` in percent, or "n/a" if `total` is 0."""
    return f"{100 * count / total:.1f}%" if total else "n/a"


def format_duration(seconds: float) -> str:
    """Return `seconds` in the largest unit that gives a count of at least 2."""
    for unit, unit_seconds in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{max(2, seconds):.0f} seconds"


def format_path(path: Path) -> str:
    """Return `path` relative to the working directory if it is inside that directory."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def format_command(command: str, **options: object) -> str:
    """Return a shell command line that runs `command` with `options` in this interpreter."""
    python = format_path(Path(os.path.normpath(sys.executable)))
    arguments = (f"{key}={value}" for key, value in options.items())
    return shlex.join([python, "-m", f"ttp_lightning.{command}", *arguments])


def _format_result_row(record: Record) -> dict[str, object]:
    clean_accuracy = format_percent(record.clean_correct or 0, record.labelled)
    return {
        "attack": record.attack,
        "target": format_target(record),
        "victim": record.victim + WHITE_BOX_MARKS[record.white_box],
        "defense": record.defense,
        "eps": record.eps,
        "protocol": SAMPLE_CHECK if record.sample_check else record.protocol,
        "n": format_image_count(record),
        "target rate": format_percent(record.hits, record.n),
        "unperturbed": format_percent(record.clean_hits, record.n),
        "clean accuracy": clean_accuracy + _format_accuracy_difference(record),
    }


def _format_accuracy_difference(record: Record) -> str:
    defended, undefended = record.clean_correct, record.undefended_correct
    if record.defense == "none" or defended is None or undefended is None:
        return ""
    return f" ({100 * (defended - undefended) / record.labelled:+.1f})"


def _list_footnotes(records: Sequence[Record]) -> list[str]:
    marks = {WHITE_BOX_MARKS[record.white_box] for record in records}
    notes = [note for mark, note in MARK_NOTES.items() if mark in marks]
    if any(record.sample_check for record in records):
        notes.append(SAMPLE_CHECK_NOTE)
    if any(record.labelled < record.n and not record.sample_check for record in records):
        notes.append("Unlabelled images are all scored, including any of the target class.")
    if any(map(_format_accuracy_difference, records)):
        notes.append("In brackets: the defense's effect on clean accuracy, in percentage points.")
    return notes
