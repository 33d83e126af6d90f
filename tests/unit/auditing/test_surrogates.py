"""The linear head of a surrogate."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from ttp_lightning.auditing.surrogates import WEIGHT_DECAY, fit_linear_head


def test_head_matches_balanced_logistic_regression():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [40, 10, 5])
    features = 7 + 3 * (rng.normal(size=(55, 4)) + np.eye(4)[labels])
    variances = features.var(0)
    inputs = (features - features.mean(0)) / np.sqrt((variances + np.median(variances)) / 2)

    def compute_logits(parameters):
        return inputs @ parameters[:12].reshape(4, 3) + parameters[12:]

    def compute_loss(parameters):
        losses = -log_softmax(compute_logits(parameters), axis=1)[np.arange(55), labels]
        penalty = WEIGHT_DECAY * np.square(parameters[:12]).sum() / 3
        return np.mean([losses[labels == label].mean() for label in range(3)]) + penalty

    expected = softmax(compute_logits(minimize(compute_loss, np.zeros(15)).x), axis=1)
    weight, bias = fit_linear_head(torch.tensor(features), torch.tensor(labels), 3)
    actual = softmax(features @ weight.numpy().T + bias.numpy(), axis=1)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
