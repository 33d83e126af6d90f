"""The matching terms, compared with SciPy implementations of their equations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cosine
from scipy.special import logsumexp, softmax
from scipy.stats import entropy

from ttp_lightning.losses.matching import (
    DirectionMatching,
    DistributionMatching,
    LogitMatching,
    NeighbourhoodMatching,
    RunnerUpPenalty,
)

# Three N × n arrays, from a seed, N and n.
OUTPUT_TRIPLES = st.tuples(st.integers(0, 1000), st.integers(1, 6), st.integers(2, 9)).map(
    lambda values: np.random.default_rng(values[0]).normal(0, 3, (3, *values[1:]))
)


def compute_reference_kl(first, second):
    p, q = softmax(first, axis=1), softmax(second, axis=1)
    return entropy(p, q, axis=1) + entropy(q, p, axis=1)


def compute_reference_similarities(rows, columns):
    return [[1 - cosine(row, column) for column in columns] for row in rows]


@given(OUTPUT_TRIPLES)
def test_distribution_matching_is_mean_symmetric_kl(outputs):
    source, target, _ = torch.from_numpy(outputs)
    loss = DistributionMatching("view")({"view": source}, target)
    assert float(loss) == pytest.approx(compute_reference_kl(*outputs[:2]).mean())


def test_distribution_matching_has_finite_gradients_for_saturated_logits():
    source = torch.tensor([[500.0, -500.0]], requires_grad=True)
    DistributionMatching("view")({"view": source}, -source.detach()).backward()
    assert source.grad.isfinite().all()


@given(OUTPUT_TRIPLES)
def test_neighbourhood_matching_follows_equations_5_to_8(outputs):
    expected = compute_reference_kl(
        compute_reference_similarities(*outputs[:2]),
        compute_reference_similarities(outputs[2], outputs[2]),
    ).sum()
    first, second, target = torch.from_numpy(outputs)
    loss = NeighbourhoodMatching(["a", "b"])({"a": first, "b": second}, target)
    assert float(loss) == pytest.approx(expected, abs=1e-9)


@given(OUTPUT_TRIPLES)
def test_logit_matching_is_cross_entropy_without_logsumexp(outputs):
    p, q = softmax(outputs[0], axis=1), softmax(outputs[1], axis=1)
    expected = entropy(q, p, axis=1) + entropy(q, axis=1) - logsumexp(outputs[0], axis=1)
    source, target, _ = torch.from_numpy(outputs)
    loss = LogitMatching("view")({"view": source}, target)
    assert float(loss) == pytest.approx(expected.mean())


@pytest.mark.parametrize("class_count", [2, 21, 50])
def test_runner_up_penalty_covers_twenty_classes_after_first(class_count):
    source, target = np.random.default_rng(0).normal(0, 3, (2, 3, class_count))
    expected = [
        logsumexp(logits[np.argsort(-target_logits)[1:21]] / 2)
        for logits, target_logits in zip(source, target, strict=True)
    ]
    loss = RunnerUpPenalty("v", weight=0.6)({"v": torch.tensor(source)}, torch.tensor(target))
    assert float(loss) == pytest.approx(0.6 * np.mean(expected))


def test_direction_matching_is_cosine_distance():
    source, target = np.random.default_rng(0).normal(size=(2, 3, 5))
    loss = DirectionMatching("v")({"v": torch.tensor(source)}, torch.tensor(target))
    assert float(loss) == pytest.approx(np.mean(list(map(cosine, source, target, strict=True))))
