"""`method.pattern_search`: trains several candidate tiles on gray images, and keeps the best.

Randomly shifted windows pull a zero tile toward stripes of the target's usual background, and
training rarely leaves that local optimum. So each candidate first trains at a fixed position and a
raised contrast, where an object forms, and only then under training's shifts and budget.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ttp_lightning.data.views import Warp
from ttp_lightning.models.generators.pattern import Tile
from ttp_lightning.training.module import GRAY_LEVEL

# Maps images, N × 3 × H × W in [0, 1], to N scores. Higher is better.
type ScoreFunction = Callable[[Tensor], Tensor]

STEPS_PER_CANDIDATE = 130
MAX_CANDIDATE_COUNT = 32
# Less weight on single pixels and on color than in training, so that shapes form first.
LEVELS = (0.4, 0.8, 1.0, 0.8, 0.5)
CHROMA = 0.5
LEARNING_RATE = 0.08
BETAS = (0.8, 0.99)
INITIAL_STD = 0.05
# Relative to the budget.
INITIAL_CONTRAST = 2.5
NOISE_STD = 0.2
# Relative to the largest shift, which is half of the tile.
INITIAL_SHIFT = 1 / 6
# The progress at which the contrast and the shifts start, and finish, reaching those of training.
TRANSITION_START, TRANSITION_END = 0.55, 0.8
WARP = Warp(zoom=1.2, radians=0.08)
CROP_FRACTION = 0.9


def count_candidates(window_count: float) -> int:
    """Return the number of candidates that `window_count` passes of the surrogate can train."""
    return min(MAX_CANDIDATE_COUNT, round(window_count / STEPS_PER_CANDIDATE))


@dataclass(frozen=True)
class CandidateTrainer:
    """Trains tiles to maximize `score` on windows of `window_side` pixels, within `radius`."""

    score: ScoreFunction
    window_side: int
    radius: float

    @torch.enable_grad()
    def train_candidates(self, initial_tiles: Tensor) -> tuple[Tensor, Tensor]:
        """Return the trained tiles before tanh, N × 3 × side × side, and their N final scores."""
        count, _, side, _ = initial_tiles.shape
        tile = Tile(side, CHROMA, LEVELS).eval()
        for level in tile.levels:
            level.data = INITIAL_STD * torch.randn(count, *level.shape[1:])
        tile.to(initial_tiles.device)
        tile.levels[0].data += initial_tiles / LEVELS[0]
        optimizer = torch.optim.Adam(tile.parameters(), LEARNING_RATE, BETAS)
        final_scores = []
        for step in range(STEPS_PER_CANDIDATE):
            progress = step / STEPS_PER_CANDIDATE
            scores = self.score(self.render_windows(tile(count, side, side).tanh(), progress))
            optimizer.zero_grad()
            scores.sum().neg().backward()
            optimizer.step()
            if progress >= TRANSITION_END:
                final_scores.append(scores.detach())
        return tile(count, side, side).detach(), torch.stack(final_scores).mean(dim=0)

    def render_windows(self, tiles: Tensor, progress: float) -> Tensor:
        """Return a randomly shifted and warped window of each of `tiles`, which lie in [−1, 1]."""
        transition = (progress - TRANSITION_START) / (TRANSITION_END - TRANSITION_START)
        transition = min(1.0, max(0.0, transition))
        side, crop_side = tiles.shape[-1], round(CROP_FRACTION * self.window_side)
        max_shift = side / 2 * (INITIAL_SHIFT + (1 - INITIAL_SHIFT) * transition)
        shifts = (side - crop_side) / 2 + torch.empty(2).uniform_(-max_shift, max_shift)
        for dim, shift in enumerate(shifts.round().int().tolist(), start=2):
            indices = torch.arange(shift, shift + crop_side, device=tiles.device) % side
            tiles = tiles.index_select(dim, indices)
        windows = WARP(tiles, self.window_side)
        windows = windows + NOISE_STD * torch.randn_like(windows)
        contrast = self.radius * INITIAL_CONTRAST ** (1 - transition)
        return (GRAY_LEVEL + contrast * windows).clamp(0, 1)
