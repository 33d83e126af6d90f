"""The losses and constants of the methods and presets in conf/ and experiments/."""

import pytest
import torch
from hydra import compose, initialize_config_dir

from ttp_lightning.config.loading import get_config_directory
from ttp_lightning.config.schema import TrainSettings, read_settings
from ttp_lightning.core.budget import Budget
from ttp_lightning.training.method import build_recipe, build_views, resolve_budgets


def compose_method(*overrides):
    with initialize_config_dir(str(get_config_directory()), version_base="1.3"):
        return read_settings(compose("train", ["target=0", *overrides]), TrainSettings).method


def compute_fixed_losses(*overrides):
    i, j = torch.arange(4.0).double()[:, None], torch.arange(6.0).double()
    plain, rotated, augmented, target = (
        3 * torch.sin(a * (i + 1) + b * (j + 1) * (i + 2))
        for a, b in [(0.3, 0.7), (0.5, 1.1), (0.9, 0.4), (1.3, 0.2)]
    )
    objective = build_recipe(compose_method(*overrides), Budget(16)).objective
    values = objective({"plain": plain, "rotated": rotated, "augmented": augmented}, target)
    return {name: float(value) for name, value in values.items()}


def test_ttp_matches_reference_losses():
    expected = {"match": 2.45227000, "match_aug": 3.34820569, "neighbourhood": 2.24019610}
    expected["loss"] = sum(expected.values())
    assert compute_fixed_losses("method=ttp") == pytest.approx(expected, abs=1e-7)


def test_ttp_released_matches_reference_losses():
    terms = compute_fixed_losses("method=ttp_released")
    matching = terms["match"] + terms["match_aug"] + terms["match_rotated"]
    assert matching == pytest.approx(10.45977744, abs=1e-7)
    neighbourhood = terms["neighbourhood"] + terms["neighbourhood_rotated"]
    assert neighbourhood == pytest.approx(0.07968925, abs=1e-7)
    assert terms["loss"] == pytest.approx(matching + neighbourhood)


@pytest.mark.parametrize(
    ("name", "lr", "train_eps"), [("ttp", 1e-4, 16), ("ttp_released", 2e-4, 10)]
)
def test_paper_methods_keep_published_constants(name, lr, train_eps):
    method = compose_method(f"method={name}")
    assert method.optimizer == {"lr": lr, "betas": [0.5, 0.999], "decay": 0}
    assert (method.epochs, method.batch_size, method.warp, method.fade_in) == (20, 20, None, 0)
    assert (method.window, method.branch_scale) == (1, 1)
    assert resolve_budgets(method, None) == (Budget(train_eps), Budget(16))
    assert resolve_budgets(method, 32) == (Budget(32), Budget(32))


@pytest.mark.parametrize(
    ("preset", "terms", "has_smoothing"),
    [
        ("ablation_matching", ["match"], False),
        ("ablation_smoothing", ["match"], True),
        ("ablation_augmentation", ["match", "match_aug"], True),
        ("ttp_small", ["match", "match_aug", "neighbourhood"], True),
    ],
)
def test_preset_selects_terms_and_smoothing(preset, terms, has_smoothing):
    assert list(compute_fixed_losses(f"preset={preset}")) == ["loss", *terms]
    assert (compose_method(f"preset={preset}").smoothing is not None) == has_smoothing


def test_null_term_removes_its_loss_and_view():
    overrides = ("method=ttp", "method.terms.match_aug=null", "method.terms.neighbourhood=null")
    assert compute_fixed_losses(*overrides) == pytest.approx({"loss": 2.45227, "match": 2.45227})
    method = compose_method(*overrides)
    assert list(build_views(method, build_recipe(method, Budget(16)).objective)) == ["plain"]
