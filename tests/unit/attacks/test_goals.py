"""The goals computed from logits."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.factories import load_image_batch
from tests.unit.attacks.factories import UNLABELLED
from ttp_lightning.attacks.goals import Logit, PoincareTriplet


@pytest.mark.slow
def test_logit_goal_negates_the_target_logit(context):
    goal, images = Logit(), load_image_batch("coffee.png", size=32)
    goal.prepare(context)
    assert goal.loss_for(images, UNLABELLED)(images) == -context.model(images)[0, 555]


@given(st.lists(st.floats(0.1, 9), min_size=4, max_size=4))
def test_po_trip_follows_its_formula(magnitudes):
    logits = np.array(magnitudes) * [1, -1, 1, -1]
    u, v = logits / np.abs(logits).sum(), np.maximum(np.eye(4)[2] - 1e-5, 0)
    distance = np.arccosh(1 + 2 * (u - v) @ (u - v) / ((1 - u @ u) * (1 - v @ v)))
    cosines = np.abs(logits) / np.linalg.norm(logits)
    expected = distance + 0.01 * np.clip(cosines[1] - cosines[2] + 0.007, 0, 2.1)
    value = PoincareTriplet().compute_loss(torch.tensor(logits[None]), *torch.tensor([[1], [2]]))
    assert float(value) == pytest.approx(expected, rel=1e-9)
