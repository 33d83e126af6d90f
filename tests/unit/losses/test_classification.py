import numpy as np
import pytest
import torch
from scipy.special import log_softmax

from ttp_lightning.losses.classification import CrossEntropy
from ttp_lightning.losses.objective import Objective, get_clean_key


def test_cross_entropy_follows_gap_and_cda_formulas():
    perturbed, clean = np.random.default_rng(0).normal(size=(2, 3, 5))
    terms = {"gap": CrossEntropy("v", logarithm=True), "cda": CrossEntropy("v", relativistic=True)}
    outputs = {"v": torch.tensor(perturbed), get_clean_key("v"): torch.tensor(clean)}
    losses = Objective(terms)(outputs, torch.empty(3, 0), target_index=2)
    assert float(losses["gap"]) == pytest.approx(np.log(-log_softmax(perturbed, 1)[:, 2].mean()))
    assert float(losses["cda"]) == pytest.approx(-log_softmax(perturbed - clean, 1)[:, 2].mean())
