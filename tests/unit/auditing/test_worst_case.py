"""The worst case over attacks, and its intervals."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from tests.unit.auditing.factories import create_measurement
from ttp_lightning.auditing.worst_case import ModelOutcomes, Role
from ttp_lightning.core.statistics import compute_paired_interval

HIT_SETS = st.sets(st.integers(0, 19))


@given(st.lists(HIT_SETS, min_size=5, max_size=5))
def test_rate_is_union_of_black_box_hits_on_eligible_images(hit_sets):
    *hits, already_target = hit_sets
    outcomes = ModelOutcomes(
        create_measurement(role, role_hits, 30, already_target=already_target)
        for role, role_hits in zip(Role, hits, strict=True)
    )
    black_box_count = len(set().union(*hits[:3]) - already_target)
    rate = outcomes.compute_rate(16)
    assert (rate.hit_count, rate.count) == (black_box_count, 30 - len(already_target))
    expected = binomtest(rate.hit_count, rate.count).proportion_ci(method="wilson")
    assert rate.interval == pytest.approx((100 * expected.low, 100 * expected.high), abs=1e-4)
    white_box_count = len(set().union(*hits) - already_target)
    assert outcomes.compute_rate(16, [Role.WHITE_BOX]).hit_count == white_box_count


def test_hit_counts_at_every_larger_budget():
    outcomes = ModelOutcomes(
        create_measurement(Role.ITERATIVE, hits, eps=eps) for eps, hits in ((4, {1}), (8, {2}))
    )
    assert [outcomes.compute_rate(eps).hit_count for eps in (4, 8)] == [1, 2]


def test_further_targets_on_same_images_do_not_narrow_interval():
    measurements = [create_measurement(Role.NOISE, range(30), target=target) for target in (1, 2)]
    rate = ModelOutcomes(measurements).compute_rate(16)
    assert rate.count == 200
    assert rate.interval == pytest.approx(ModelOutcomes(measurements[:1]).compute_rate(16).interval)


def test_difference_uses_attempts_of_both_models():
    before = ModelOutcomes([create_measurement(Role.ITERATIVE, range(60))])
    after = ModelOutcomes([create_measurement(Role.ITERATIVE, range(30), already_target=range(20))])
    difference = after.compute_difference(before, 16)
    assert (difference.count, difference.points) == (80, -100 * 30 / 80)
    assert difference.interval[0] < difference.points < difference.interval[1] < 0


@given(st.integers(0, 30), st.integers(0, 30), st.integers(20, 50), st.integers(1, 4))
def test_paired_interval_matches_agresti_min(gains, losses, ties, cluster_size):
    b, c, n = gains + 0.5, losses + 0.5, gains + losses + ties + 2
    half_width = 1.959964 * math.sqrt(b + c - (b - c) ** 2 / n) / n
    differences = [1] * gains + [-1] * losses + [0] * ties
    actual = compute_paired_interval([[value] * cluster_size for value in differences])
    expected = 100 * ((b - c) / n - half_width), 100 * ((b - c) / n + half_width)
    assert actual == pytest.approx(expected)


def test_paired_interval_covers_true_difference_with_correlated_targets():
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(300):
        difficulty = rng.random((60, 1))
        clusters = (difficulty < 0.5).astype(int) - (rng.random((60, 3)) < 0.3)
        lower, upper = compute_paired_interval(clusters.tolist())
        covered_count += lower <= 20 <= upper
    assert 0.92 < covered_count / 300 < 0.99
