"""Confidence intervals for rates, and a sanity check of clean accuracy."""

import math
from collections.abc import Sequence

from ttp_lightning.core.errors import UserError

Z_95 = 1.959964
# A model with 50% accuracy misclassifies 8 images out of 8 once in 256 samples.
MIN_LABELED_COUNT = 8
MIN_SHIFTED_COUNT = 3
# With fewer classes, ordinary errors often fall on an adjacent index.
MIN_CLASSES_FOR_SHIFT = 10


class ChanceAccuracy(UserError):
    """A model's clean predictions are unrelated to the labels."""


def compute_wilson_interval(hits: float, n: float) -> tuple[float, float]:
    """Return the 95% Wilson score interval, in percent, for `hits` successes in `n` trials."""
    center = (hits + Z_95**2 / 2) / (n + Z_95**2)
    half_width = Z_95 * math.sqrt(hits * (n - hits) / n + Z_95**2 / 4) / (n + Z_95**2)
    return 100 * max(0.0, center - half_width), 100 * min(1.0, center + half_width)


def compute_paired_interval(clusters: Sequence[Sequence[int]]) -> tuple[float, float]:
    """Return the 95% interval, in percentage points, of the mean of paired differences.

    Each difference is −1, 0 or 1, and those in one of `clusters` may be correlated. With clusters
    of one, this is the adjusted Wald interval of Agresti and Min (2005).
    """
    mean_size = sum(map(len, clusters)) / len(clusters)
    # (weight, sum, size). The pseudo-clusters keep the width above zero if all pairs agree.
    rows: list[tuple[float, float, float]] = [(1, sum(each), len(each)) for each in clusters]
    rows += [(0.5, sign * mean_size, mean_size) for sign in (-1, 0, 0, 1)]
    count = sum(weight * size for weight, _, size in rows)
    center = sum(weight * total for weight, total, _ in rows) / count
    squares = sum(weight * (total - center * size) ** 2 for weight, total, size in rows)
    half_width = Z_95 * math.sqrt(squares) / count
    return 100 * max(-1.0, center - half_width), 100 * min(1.0, center + half_width)


def require_better_than_chance(
    victim: str,
    correct_count: int,
    labeled_count: int,
    class_count: int,
    one_below: int = 0,
    one_above: int = 0,
) -> None:
    """Raise UserError if the clean predictions rule out a working `victim` with correct labels.

    `one_below` and `one_above` count the predictions equal to label − 1 and label + 1. They
    reveal labels that are off by one on samples too small for the accuracy to do so.
    """
    shifted_count = max(one_below, one_above)
    is_shifted = (
        shifted_count >= max(MIN_SHIFTED_COUNT, labeled_count / 3)
        and shifted_count > 4 * correct_count
    )
    if is_shifted and class_count >= MIN_CLASSES_FOR_SHIFT:
        sign = "-" if one_below > one_above else "+"
        raise ChanceAccuracy(
            f"The labels appear to be off by one: {victim} predicts the label on {correct_count} "
            f"of {labeled_count} clean images, and label {sign} 1 on {shifted_count}. Class "
            "indices start at 0, except in a TrueLabel column and in val_rs.csv, where they start "
            "at 1. Renumber the labels."
        )
    if labeled_count < MIN_LABELED_COUNT:
        return
    lower_bound, upper_bound = compute_wilson_interval(correct_count, labeled_count)
    chance_accuracy = 100 / class_count
    if (
        lower_bound <= chance_accuracy + 2
        and upper_bound < chance_accuracy + (100 - chance_accuracy) / 3
    ):
        raise ChanceAccuracy(
            f"{victim} classifies {correct_count} of {labeled_count} clean images correctly, no "
            f"better than guessing among {class_count} classes, so a target rate would be "
            "meaningless. Check the model's class order, normalization and weights, and whether "
            "the labels are off by one (indices start at 0). If the images have no labels, add "
            "data.labels=ignore."
        )
