import re
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from PIL import Image

from tests.factories import NARROW_OVERRIDES, read_csv_rows, read_json_rows, save_image
from ttp_lightning.config.loading import get_experiments_directory
from ttp_lightning.core.budget import PAPER_BUDGET
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.models.published import PUBLISHED
from ttp_lightning.models.registry import load_model
from ttp_lightning.reproduction import runner
from ttp_lightning.storage.authors_file import write_authors_file
from ttp_lightning.storage.generator_file import TrainedGenerator

EXPERIMENTS = sorted(path.stem for path in get_experiments_directory().glob("*.yaml"))
TINY_OVERRIDES = (
    "trainer.max_steps=1",
    "data.size=32",
    "data.batch_size=2",
    "data.limit=1",
    *NARROW_OVERRIDES,
)
TTP_ROW = {"label": "Ours", "discriminator": "resnet18", "method": "ttp"}


def write_experiment(name, rows, **fields):
    """Write an experiment file, and return the override that selects it."""
    content = {"title": name, "target": [555, 99], "victims": ["resnet18"], "rows": rows, **fields}
    Path(f"{name}.yaml").write_text(yaml.safe_dump(content))
    return f"experiment={name}.yaml"


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_dry_run_plans_every_experiment_without_weights_or_data(run_command, name):
    target_overrides = ["target=555"] * name.startswith(("table", "figure4", "appendix_b"))
    stdout = run_command(
        "reproduce", f"experiment={name}", "dry_run=true", *target_overrides
    ).stdout
    dataset = "TransferAttack's images" if name == "transferattack" else "ImageNet"
    assert f"Missing data: {dataset}" in stdout
    assert re.search(r"Estimated time: about \d+ \w+", stdout)
    assert not list(Path().iterdir())


def test_dry_run_lists_missing_data_and_weights(run_command):
    overrides = ("experiment=table4", "dry_run=true", "target=555", "data.root=nowhere")
    stdout = run_command("reproduce", *overrides, "defenses=[nrp]", "method=ttp_released").stdout
    for expected in (
        "data.root=nowhere",
        "resnet50_augmix: Get it",
        "NRP.pth",
        "1 selected target",
    ):
        assert expected in stdout
    # GAP trains a generator per budget. ttp_released sets train_eps, so it trains only one.
    assert re.search(r"GAP +2 of 2", stdout)
    assert re.search(r"Ours \(ttp_released\) +1 of 1", stdout)


def test_reproduce_compares_reduced_table1_with_paper(run_command, imagenet):
    overrides = (
        "discriminator=resnet50",
        "rows=[mim,Ours-P,Ours]",
        "method=ttp_fast",
        "target=555",
    )
    overrides += (
        "victims=[resnet50,vgg16_sin]",
        "attack.steps=1",
        f"data.root={imagenet}",
        *TINY_OVERRIDES,
    )
    stdout = run_command("reproduce", "experiment=table1", *overrides, "out=out").stdout
    assert re.search(r"resnet50 +Ours \(ttp_fast\) +0\.0\* \(97\.02\) +missing\n", stdout)
    assert re.search(r"Ours-P \(ttp_fast\) +missing \(96\.63\)", stdout)
    markdown = Path("out/table1.md").read_text()
    for note in ("not the paper's protocol", "method=ttp_fast", "1 images scored", "paintings=DIR"):
        assert note in markdown
    assert "Missing vgg16_sin" in markdown
    mim = read_csv_rows("out/table1.csv")[0]
    assert (mim["Attack"], mim["paper"], mim["white_box"]) == ("MIM", "98.76", "True")
    records = read_json_rows("out/results.jsonl")
    assert [record["attack"] for record in records] == ["mim", "ttp_fast"]


def test_reproduce_reuses_generators_and_records_across_experiments(
    run_command, imagenet, monkeypatch, saturated_generator
):
    overrides = (f"data.root={imagenet}", *TINY_OVERRIDES, "out=out")
    run_command(
        "reproduce", write_experiment("first", [TTP_ROW], plot="bars", gallery=True), *overrides
    )
    assert len(list(Path("out/generators").glob("*/*/generator.safetensors"))) == 2
    assert Image.open("out/first-gallery.png").height > Image.open("out/first.png").height
    records = read_json_rows("out/results.jsonl")

    monkeypatch.delattr(runner, "run_training")
    second = write_experiment("second", [TTP_ROW | {"paper": [10, 20]}], layout="targets")
    stdout = run_command(
        "reproduce", second, *overrides, f"generators={saturated_generator}"
    ).stdout
    assert read_json_rows("out/results.jsonl")[:-1] == records
    assert re.search(r"Ours +resnet18 +0\.0\* \(10\) +0\.0\* \(20\) +0\.0\* \(15\)", stdout)
    assert re.search(r"Custom 1: ttp_fast +resnet18 +0\.0\* +missing +0\.0\*†", stdout)


def test_accuracy_layout_compares_with_undefended_model(run_command, imagenet):
    rows = [{"label": "Clean", "attack": "noise", "paper": [70, 60.5]}]
    experiment = write_experiment(
        "clean", rows, layout="accuracy", target=555, defenses=["none", "jpeg"]
    )
    run_command("reproduce", experiment, f"data.root={imagenet}", "out=out")
    cells = [(c["column"], c["value"], c["paper"]) for c in read_csv_rows("out/clean.csv")]
    assert cells[:2] == [("Accuracy", "50.0", "70"), ("Difference", "0.0", "0")]
    assert float(cells[3][1]) == float(cells[2][1]) - 50
    assert cells[3][2] == "-9.5"


def test_reproduce_selects_crop_as_evaluate_does(run_command):
    save_image("coffee.png", Path("nips/images/a.png"))
    Path("nips/images.csv").write_text("ImageId,TrueLabel,TargetClass\na,968,1\n")
    experiment = write_experiment("crop", [{"label": "Noise", "attack": "noise"}], target=555)
    run_command("reproduce", experiment, "data.val=nips", "out=reproduced")
    overrides = ("attack=noise", "target=555", "victims=[resnet18]", "data.val=nips")
    run_command("evaluate", *overrides, "out=evaluated")
    (actual,), (expected,) = (
        read_json_rows(f"{d}/results.jsonl") for d in ("reproduced", "evaluated")
    )
    assert actual["crop"] == expected["crop"] == "resize"
    assert actual["clean_correct"] == expected["clean_correct"]


def test_reproduce_skips_untrusted_and_invalid_weights_with_remedy(run_command, imagenet):
    legacy_path, html_path = (PUBLISHED[n].file.path for n in ("resnet50_sin", "resnet50_augmix"))
    legacy_path.parent.mkdir()
    content = {"state_dict": load_model("resnet50").network.state_dict()}
    torch.save(content, legacy_path, _use_new_zipfile_serialization=False)
    html_path.write_text("<!DOCTYPE html><title>Virus scan warning</title>")
    rows = [
        {"label": "Open", "attack": "pgd", "discriminator": "resnet18"},
        {"label": "Attack", "attack": "pgd", "discriminator": "resnet50_sin"},
        {"label": "Generator", "method": "ttp", "discriminator": "resnet50_sin"},
    ]
    victims = ["resnet18", "resnet50_sin", "resnet50_augmix"]
    experiment = write_experiment("legacy", rows, target=555, victims=victims)
    overrides = (experiment, f"data.root={imagenet}", "attack.steps=1", *TINY_OVERRIDES, "out=out")
    run_command("reproduce", *overrides)
    markdown = Path("out/legacy.md").read_text().replace("\\", "")
    assert re.search(r"Missing resnet50_sin: .*before 1\.6.*trust=resnet50_sin", markdown)
    assert re.search(r"Missing resnet50_augmix: .*HTML page", markdown)
    assert len(read_json_rows("out/results.jsonl")) == 1
    run_command("reproduce", *overrides, "trust=[resnet50_sin,nrp]")
    assert len(read_json_rows("out/results.jsonl")) == 6


def test_reproduce_skips_untrusted_generator_with_remedy(
    run_command, run_failing_command, saturated_generator
):
    legacy_path = Path("generators/netG_res50_IN_19_555.pth").resolve()
    legacy_path.parent.mkdir()
    architecture = {"architecture": "resnet", "width": 64, "blocks": 6, "dropout": 0.5}
    perturber = Perturber(architecture, {"size": 3, "sigma": 1.0}, "clip")
    write_authors_file(TrainedGenerator(perturber, None, PAPER_BUDGET, "ttp", ()), legacy_path)
    torch.save(torch.load(legacy_path), legacy_path, _use_new_zipfile_serialization=False)
    experiment = write_experiment("legacy", [{"label": "Noise", "attack": "noise"}], target=555)
    overrides = (experiment, "generators=generators", "data.limit=1", "out=out")
    remedy = rf"before 1\.6.*trust={re.escape(str(legacy_path))}"
    assert re.search(remedy, run_command("reproduce", *overrides, "dry_run=true").stdout)
    assert re.search(remedy, run_failing_command("reproduce", *overrides, "rows=[]"))

    shutil.copy(saturated_generator, legacy_path.parent)
    run_command("reproduce", *overrides)
    markdown = Path("out/legacy.md").read_text().replace("\\", "")
    assert re.search(f"Missing generator: .*{remedy}", markdown)
    assert [row["attack"] for row in read_json_rows("out/results.jsonl")] == ["noise", "ttp_fast"]
    assert "Missing" not in run_command("reproduce", *overrides, f"trust={legacy_path}").stdout
    assert read_json_rows("out/results.jsonl")[-1]["generator"] == str(legacy_path)


def test_reproduce_trains_nothing_for_missing_victims(run_failing_command, imagenet):
    experiment = write_experiment("missing", [TTP_ROW], victims=["vgg16_sin"])
    assert "Nothing of missing" in run_failing_command(
        "reproduce", experiment, f"data.root={imagenet}", "out=out"
    )
    assert not Path("out/generators").exists()
