"""Files that earlier releases wrote. Never regenerate tests/stored/."""

from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from tests.factories import read_pixel_array
from ttp_lightning.config.loading import get_config_directory
from ttp_lightning.data.splits import TrainingImages
from ttp_lightning.data.starter import list_starter_sources, list_starter_validation
from ttp_lightning.storage import migrations
from ttp_lightning.storage.generator_loading import load_generator
from ttp_lightning.storage.records import read_records

STORED = Path(__file__).parents[2] / "stored"


@pytest.mark.parametrize(("name", "method"), [("pattern", "ttp_fast"), ("resnet", "ttp")])
def test_version_1_generator_reproduces_stored_image(name, method):
    trained = load_generator(STORED / f"v1/{name}.safetensors")
    assert (trained.target.index, trained.budget.levels, trained.method) == (555, 16, method)
    assert trained.discriminators == ("resnet18.tv_in1k",)
    clean = torch.tensor(read_pixel_array(STORED / "v1/clean.png"), dtype=torch.uint8)
    (actual,) = trained.perturber.perturb_pixels(clean.permute(2, 0, 1)[None], [trained.budget])
    expected = read_pixel_array(STORED / f"v1/{name}.png")
    errors = np.abs(actual[0].permute(1, 2, 0).numpy() - expected)
    # Rounding differs between processors.
    assert errors.max() <= 1
    assert errors.mean() < 0.01


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_read_records_upgrades_earlier_versions_and_writes_them_unchanged(version):
    path = STORED / version / "results.jsonl"
    records = read_records(path)
    assert {(r.crop, r.sample_check, r.excluded, r.victim_identity) for r in records} == {
        ("center", True, 0, None)
    }
    assert "".join(record.to_json_line() for record in records) == path.read_text()


def test_read_records_opens_version_3():
    path = STORED / "v3/results.jsonl"
    (record,) = read_records(path)
    assert (record.crop, record.sample_check, record.excluded, record.n) == ("auto", False, 1, 2)
    assert record.to_json_line() == path.read_text()


def test_restore_sources_returns_released_starter_crops():
    config_path = next(STORED.glob("v2/runs/555*/*/config.yaml"))
    resolved = yaml.safe_load(config_path.read_text())["resolved"]
    current = TrainingImages(list_starter_sources(64), None, list_starter_validation())
    images, description = migrations.restore_sources(current, resolved)
    assert description == resolved["sources"]
    inputs = migrations.compute_legacy_inputs(["resnet18.tv_in1k"], images.sources, None)
    assert inputs == migrations.read_legacy_inputs(resolved)
    pixels = np.asarray(images.sources.samples[5].open().resize((16, 16)))
    assert np.abs(pixels - read_pixel_array(STORED / "v2/starter_crop.png")).max() <= 1


def test_compute_legacy_inputs_reproduces_released_card_digest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("weights.pth").write_text("weights")
    Path("card.yaml").write_text(
        "timm: resnet18\nweights: weights.pth\nclasses: [cat, dog]\nsize: 32\n"
        "mean: [0.5, 0.5, 0.5]\n"
    )
    inputs = migrations.compute_legacy_inputs(["card.yaml"], list_starter_validation(), None)
    assert inputs["card.yaml"] == "0b7bedbfe618"


def test_archived_defaults_cover_every_earlier_revision():
    current = yaml.safe_load((get_config_directory() / "method/ttp_fast.yaml").read_text())
    for revision in range(migrations.FIRST_ARCHIVED_REVISION, current["revision"]):
        assert migrations.read_archived_defaults("ttp_fast", revision)["revision"] == revision
    assert migrations.read_archived_defaults("ttp_fast", current["revision"]) in (None, current)
