"""The candidate tiles of `method.pattern_search`, with synthetic scores."""

import pytest
import torch

from ttp_lightning.training.module import GRAY_LEVEL
from ttp_lightning.training.pattern_search import CandidateTrainer, count_candidates

RADIUS = 16 / 255


def score_redness(images):
    return (images[:, 0] - images[:, 1:].mean(dim=1)).mean(dim=(1, 2))


@pytest.mark.parametrize(("window_count", "expected"), [(60, 0), (130, 1), (1920, 15), (1e9, 32)])
def test_candidate_count_follows_window_count(window_count, expected):
    assert count_candidates(window_count) == expected


@pytest.mark.parametrize(("tile_side", "window_side"), [(16, 32), (32, 24)])
def test_candidates_approach_maximum_score_within_budget(tile_side, window_side):
    torch.manual_seed(0)
    trainer = CandidateTrainer(score_redness, window_side, RADIUS)
    tiles, scores = trainer.train_candidates(torch.zeros(2, 3, tile_side, tile_side))
    assert (tiles[:, 0] > 0).all()
    assert (tiles[:, 1:] < 0).all()
    assert scores.tolist() == pytest.approx([2 * RADIUS] * 2, rel=0.1)


def test_windows_cover_tile_center_first_and_whole_tile_later():
    torch.manual_seed(0)
    trainer = CandidateTrainer(score_redness, window_side=16, radius=RADIUS)
    tiles = torch.ones(1, 3, 64, 64)
    tiles[..., 16:48, 16:48] = -1

    def list_means(progress):
        windows = torch.cat([trainer.render_windows(tiles, progress) for _ in range(50)])
        return (windows.mean(dim=(1, 2, 3)) - GRAY_LEVEL) / RADIUS

    assert list_means(0.0).tolist() == pytest.approx([-2.5] * 50, abs=0.1)
    assert list_means(0.9).aminmax() == pytest.approx((-1, 1), abs=0.1)
