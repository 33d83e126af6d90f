"""Bar charts, heatmaps and line plots of a table, as in the paper's figures."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from textwrap import fill

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ttp_lightning.reports.colors import assign_colors
from ttp_lightning.reports.conditions import group_by
from ttp_lightning.reports.table import SEEDS_HEADING, Cell, Table

BUDGET_HEADING = "ε"
RATE_LABEL = "Target rate (%)"
MAX_PANEL_COLUMNS = 4
MAX_NAME_WIDTH = 44


@dataclass
class Series:
    """The bars, heatmap row or lines of one table row. `cells` maps a column to its cells."""

    name: str
    color: str
    cells: dict[str, list[Cell]]

    def list_cells(self, columns: Sequence[str]) -> list[Cell | None]:
        return [self.cells[column][0] if column in self.cells else None for column in columns]


def render_plot(kind: str, table: Table) -> bytes:
    """Return a PNG. `kind` is `bars`, `heatmap`, or `lines` if `table` has BUDGET_HEADING."""

    def draw_figure() -> Figure:
        figure = PLOT_FUNCTIONS[kind](table)
        line_width = int(11 * figure.get_figwidth())
        figure.suptitle(fill(table.title, line_width), fontsize=11)
        if kind != "heatmap":
            figure.supxlabel(fill(_describe_error_bars(table), line_width), fontsize=8)
        return figure

    return render_png(draw_figure)


def render_png(draw_figure: Callable[[], Figure], dpi: int = 100) -> bytes:
    """Return the figure that `draw_figure` creates as a PNG, with all text taken literally."""
    # With parse_math, a name with dollar signs would be typeset as a formula.
    with matplotlib.rc_context({"text.parse_math": False}):
        draw_figure().savefig(png := io.BytesIO(), format="png", dpi=dpi)
    return png.getvalue()


def _draw_bars(table: Table) -> Figure:
    rows, columns = _list_series(table), table.columns
    names = [row.name for row in rows]
    width = min(24, 3 + _get_text_width(names) + len(columns) * max(1.2, 0.3 * len(rows)))
    height = min(40, max(4, 1.4 + 0.2 * _count_lines(names)))
    figure = Figure(figsize=(width, height), layout="constrained")
    axes, bar_width = figure.subplots(), 0.8 / len(rows)
    bars = []
    for index, row in enumerate(rows):
        cells = row.list_cells(columns)
        positions = np.arange(len(columns)) - 0.4 + bar_width * (index + 0.5)
        is_reference = any(cell and cell.is_reference for cell in cells)
        hatch = "//" if is_reference else None
        values, errors = list(map(_get_value, cells)), _get_errors(cells)
        bars.append(
            axes.bar(
                positions, values, bar_width, yerr=errors, color=row.color, capsize=2, hatch=hatch
            )
        )
        for position, top, cell in zip(positions, values + errors[1], cells, strict=True):
            if math.isfinite(top):
                label = _format_value(cell)
                axes.text(position, min(top, 100) + 1, label, ha="center", va="bottom", fontsize=7)
    axes.set_xticks(range(len(columns)), columns, rotation=20, ha="right")
    axes.set(ylabel=RATE_LABEL, ylim=(0, 106))
    axes.legend(bars, names, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    return figure


def _draw_heatmap(table: Table) -> Figure:
    rows, columns = _list_series(table), table.columns
    names = [row.name for row in rows]
    width = min(24, 3 + 1.25 * _get_text_width(names) + 0.9 * len(columns))
    row_height = 0.15 + 0.2 * max(_count_lines([name]) for name in names)
    figure = Figure(figsize=(width, min(40, 2.2 + row_height * len(rows))), layout="constrained")
    axes = figure.subplots()
    grid = [row.list_cells(columns) for row in rows]
    values = [list(map(_get_value, cells)) for cells in grid]
    image = axes.imshow(values, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for y, cells in enumerate(grid):
        for x, cell in enumerate(cells):
            color = "white" if values[y][x] > 55 else "black"
            label = _format_value(cell, show_std=True)
            axes.text(x, y, label, ha="center", va="center", color=color)
    axes.set_xticks(range(len(columns)), columns, rotation=30, ha="right")
    axes.set_yticks(range(len(rows)), names)
    figure.colorbar(image, label=RATE_LABEL)
    return figure


def _draw_lines(table: Table) -> Figure:
    """Draw the rate against the budget, with a panel for each column and a line for each row."""
    rows, columns = _list_series(table, merge_budgets=True), table.columns
    names = [row.name for row in rows]
    column_count = min(MAX_PANEL_COLUMNS, len(columns))
    row_count = math.ceil(len(columns) / column_count)
    size = (1 + _get_text_width(names) + 3 * column_count, 1.1 + 2.8 * row_count)
    figure = Figure(figsize=size, layout="constrained")
    for index, column in enumerate(columns, start=1):
        axes = figure.add_subplot(row_count, column_count, index)
        lines = []
        for row in rows:
            cells = sorted(row.cells.get(column, []), key=_get_budget)
            curve = list(map(_get_budget, cells)), list(map(_get_value, cells))
            lines += axes.plot(*curve, "o-", color=row.color)
            axes.errorbar(*curve, _get_errors(cells), fmt="none", ecolor=row.color, capsize=2)
        axes.set(title=column, xlabel=BUDGET_HEADING, ylabel=RATE_LABEL, ylim=(-3, 103))
        axes.set_xticks(sorted({_get_budget(c) for c in table.cells if c.column == column}))
    figure.legend(lines, names, loc="outside right center", fontsize=8)
    return figure


def _list_series(table: Table, merge_budgets: bool = False) -> list[Series]:
    """Return each row, named by those of its labels that are not equal in all rows."""
    ignored = (SEEDS_HEADING, BUDGET_HEADING) if merge_budgets else (SEEDS_HEADING,)
    headings = [heading for heading in table.headings if heading not in ignored]

    def get_labels(cell: Cell) -> tuple[str, ...]:
        return tuple(
            f"ε = {cell.row.get(heading)}"
            if heading == BUDGET_HEADING
            else cell.row.get(heading, "")
            for heading in headings
        )

    rows = group_by(table.cells, get_labels)
    is_distinctive = [len(rows) == 1 or len(set(labels)) > 1 for labels in zip(*rows, strict=True)]
    attacks = {labels: cells[0].row.get("Attack", "") for labels, cells in rows.items()}
    default_colors = assign_colors({labels: name.lower() for labels, name in attacks.items()})
    return [
        Series(
            fill(", ".join(filter(None, compress(labels, is_distinctive))), MAX_NAME_WIDTH),
            table.colors.get(
                (cells[0].row.get("Source", ""), attacks[labels]), default_colors[labels]
            ),
            group_by(cells, lambda cell: cell.column),
        )
        for labels, cells in rows.items()
    ]


def _get_text_width(names: Sequence[str]) -> float:
    """Return the approximate width in inches of a legend of `names`."""
    return 0.6 + 0.07 * max(len(line) for name in names for line in name.split("\n"))


def _count_lines(names: Sequence[str]) -> int:
    return sum(name.count("\n") + 1 for name in names)


def _get_budget(cell: Cell) -> int:
    return int(cell.row[BUDGET_HEADING])


def _get_value(cell: Cell | None) -> float:
    if cell is None:
        return math.nan
    value = cell.paper if cell.is_reference else cell.value
    return math.nan if value is None else value


def _get_errors(cells: Sequence[Cell | None]) -> np.ndarray:
    """Return the 2 × N lengths of the error bars below and above each value."""
    errors = np.zeros((2, len(cells)))
    for index, cell in enumerate(cells):
        if cell and cell.std is not None:
            errors[:, index] = cell.std
        elif cell and cell.value is not None and cell.low is not None and cell.high is not None:
            errors[:, index] = cell.value - cell.low, cell.high - cell.value
    # At 0% and 100%, rounding can put a bound on the wrong side of the value.
    return errors.clip(min=0)


def _describe_error_bars(table: Table) -> str:
    has_std = {cell.std is not None for cell in table.cells if cell.low is not None}
    if has_std == {True, False}:
        return "Error bars: ± standard deviation over seeds; for one seed, the 95% interval."
    if has_std == {True}:
        return "Error bars: ± standard deviation over seeds."
    return "Error bars: 95% intervals." if has_std else ""


def _format_value(cell: Cell | None, show_std: bool = False) -> str:
    if cell is None or math.isnan(value := _get_value(cell)):
        return ""
    spread = f" ± {cell.std:.0f}" if show_std and cell.std is not None else ""
    return f"{value:.0f}{spread}{cell.marks}"


PLOT_FUNCTIONS: dict[str, Callable[[Table], Figure]] = {
    "bars": _draw_bars,
    "heatmap": _draw_heatmap,
    "lines": _draw_lines,
}
