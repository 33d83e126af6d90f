"""The pattern search and the formation check, through `train`."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.factories import NARROW_OVERRIDES, SMALL_OVERRIDES, has_same_weights
from ttp_lightning.storage.generator_loading import load_generator
from ttp_lightning.training import formation, pattern_search
from ttp_lightning.training.pattern_search import CandidateTrainer

OVERRIDES = (*SMALL_OVERRIDES, *NARROW_OVERRIDES, "method.pattern_search=1")
# With lr=0, the saved tile is the search's result.
ZERO_LR = "method.optimizer.lr=0"


@pytest.fixture
def search_results(monkeypatch):
    """The result of each batch of candidates, in searches of 8 steps."""
    monkeypatch.setattr(pattern_search, "STEPS_PER_CANDIDATE", 8)
    results, train_candidates = [], CandidateTrainer.train_candidates

    def record_result(self, initial_tiles):
        results.append(train_candidates(self, initial_tiles))
        return results[-1]

    monkeypatch.setattr(CandidateTrainer, "train_candidates", record_result)
    return results


def load_tiles(directory):
    perturber = load_generator(Path(directory, "generator.safetensors")).perturber
    tile = perturber.generator.tile
    return tile(perturber.row_count, tile.side, tile.side).detach()


def test_search_forms_pattern_that_surrogate_classifies_as_target(run_command, resnet18):
    overrides = ("data.size=128", "method.window=0.75", "trainer.max_steps=17", ZERO_LR)
    run_command("train", "target=555", *OVERRIDES, *overrides, "out=run")
    images = 0.45 + 16 / 255 * load_tiles("run").tanh().repeat(1, 1, 2, 2)
    assert resnet18(images).argmax() == 555


def test_search_keeps_best_candidate_of_all_batches(run_command, search_results):
    run_command("train", "target=555", *OVERRIDES, "trainer.max_steps=12", ZERO_LR, "out=run")
    tiles, scores = map(torch.cat, zip(*search_results, strict=True))
    assert len(scores) == 6
    torch.testing.assert_close(load_tiles("run")[0], tiles[scores.argmax()])


def test_search_covers_only_targets_that_init_lacks(run_command, search_results):
    overrides = ("method=ttp_multi", *OVERRIDES, "method.steps_per_target=2", ZERO_LR)
    run_command("train", "target=[99,555]", *overrides, "data.batch_size=8", "out=first")
    ((tiles, _),) = search_results
    torch.testing.assert_close(load_tiles("first"), tiles)
    run_command("train", "target=[99,24]", *overrides, "init=first", "out=second")
    _, (added_tiles, _) = search_results
    torch.testing.assert_close(load_tiles("second"), torch.cat([tiles, added_tiles]))


@pytest.mark.usefixtures("search_results")
@pytest.mark.parametrize("interrupted_step", [0, 1])
def test_run_interrupted_during_search_resumes_to_same_weights(
    run_command, invoke_command, monkeypatch, interrupted_step
):
    overrides = ("method=ttp_multi", "target=[99,555]", *OVERRIDES, "trainer.max_steps=4")
    run_command("train", *overrides, "out=expected")
    progress_values, render_windows = [], CandidateTrainer.render_windows

    def render_and_interrupt(self, tiles, progress):
        progress_values.append(progress)
        if len(progress_values) == 8 * interrupted_step + 3:
            signal.raise_signal(signal.SIGINT)
        return render_windows(self, tiles, progress)

    monkeypatch.setattr(CandidateTrainer, "render_windows", render_and_interrupt)
    assert invoke_command("train", *overrides, "out=run").exit_code == 130
    assert len(progress_values) == 8 * interrupted_step + 3
    run_command("train", *overrides, "out=run")
    assert has_same_weights(
        *(load_file(f"{out}/generator.safetensors") for out in ("expected", "run"))
    )


def test_unformed_pattern_is_reported_by_run_and_by_its_repetition(run_command, monkeypatch):
    monkeypatch.setattr(formation, "MIN_IMAGES_PER_TARGET", 4)
    overrides = ("target=555", *OVERRIDES, "trainer.max_steps=1", "out=run")
    for _ in range(2):
        assert "failed to form for 1 target: 555" in run_command("train", *overrides).stderr
    training = load_generator(Path("run/generator.safetensors")).training
    assert training["surrogate_rates"] == {"n03345487": 0}


@pytest.mark.parametrize(
    ("override", "expected_prefixes"),
    [("preset=strong", ["resn", "conv"]), ("discriminator=[resnet50,vit_s16]", ["resn", "vit_"])],
)
def test_two_surrogate_families_train_on_windows(run_command, override, expected_prefixes):
    overrides = ("victims=[]", "data.batch_size=1", "trainer.max_steps=2", "out=run")
    run_command("train", "target=555", override, *overrides)
    trained = load_generator(Path("run/generator.safetensors"))
    assert [name[:4] for name in trained.discriminators] == expected_prefixes
    # A whole image costs any one of these models more than 16 GFLOP.
    assert trained.training["flops"] / 2 < 12e9


def test_two_ranks_search_and_train(tmp_path):
    overrides = ("trainer.accelerator=cpu", "trainer.devices=2", "trainer.max_steps=9", ZERO_LR)
    argv = [sys.executable, "-m", "ttp_lightning.train", "target=555", *OVERRIDES, *overrides]
    subprocess.run([*argv, "data.size=32", "out=run"], cwd=tmp_path, check=True, timeout=600)
    assert load_tiles(tmp_path / "run").abs().mean() > 0.3
