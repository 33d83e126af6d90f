import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torchvision.models import Inception3

from tests.factories import NARROW_OVERRIDES, read_csv_rows, read_json_rows, save_image
from ttp_lightning.core.errors import Unavailable
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.identity import compute_model_identity
from ttp_lightning.models.registry import load_model
from ttp_lightning.reproduction import runner
from ttp_lightning.reproduction.experiment import find_experiment_file, read_experiment

TINY_OVERRIDES = ("trainer.max_steps=1", "data.size=32", "data.source_limit=8", *NARROW_OVERRIDES)


@pytest.fixture
def run_leaderboard(run_command, tmp_path, monkeypatch):
    """Runs the experiment on two images, as if only ResNet-50 and Inception-v3 were available."""
    for name, filename in (("a.png", "coffee.png"), ("b.png", "chelsea.png")):
        save_image(filename, tmp_path / "data/images" / name)
    labels = "filename,label,targeted_label\na.png,967,1\nb.png,281,555\n"
    (tmp_path / "data/labels.csv").write_text(labels)

    def load_available_model(name, trust):
        if name not in ("resnet50.tv_in1k", "inception_v3.tv_in1k"):
            raise Unavailable(f"The weights of {name} are not in {tmp_path}.")
        return load_model(name, trust)

    monkeypatch.setattr(runner, "load_model", load_available_model)
    options = ("experiment=transferattack", "data.val=data", "out=out", *TINY_OVERRIDES)
    return lambda *overrides: run_command("reproduce", *options, *overrides).stdout


def test_inception_preprocessing_equals_normalization_followed_by_transform_input():
    values = read_experiment(find_experiment_file("transferattack")).preprocessing["inception_v3"]
    model = FrozenModel(torch.nn.Identity(), "model", (0.5,) * 3, (0.5,) * 3, size=299)
    model.set_preprocessing(values.size, values.mean, values.std)
    images = torch.rand(1, 3, 299, 299, generator=torch.Generator().manual_seed(0))
    expected = Inception3._transform_input(SimpleNamespace(transform_input=True), 2 * images - 1)
    torch.testing.assert_close(model.preprocess(images), expected, atol=1e-5, rtol=0)


def test_leaderboard_trains_one_generator_and_names_skipped_victims(run_leaderboard, tmp_path):
    stdout = run_leaderboard("target=[24,99]")
    assert len(list(Path("out").rglob("generator.safetensors"))) == 1
    records = read_json_rows("out/results.jsonl")
    assert [(r["target"], r["n"], r["crop"]) for r in records] == [
        (t, 2, "resize") for t in (24, 99)
    ]
    assert records[0]["victim_identity"] != compute_model_identity(load_model("inception_v3"))
    assert re.search(r"M3D +\(88\.5\) +\(89\.2\) +\(79\.8\) +\(59\)", stdout)
    assert re.search(r"Ours( +missing){3} +0\.0( +missing){4}", stdout)
    latex = Path("out/transferattack.tex").read_text().replace("\\", "")
    assert (
        "unavailable: resnet50.tv2_in1k, vgg16, mobilenet_v2, vit_b16, pit_b, visformer_s" in latex
    )
    assert "2 selected targets; 2 images, not 1,000" in latex
    assert str(tmp_path) not in latex


def test_leaderboard_scores_per_image_targets(run_leaderboard):
    stdout = run_leaderboard("target=per_image", "victims=resnet50", "rows=Ours")
    (record,) = read_json_rows("out/results.jsonl")
    assert (record["target"], record["protocol"], record["n"]) == (None, "per_image", 2)
    assert "per-image targets, where the published values have fixed targets" in stdout
    run_leaderboard(
        "target=per_image", "victims=resnet50", "rows=Ours", "generators=out/generators"
    )
    rows = read_csv_rows("out/transferattack.csv")
    assert [(row["Attack"], row["n"]) for row in rows] == [
        ("Ours", "2"),
        ("Custom 1: ttp_multi", "2"),
    ]
