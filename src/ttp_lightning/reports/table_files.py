"""Formatting a table as text, Markdown, LaTeX and CSV, with every label escaped."""

import re
from pathlib import Path

from tabulate import tabulate

from ttp_lightning.core.files import format_csv, write_text
from ttp_lightning.reports.latex import format_latex_table
from ttp_lightning.reports.table import Table

CSV_COLUMNS = ("value", "low", "high", "paper", "white_box", "n", "targets", "std", "seed_count")
MAX_TEXT_ROWS = 100


def list_file_names(table: Table) -> list[str]:
    """Return the names of the files that `save_table` writes."""
    return [f"{table.name}.{suffix}" for suffix in FORMATTERS]


def save_table(table: Table, directory: Path) -> None:
    """Write `table` in `directory` as Markdown, LaTeX and CSV."""
    for name, format_table in zip(list_file_names(table), FORMATTERS.values(), strict=True):
        write_text(directory / name, format_table(table))


def format_text_table(table: Table) -> str:
    """Return the title, rows and notes of `table` for a terminal."""
    header, *rows = table.format_grid()
    body = [_align_grid(table, [header, *rows[:MAX_TEXT_ROWS]], "simple")] if rows else []
    if len(rows) > MAX_TEXT_ROWS:
        body.append(f"The first {MAX_TEXT_ROWS} of {len(rows):,} rows.")
    return "\n".join([table.title, *body, *table.all_notes, *table.errors])


def _format_markdown(table: Table) -> str:
    grid = [list(map(_escape_markdown, row)) for row in table.format_grid()]
    paragraphs = [f"## {_escape_markdown(table.title)}", _align_grid(table, grid, "pipe")]
    notes = map(_escape_markdown, [*table.all_notes, *table.errors])
    return "\n\n".join([*paragraphs, *notes]) + "\n"


def _format_csv(table: Table) -> str:
    """Return one CSV row for each cell, with its value unrounded and without marks."""
    headings = table.headings
    rows = [
        [
            *(cell.row.get(heading, "") for heading in headings),
            cell.column,
            *(getattr(cell, name) for name in CSV_COLUMNS),
        ]
        for cell in table.cells
    ]
    return format_csv([[*headings, "column", *CSV_COLUMNS], *rows])


def _align_grid(table: Table, grid: list[list[str]], style: str) -> str:
    alignment = ["left"] * len(table.headings) + ["right"] * len(table.columns)
    return tabulate(grid, "firstrow", style, colalign=alignment, disable_numparse=True)


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def _escape_markdown(text: str) -> str:
    # An underscore inside a word is never emphasis.
    return re.sub(r"[\\`*\[\]<>|&#~$]|\b_|_\b", r"\\\g<0>", _collapse_whitespace(text))


FORMATTERS = {"md": _format_markdown, "tex": format_latex_table, "csv": _format_csv}
