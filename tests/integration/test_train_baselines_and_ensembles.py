"""GAP, CDA, ensembles of surrogates, and surrogates without a classifier."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.factories import FIRE_TRUCK, NARROW_OVERRIDES, SMALL_OVERRIDES, read_csv_rows, save_image
from ttp_lightning.storage.generator_loading import load_generator

SECOND_SURROGATE = "resnet18.a1_in1k"
CONSTANT_GENERATOR_OVERRIDES = (
    *("target=555", *SMALL_OVERRIDES, "method=gap", *NARROW_OVERRIDES, "method.optimizer.lr=0"),
    *("method.terms.cross_entropy.logarithm=false", "trainer.max_steps=6"),
    "trainer.log_every_n_steps=1",
)


def read_losses(directory):
    return [float(row["loss"]) for row in read_csv_rows(Path(directory, "metrics.csv"))]


@pytest.mark.parametrize("method", ["gap", "cda"])
def test_baseline_learns_without_target_images(run_command, method):
    save_image("coins.png", Path("root/train/n01855672/0.png"))
    overrides = (
        *SMALL_OVERRIDES,
        *NARROW_OVERRIDES,
        "method.optimizer.lr=0.01",
        "eps=255",
        "trainer.max_steps=30",
    )
    run_command("train", "target=555", f"method={method}", "data.root=root", *overrides, "out=run")
    first, *_, last = read_losses("run")
    assert last < first - 0.1
    trained = load_generator(Path("run/generator.safetensors"))
    assert (trained.method, trained.perturber.design["smoothing"]) == (method, None)


def test_fusion_combines_member_losses(run_command):
    def train_losses(surrogates, *overrides):
        out = f"run{len(list(Path().iterdir()))}"
        overrides += (f"discriminator={surrogates}", f"out={out}")
        run_command("train", *CONSTANT_GENERATOR_OVERRIDES, *overrides)
        return np.array(read_losses(out))

    first, second = train_losses("resnet18"), train_losses(SECOND_SURROGATE)
    ensemble = f"[resnet18,{SECOND_SURROGATE}]"
    mean_losses = train_losses(ensemble, "fusion=losses")
    np.testing.assert_allclose(mean_losses, (first + second) / 2, rtol=1e-4)
    drawn_losses = train_losses(ensemble, "fusion=draw")
    is_first, is_second = np.isclose(drawn_losses, first), np.isclose(drawn_losses, second)
    assert (is_first ^ is_second).all() and is_first.any() and is_second.any()
    # Cross-entropy is convex in the logits.
    assert (train_losses(ensemble) < (first + second) / 2 - 0.01).all()
    trained = load_generator(Path("run4/generator.safetensors"))
    assert trained.discriminators == ("resnet18.tv_in1k", SECOND_SURROGATE)
    assert trained.training["variant"]["fusion"] == "outputs"
    assert yaml.safe_load(Path("run3/config.yaml").read_text())["resolved"]["fusion"] == "draw"


@pytest.mark.parametrize(
    ("overrides", "term"),
    [
        (("discriminator=dinov2_small",), "direction"),
        (("discriminator=dinov2_small", "method=ttp", *NARROW_OVERRIDES), "match"),
        (("discriminator=[resnet18,dinov2_small]",), "direction"),
        ((f"discriminator=[resnet18,{SECOND_SURROGATE}]", "fusion=draw"), "logit"),
    ],
)
def test_ttp_trains_on_target_images_with_any_surrogates(run_command, imagenet, overrides, term):
    target_override = f"data.target={imagenet}/train/{FIRE_TRUCK}"
    run_command(
        "train",
        "target=555",
        *SMALL_OVERRIDES,
        *overrides,
        target_override,
        "trainer.max_steps=2",
        "out=run",
    )
    assert np.isfinite(float(read_csv_rows("run/metrics.csv")[0][term]))


def test_unlabeled_target_directory_is_rejected_for_two_targets(run_failing_command):
    save_image("coins.png", Path("images/0.png"))
    overrides = ("target=[goose,cannon]", "data.target=images")
    assert "every one of 2 targets" in run_failing_command("train", *overrides)
    assert "every one of 2 targets" in run_failing_command("evaluate", "attack=aa", *overrides)
