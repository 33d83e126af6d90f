"""The `fail_above` gate."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from ttp_lightning.core.errors import Inconclusive, RateTooHigh, UserError
from ttp_lightning.evaluation.gate import (
    compute_min_sample_size,
    decide_gate,
    require_rates_at_most,
)
from ttp_lightning.storage.records import read_records

STORED_DIRECTORY = Path(__file__).parents[2] / "stored"


def create_record(n, new_hits, clean_hits=0, skipped=0):
    record = read_records(STORED_DIRECTORY / "v3/results.jsonl")[0]
    counts = {"hits": new_hits + clean_hits, "new_hits": new_hits, "clean_hits": clean_hits}
    return replace(record, n=n, skipped=skipped, **counts)


@pytest.mark.parametrize(
    ("n", "hits", "skipped", "max_rate", "error_type"),
    [
        (1, 0, 30, 5, UserError),
        (1, 0, 30, 99, UserError),
        (96, 4, 4, 5, UserError),
        (96, 6, 4, 5, RateTooHigh),
    ],
)
def test_gate_fails_if_unreadable_images_could_exceed_the_rate(
    n, hits, skipped, max_rate, error_type
):
    passing = create_record(999, 4, skipped=1)
    require_rates_at_most(max_rate, [passing])
    with pytest.raises(UserError) as error:
        require_rates_at_most(max_rate, [passing, create_record(n, hits, skipped=skipped)])
    assert error.type is error_type


def test_gate_ignores_images_already_classified_as_the_target():
    require_rates_at_most(5, [create_record(1000, 2, clean_hits=500)])
    # 4% of all images, and 8% of those that had another class.
    with pytest.raises(RateTooHigh, match=r"8% .*40 of the 500 "):
        require_rates_at_most(5, [create_record(1000, 40, clean_hits=500)])


@pytest.mark.parametrize(
    ("counts", "error_type"),
    [((10, 0), Inconclusive), ((200, 0, 200), Inconclusive), ((10, 1), RateTooHigh)],
)
def test_gate_reports_a_sample_that_is_too_small(counts, error_type):
    with pytest.raises(error_type, match="too small"):
        require_rates_at_most(5, [create_record(*counts)])


@given(st.integers(1, 500), st.floats(0, 1), st.floats(0.1, 99))
def test_decide_gate_agrees_with_scipy(n, fraction, max_rate):
    hits = round(n * fraction**3)
    upper_bound = 100 * binomtest(hits, n).proportion_ci(method="wilson").high
    expected = "pass" if upper_bound <= max_rate else "inconclusive"
    assert decide_gate(hits, n, max_rate) == ("fail" if 100 * hits / n > max_rate else expected)


@given(st.just(0) | st.floats(0.1, 100))
def test_min_sample_size_is_the_first_that_passes(max_rate):
    n = compute_min_sample_size(max_rate)
    assert [decide_gate(0, size, max_rate) for size in (n - 1, n)] == ["inconclusive", "pass"]
