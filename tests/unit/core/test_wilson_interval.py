import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from ttp_lightning.core.statistics import compute_wilson_interval


@given(st.integers(1, 5000), st.floats(0, 1))
def test_wilson_interval_matches_scipy(image_count, fraction):
    hits = round(fraction * image_count)
    expected = [
        100 * bound for bound in binomtest(hits, image_count).proportion_ci(method="wilson")
    ]
    assert compute_wilson_interval(hits, image_count) == pytest.approx(expected, abs=1e-4)
