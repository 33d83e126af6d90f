"""The `fail_above` release gate."""

import math
from collections.abc import Sequence
from typing import Literal

from ttp_lightning.core.errors import Inconclusive, RateTooHigh, UserError
from ttp_lightning.core.statistics import Z_95, compute_wilson_interval
from ttp_lightning.storage.records import Record

MAX_UNREADABLE_FRACTION = 0.1

GateDecision = Literal["pass", "fail", "inconclusive"]


def decide_gate(hits: int, n: int, max_rate: float) -> GateDecision:
    """Compare the rate of `hits` in `n` images with `max_rate` percent.

    A pass needs the whole 95% interval at or below `max_rate`. No sample puts it at 0, so
    `max_rate=0` passes without a hit.
    """
    if not n:
        return "inconclusive"
    if 100 * hits / n > max_rate:
        return "fail"
    is_bounded = max_rate == 0 or compute_wilson_interval(hits, n)[1] <= max_rate
    return "pass" if is_bounded else "inconclusive"


def compute_min_sample_size(max_rate: float) -> int:
    """Return the fewest images with which `decide_gate` passes, which it does without a hit."""
    return max(1, math.ceil(Z_95**2 * (100 / max_rate - 1))) if max_rate else 1


def require_rates_at_most(max_rate: float, records: Sequence[Record]) -> None:
    """Raise unless each record passes the gate on the images not already classified as the target.

    The error is RateTooHigh for a failure, and Inconclusive if a sample is too small.
    """
    ranked = sorted(records, key=_compute_rate, reverse=True)
    if decide_gate(*_get_counts(highest := ranked[0]), max_rate) == "fail":
        lower_bound, _ = compute_wilson_interval(*_get_counts(highest))
        caveat = " The sample is too small to rule out a rate below it." * (lower_bound < max_rate)
        raise RateTooHigh(f"{_describe_rate(highest)}, above fail_above={max_rate:g}%.{caveat}")
    for record in ranked:
        _require_readable_images(record, max_rate)
    for record in ranked:
        if decide_gate(*_get_counts(record), max_rate) == "inconclusive":
            raise Inconclusive(
                f"The sample is too small to decide fail_above={max_rate:g}%: "
                f"{_describe_rate(record)}. Score more images: a pass needs "
                f"{compute_min_sample_size(max_rate):,} without a hit, and more with hits."
            )


def _get_counts(record: Record) -> tuple[int, int]:
    assert record.new_hits is not None, "The gate needs OutputOptions(needs_new_hits=True)."
    return record.new_hits, record.n - record.clean_hits


def _compute_rate(record: Record) -> float:
    hits, n = _get_counts(record)
    return 100 * hits / n if n else 0.0


def _describe_rate(record: Record) -> str:
    hits, n = _get_counts(record)
    target_name = "their target" if record.target is None else record.target_name
    if not n:
        return f"{record.victim} classified every clean image as {target_name} already"
    lower_bound, upper_bound = compute_wilson_interval(hits, n)
    return (
        f"{record.victim} classified {_compute_rate(record):.4g}% of the images as {target_name} "
        f"({hits:,} of the {n:,} that had another class unperturbed; 95% interval "
        f"{lower_bound:.1f}% to {upper_bound:.1f}%)"
    )


def _require_readable_images(record: Record, max_rate: float) -> None:
    if not record.skipped:
        return
    hits, n = _get_counts(record)
    selected_count = record.n + record.skipped
    # The rate if every unreadable image were a hit.
    upper_bound = 100 * (hits + record.skipped) / (n + record.skipped)
    if upper_bound > max_rate or record.skipped > MAX_UNREADABLE_FRACTION * selected_count:
        raise UserError(
            f"fail_above={max_rate:g}% cannot pass: {record.skipped:,} of {selected_count:,} "
            f"images in {record.images} are unreadable, so the rate on {record.victim} may be "
            f"up to {upper_bound:.4g}%. Repair or remove the files that were skipped."
        )
