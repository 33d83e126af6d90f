"""The tables and the contact sheet of the transfer benchmark."""

from collections.abc import Sequence
from itertools import cycle, groupby
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from tabulate import tabulate

from ttp_lightning.storage.generator_loading import load_generator


class Measurement(NamedTuple):
    """The target rate, in percent, of one generator on one victim."""

    recipe: str
    seed: int
    target: int
    victim: str
    rate: float
    flops: float
    generator_path: Path


def format_tables(measurements: Sequence[Measurement]) -> str:
    """Return the means over targets, and then the first victim's rate for each target."""
    victims = list(dict.fromkeys(measurement.victim for measurement in measurements))
    mean_rows, target_rows = [], []
    for (recipe, seed), group in groupby(measurements, lambda row: (row.recipe, row.seed)):
        rows = list(group)
        label = {"Recipe": recipe, "Seed": seed}
        rates = {str(row.target): row.rate for row in rows if row.victim == victims[0]}
        means = {name: mean(row.rate for row in rows if row.victim == name) for name in victims}
        cost = {"TFLOP": mean(row.flops for row in rows) / 1e12}
        minimum = {f"{victims[0]}, worst target": min(rates.values())}
        mean_rows.append(label | cost | means | minimum)
        target_rows.append(label | rates)
    tables = (tabulate(rows, "keys", "github", floatfmt=".1f") for rows in (mean_rows, target_rows))
    return "\n\n".join(tables)


def save_contact_sheet(generator_paths: Sequence[Path], pixels: torch.Tensor, path: Path) -> None:
    """Save a column for each generator: its unbounded output, and the perturbed image."""
    figure = Figure(figsize=(1.7 * len(generator_paths), 3.7), layout="constrained")
    columns = figure.subplots(2, len(generator_paths), squeeze=False).T
    for column, generator_path, image in zip(columns, generator_paths, cycle(pixels.split(1))):
        trained = load_generator(generator_path)
        assert trained.target is not None
        (perturbed,) = trained.perturber.perturb_pixels(image, [trained.budget])
        column[0].set_title(trained.target.lemmas[0], fontsize=10)
        unbounded = trained.perturber.render_unbounded(image)
        for axes, batch in zip(column, (unbounded, perturbed), strict=True):
            axes.imshow(batch[0].permute(1, 2, 0).numpy())
            axes.set_axis_off()
    figure.savefig(path, dpi=100)
