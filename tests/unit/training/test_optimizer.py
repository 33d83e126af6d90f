import pytest

from ttp_lightning.models.generators.pattern import PatternGenerator
from ttp_lightning.training.optimizer import AdamRecipe


@pytest.mark.parametrize(
    ("progress", "tile_lr", "network_lr"), [(0, 1, 0), (0.1, 1, 0.5), (0.4, 1, 2), (0.75, 0.5, 1)]
)
def test_set_learning_rates_applies_warmup_and_decay(progress, tile_lr, network_lr):
    recipe = AdamRecipe(1.0, (0.9, 0.99), {"network": 2.0}, 0.5, {"network": 0.2})
    optimizer = recipe.build_optimizer(PatternGenerator(8, 1.0, gate=False, width=2, blocks=0))
    recipe.set_learning_rates(optimizer, progress)
    assert [group["lr"] for group in optimizer.param_groups] == pytest.approx([tile_lr, network_lr])
