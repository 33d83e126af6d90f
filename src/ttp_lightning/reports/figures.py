"""The figures of a training run, and galleries of several generators."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ttp_lightning.core.budget import Budget
from ttp_lightning.core.files import atomic_write
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.tracking import VALIDATION_RATE_KEY


class GalleryRow(NamedTuple):
    """One generator in a gallery, and the budget to project its output to."""

    label: str
    perturber: Perturber
    budget: Budget


def save_curves(
    rows: Sequence[Mapping[str, float]], terms: Sequence[str], path: Path, faded_steps: float
) -> None:
    """Plot the loss, its `terms` and the target rates from the `rows` of metrics.csv.

    The first `faded_steps` are shaded, because faded source images are easier to attack.
    """
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    loss_axes, rate_axes = figure.subplots(1, 2)
    steps = [row["step"] for row in rows]
    marker = "." if len(rows) < 30 else None
    for name in ["loss", *terms] if len(terms) > 1 else ["loss"]:
        loss_axes.plot(steps, [row[name] for row in rows], marker=marker, label=name)
    if faded_steps:
        for axes in (loss_axes, rate_axes):
            axes.axvspan(0, faded_steps, color="0.92", label="sources fade in")
    loss_axes.set(xlabel="step", title="Loss")
    loss_axes.legend()
    if all("white_box_rate" in row for row in rows):
        rates = [100 * row["white_box_rate"] for row in rows]
        label = "surrogate, training batches"
        rate_axes.plot(steps, rates, marker=marker, color="0.6", label=label)
    for name in dict.fromkeys(name for row in rows for name in row):
        section, _, victim = name.rpartition("/")
        if section == VALIDATION_RATE_KEY:
            points = [(row["step"], row[name]) for row in rows if name in row]
            rate_axes.plot(*zip(*points, strict=True), marker="o", label=f"held-out, {victim}")
    if rate_axes.lines:
        rate_axes.set(xlabel="step", ylim=(-2, 102), title="Target rate (%)")
        rate_axes.legend()
    else:
        rate_axes.remove()
    _save_figure(figure, path)


def save_samples(
    perturber: Perturber,
    pixels: Tensor,
    budget: Budget,
    path: Path,
    generator_rows: Tensor | None = None,
    titles: Sequence[str] = (),
) -> None:
    """Save clean, unbounded and projected `pixels` (uint8 NCHW), like the paper's Fig. 3.

    `generator_rows` selects each image's target, and `titles` label the columns.
    """
    rows = {
        "clean": pixels,
        "unbounded": perturber.render_unbounded(pixels, generator_rows),
        f"projected, ε = {budget.levels}": perturber.perturb_pixels(
            pixels, [budget], generator_rows
        )[0],
    }
    figure = Figure(figsize=(2.3 * len(pixels) + 0.3, 2.3 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(pixels), squeeze=False)
    for axes, title in zip(grid[0], titles, strict=False):
        axes.set_title(title, parse_math=False)
    for row_axes, (label, images) in zip(grid, rows.items(), strict=True):
        row_axes[0].set_ylabel(label, fontsize=13)
        for axes, image in zip(row_axes, images, strict=True):
            _draw_image(axes, image)
    _save_figure(figure, path)


def save_gallery(rows: Sequence[GalleryRow], pixels: Tensor, path: Path) -> None:
    """Save the clean `pixels` (uint8 NCHW) above each row's unbounded and projected outputs."""
    row_count, column_count = len(rows) + 1, 2 * len(pixels)
    figure = Figure(figsize=(1.8 * column_count + 0.8, 1.8 * row_count), layout="constrained")
    clean_axes, *grid = figure.subplots(row_count, column_count, squeeze=False)
    clean_axes[0].set_ylabel("clean")
    for axes, unused_axes, image in zip(clean_axes[::2], clean_axes[1::2], pixels, strict=True):
        _draw_image(axes, image)
        unused_axes.remove()
    for row_axes, (label, perturber, budget) in zip(grid, rows, strict=True):
        row_axes[0].set_ylabel(label, fontsize=8, parse_math=False)
        unbounded = perturber.render_unbounded(pixels)
        (projected,) = perturber.perturb_pixels(pixels, [budget])
        images = chain.from_iterable(zip(unbounded, projected, strict=True))
        for axes, image in zip(row_axes, images, strict=True):
            _draw_image(axes, image)
    _save_figure(figure, path)


def _draw_image(axes: Axes, image: Tensor) -> None:
    axes.imshow(image.permute(1, 2, 0).cpu().numpy())
    axes.set(xticks=[], yticks=[])


def _save_figure(figure: Figure, path: Path) -> None:
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=100)
