"""Digests of defenses."""

import torch

from ttp_lightning.evaluation.victim import VictimSet


def test_defense_digest_changes_with_the_weights():
    digests = [
        VictimSet([], {"nrp": lambda pixels, w=weight: w * pixels}).compute_defense_digest(
            "nrp", torch.device("cpu")
        )
        for weight in (0.5, 0.5, 0.6)
    ]
    assert digests[0] == digests[1] != digests[2]
