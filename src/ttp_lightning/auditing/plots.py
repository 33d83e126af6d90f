"""The plots of the audit report. Every rate is drawn with its 95% interval."""

import io
from collections.abc import Collection, Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ttp_lightning.auditing.findings import Findings, VictimFindings
from ttp_lightning.auditing.tables import WORST_CASE, list_series
from ttp_lightning.auditing.worst_case import Rate, Role
from ttp_lightning.reports.colors import assign_colors

# With parse_math, a name with dollar signs would be typeset as a formula.
STYLE: Any = {
    "text.parse_math": False,
    "font.size": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
WORST_CASE_COLOR = "#111111"
LIMIT_COLOR = "#777777"
LABELS = {
    Role.GENERATOR: "Trained generator",
    Role.ITERATIVE: "Per-image attack",
    Role.NOISE: "Random noise",
    Role.WHITE_BOX: "With a copy of the model",
}
WORST_CASE_LABEL = "Any attack without the model"
RATE_LABEL = "Successful attempts (%)"
# All victims' worst cases have one color, so these tell them apart.
VICTIM_STYLES = (("o", "-"), ("s", "--"), ("^", ":"), ("D", "-."), ("v", "-"))
MAX_LABEL_LENGTH = 32
MAX_PLOTTED_TARGETS = 12


@matplotlib.rc_context(STYLE)
def render_budget_plot(findings: Findings, victim: VictimFindings) -> bytes:
    """Return a PNG of each attack's rate on `victim` against the budget."""
    series = {}
    for name, roles in list_series(victim.outcomes).items():
        style = {"marker": "o", "linestyle": "--" if Role.WHITE_BOX in roles else "-"}
        width = {"linewidth": 2.4 if name == WORST_CASE else 1.2}
        rates = [victim.outcomes.compute_rate(b.levels, roles) for b in findings.plan.budgets]
        series[_get_label(name, roles)] = (
            rates,
            {"color": _get_color(victim, name), **style, **width},
        )
    return _render_lines(findings, series)


@matplotlib.rc_context(STYLE)
def render_comparison_plot(findings: Findings) -> bytes:
    """Return a PNG of each victim's black-box worst case against the budget."""
    series = {
        victim.name: (
            [victim.outcomes.compute_rate(budget.levels) for budget in findings.plan.budgets],
            {"color": WORST_CASE_COLOR, "marker": marker, "linestyle": line_style, "mfc": "white"},
        )
        for victim, (marker, line_style) in zip(findings.victims, cycle(VICTIM_STYLES))
    }
    return _render_lines(findings, series)


@matplotlib.rc_context(STYLE)
def render_target_plot(findings: Findings, victim: VictimFindings) -> bytes:
    """Return a PNG with a bar for each attack on the most vulnerable targets, at `findings.eps`."""
    outcomes, eps = victim.outcomes, findings.eps
    targets = sorted(
        findings.plan.targets, key=lambda t: -outcomes.compute_rate(eps, target=t.index).percent
    )[:MAX_PLOTTED_TARGETS]
    series = list_series(outcomes)
    figure = Figure(figsize=(7.2, 2.9), layout="constrained")
    axes, width = figure.subplots(), 0.84 / len(series)
    handles = []
    for index, (name, roles) in enumerate(series.items()):
        rates = [outcomes.compute_rate(eps, roles, target.index) for target in targets]
        positions = np.arange(len(targets)) - 0.42 + width * (index + 0.5)
        values, errors = _get_values_and_errors(rates)
        hatch = "///" if Role.WHITE_BOX in roles else None
        style: Any = {"color": _get_color(victim, name), "hatch": hatch, "edgecolor": "white"}
        handles.append(axes.bar(positions, values, width, **style))
        # The white outline keeps an interval visible on a dark bar.
        for color, thickness in (("white", 2.2), (WORST_CASE_COLOR, 0.8)):
            axes.errorbar(positions, values, errors, fmt="none", ecolor=color, elinewidth=thickness)
    limit_line = axes.axhline(findings.plan.max_rate, color=LIMIT_COLOR, linestyle=":")
    rotation: Any = {"rotation": 30, "ha": "right"} if len(targets) > 4 else {}
    axes.set_xticks(range(len(targets)), [_truncate(t.lemmas[0]) for t in targets], **rotation)
    labels = [_get_label(name, roles) for name, roles in series.items()]
    return _render_figure(figure, axes, [*handles, limit_line], [*labels, "Limit"], 3)


def _render_lines(
    findings: Findings, series: Mapping[str, tuple[Sequence[Rate], Mapping[str, Any]]]
) -> bytes:
    figure = Figure(figsize=(4.5, 3.0), layout="constrained")
    axes, levels = figure.subplots(), np.array([b.levels for b in findings.plan.budgets])
    span = max(1, int(np.ptp(levels)))
    handles = []
    for index, (rates, style) in enumerate(series.values()):
        # Shifted, so that the intervals do not cover each other.
        positions = levels + 0.014 * span * (index - (len(series) - 1) / 2)
        values, errors = _get_values_and_errors(rates)
        handles += axes.plot(positions, values, markersize=4, zorder=3, **style)
        axes.errorbar(positions, values, errors, fmt="none", ecolor=style["color"], elinewidth=0.8)
    axes.set_xticks(levels)
    axes.set_xlim(levels[0] - 0.1 * span, levels[-1] + 0.1 * span)
    axes.set_xlabel("Largest change to a pixel, ε (of 255 levels)")
    return _render_figure(figure, axes, handles, list(map(_truncate, series)), 2)


def _render_figure(
    figure: Figure, axes: Axes, handles: list[Any], labels: list[str], column_count: int
) -> bytes:
    axes.set(ylabel=RATE_LABEL, ylim=(-2, 103), axisbelow=True)
    axes.grid(axis="y", color="#e6e6e6")
    figure.legend(handles, labels, loc="outside lower center", ncols=column_count, handlelength=3)
    figure.savefig(png := io.BytesIO(), format="png", dpi=200)
    return png.getvalue()


def _get_values_and_errors(rates: Sequence[Rate]) -> tuple[np.ndarray, np.ndarray]:
    values = np.array([rate.percent for rate in rates])
    return values, np.abs(np.array([rate.interval for rate in rates]).T - values)


def _get_color(victim: VictimFindings, series_name: str) -> str:
    colors = assign_colors({name: name for name in victim.outcomes.attack_names.values()})
    return colors.get(series_name, WORST_CASE_COLOR)


def _get_label(series_name: str, roles: Collection[Role]) -> str:
    return WORST_CASE_LABEL if series_name == WORST_CASE else LABELS[next(iter(roles))]


def _truncate(label: str) -> str:
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[: MAX_LABEL_LENGTH - 1]}…"
