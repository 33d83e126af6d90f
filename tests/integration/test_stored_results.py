"""`evaluate` reuses a record only for the same inputs, and reports only its own records."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from tests.factories import read_json_rows, save_image
from ttp_lightning.storage.generator_file import save_generator
from ttp_lightning.storage.generator_loading import load_generator

CARD = "timm: resnet18\nweights: weights.safetensors\nclasses: imagenet-1k\n"
TRIPOD_INDEX = 872


@pytest.fixture
def evaluate_generator(run_command, saturated_generator):
    """Score a generator on two images of a tripod. Returns results.jsonl's rows and stdout."""
    for margin in (0, 10):
        save_image("camera.png", Path(f"val/{margin}.png"), margin)
    shutil.copy(saturated_generator, "generator.safetensors")

    def evaluate_generator(*overrides):
        defaults = ("generators=generator.safetensors", "victims=resnet18", "data.val=val")
        stdout = run_command("evaluate", *defaults, "out=out", *overrides).stdout
        return read_json_rows("out/results.jsonl"), stdout

    return evaluate_generator


def copy_in_half_precision(weights):
    return {
        key: value.half() if value.is_floating_point() else value for key, value in weights.items()
    }


def test_evaluate_reuses_a_record_until_the_labels_or_the_crop_change(evaluate_generator):
    (first,), stdout = evaluate_generator()
    assert "Reused" not in stdout
    Path("val/0.png").touch()
    records, stdout = evaluate_generator()
    assert records == [first]
    assert "Reused 1 of 1" in stdout
    Path("val/labels.csv").write_text(
        f"filename,label\n0.png,{TRIPOD_INDEX}\n10.png,{TRIPOD_INDEX}"
    )
    records, _ = evaluate_generator(f"data.crop={first['crop']}")
    assert (first["labelled"], records[-1]["labelled"]) == (0, 2)
    records, stdout = evaluate_generator("data.crop=center")
    assert "Reused" not in stdout
    assert records[-1]["crop"] == "center"


def test_evaluate_rescores_an_edited_card_and_detects_a_half_precision_copy(
    evaluate_generator, resnet18
):
    weights = copy_in_half_precision(resnet18.network.state_dict())
    save_file(weights, "weights.safetensors")
    Path("card.yaml").write_text(CARD + "std: [9, 9, 9]\n")
    (before,), _ = evaluate_generator("victims=card.yaml")
    Path("card.yaml").write_text(CARD)
    (after,), _ = evaluate_generator("victims=card.yaml")
    assert before["victim_identity"] != after["victim_identity"]
    assert before["examples"][0]["clean"] != after["examples"][0]["clean"] == "tripod"
    assert after["victim_digest"] != resnet18.weights_digest
    assert after["white_box"] is True


def test_evaluate_supersedes_the_records_of_a_replaced_generator(evaluate_generator):
    evaluate_generator("eps=[4,8]")
    trained = load_generator(Path("generator.safetensors"))
    with torch.no_grad():
        next(trained.perturber.parameters()).neg_()
    save_generator(trained, Path("generator.safetensors"))
    records, _ = evaluate_generator("eps=4")
    assert [record["generator_digest"] for record in records] == [trained.compute_digest()]


def test_evaluate_saves_examples_of_bounded_number_of_targets(evaluate_generator, monkeypatch):
    monkeypatch.setattr("ttp_lightning.evaluation.batch.MAX_EXAMPLE_TARGET_COUNT", 1)
    generators = f"generators={Path(__file__).parents[1] / 'stored/v4/multi.safetensors'}"
    records, _ = evaluate_generator(generators)
    assert [bool(record["examples"]) for record in records] == [True] + [False] * (len(records) - 1)
    assert len(list(Path("out/gallery").iterdir())) == 1
    assert f"Reused {len(records)} of" in evaluate_generator(generators)[1]
    # Alone, a target gets the examples that its stored record lacks.
    updated_records, stdout = evaluate_generator(generators, f"target={records[1]['target']}")
    assert "Reused" not in stdout
    assert updated_records[-1]["examples"]


def test_evaluate_page_omits_records_of_earlier_commands(evaluate_generator):
    save_image("coffee.png", Path("client_a/secret.png"))
    evaluate_generator("data.val=client_a")
    evaluate_generator()
    assert "<figure>" in Path("out/report.html").read_text()
    records, stdout = evaluate_generator("examples=0")
    page = Path("out/report.html").read_text()
    assert (len(records), "Reused" in stdout) == (2, True)
    assert [text for text in ("client_a", "secret.png", "10.png", "0.png") if text in page] == []


def test_evaluate_page_covers_the_jobs_of_one_sweep(evaluate_generator):
    for name in ("client_a", "client_b"):
        shutil.copytree("val", name)
    evaluate_generator("data.val=client_a")
    records, _ = evaluate_generator("-m", "data.val=val,client_b", "hydra/launcher=basic")
    page = Path("out/report.html").read_text()
    names = [Path(record["images"]).name for record in records]
    assert [f"images of {name}" in page for name in names] == [False, True, True]


def test_gate_rejects_the_sample_check(run_failing_command, saturated_generator):
    assert "sample check" in run_failing_command(
        "evaluate", f"generators={saturated_generator}", "fail_above=5%"
    )


def test_evaluate_rejects_off_by_one_labels_on_three_images(
    run_failing_command, saturated_generator
):
    for margin in (0, 5, 10):
        save_image("camera.png", Path(f"val/{margin}.png"), margin)
    rows = [f"{margin}.png,{TRIPOD_INDEX + 1}" for margin in (0, 5, 10)]
    Path("val/labels.csv").write_text("\n".join(["filename,label", *rows]))
    options = (f"generators={saturated_generator}", "victims=resnet18", "data.val=val")
    assert "appear to be off by one" in run_failing_command(
        "evaluate", *options, "data.crop=center"
    )
