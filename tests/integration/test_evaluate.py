"""The evaluate command: protocols, counts, defenses and resumption."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from torchvision.transforms.functional import normalize, to_tensor

from tests.factories import FIRE_TRUCK, read_csv_rows, read_json_rows
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.defenses.registry import FILTERS
from ttp_lightning.evaluation.batch import BatchEvaluator
from ttp_lightning.storage.generator_file import save_generator
from ttp_lightning.storage.generator_loading import load_generator
from ttp_lightning.storage.output_directory import lock_output_directory


@pytest.fixture
def evaluate_generator(run_command, saturated_generator):
    def evaluate_generator(*overrides):
        result = run_command(
            "evaluate", f"generators={saturated_generator}", "victims=resnet18", *overrides
        )
        return read_json_rows("outputs/evaluation/results.jsonl"), result

    return evaluate_generator


def test_all_source_excludes_the_target_and_labels_by_wordnet_id(evaluate_generator, imagenet):
    (record,), result = evaluate_generator(f"data.root={imagenet}")
    expected = {
        **{"attack": "ttp_fast", "target": 555, "victim": "resnet18.tv_in1k", "defense": "none"},
        **{"eps": 16, "protocol": "all_source", "white_box": True, "max_change": 16},
        # The two tripods are classified correctly, and the two astronauts labelled goose are not.
        **{"n": 4, "hits": 0, "clean_correct": 2},
    }
    assert {name: record[name] for name in expected} == expected
    assert "resnet18.tv_in1k*" in result.stdout
    assert "50.0%" in result.stdout


def test_subset_source_keeps_the_other_nine_of_the_papers_classes(evaluate_generator, imagenet):
    (record,), _ = evaluate_generator(f"data.root={imagenet}", "protocol=subset_source")
    assert (record["protocol"], record["n"], record["clean_correct"]) == ("subset_source", 2, 0)


def test_evaluate_hits_match_timm_on_generated_pngs(run_command, imagenet, saturated_generator):
    run_command(
        "generate",
        f"generator={saturated_generator}",
        f"images={imagenet}/val",
        "eps=40",
        "out=png",
    )
    files = sorted(Path("png/adversarial").glob("*/*.png"))
    images = torch.stack([to_tensor(Image.open(file)) for file in files])
    model = timm.create_model("resnet18.tv_in1k", pretrained=True).eval()
    predicted = model(normalize(images, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))).argmax(1)

    # Retarget the generator to each predicted class, so that there are hits.
    expected = {}
    for index in predicted.unique().tolist():
        target = get_class_table().resolve(index)
        trained = replace(load_generator(saturated_generator), target=target)
        save_generator(trained, Path(f"retargeted/{index}.safetensors"))
        is_source = torch.tensor([file.parent.name != target.wnid for file in files])
        expected[index] = int((predicted[is_source] == index).sum())
    run_command(
        "evaluate",
        "generators=retargeted",
        f"data.root={imagenet}",
        "victims=resnet18",
        "eps=40",
        "out=.",
    )
    assert {
        record["target"]: record["hits"] for record in read_json_rows("results.jsonl")
    } == expected
    assert sum(expected.values()) > 0


def test_evaluate_accumulates_records_without_duplicates(evaluate_generator, imagenet):
    evaluate_generator(f"data.root={imagenet}", "data.limit=1", "eps=[8,32]")
    records, _ = evaluate_generator(f"data.root={imagenet}", "data.limit=1", "eps=[4,8]")
    assert sorted((r["eps"], r["max_change"], r["n"]) for r in records) == [
        (eps, eps, 1) for eps in (4, 8, 32)
    ]


def test_white_box_is_false_for_other_weights_of_the_same_architecture(
    evaluate_generator, imagenet
):
    (record,), _ = evaluate_generator(
        f"data.root={imagenet}", "data.limit=1", "victims=resnet18.a1_in1k"
    )
    assert record["white_box"] is False


def test_evaluate_counts_skipped_images_in_an_unlabelled_directory(evaluate_generator, imagenet):
    shutil.copytree(imagenet / "val" / FIRE_TRUCK, "images")
    Path("images/broken.jpg").touch()
    (record,), result = evaluate_generator("data.val=images")
    assert (record["n"], record["skipped"], record["clean_correct"]) == (2, 1, None)
    assert "broken.jpg" in result.stderr
    assert "1 unreadable" in result.stdout


def test_evaluate_preserves_a_results_file_of_another_format(
    run_failing_command, saturated_generator
):
    Path("results.jsonl").write_text('{"mine": 1}\n')
    assert "left as it is" in run_failing_command(
        "evaluate", f"generators={saturated_generator}", "out=."
    )
    assert read_json_rows("results.jsonl") == [{"mine": 1}]


def test_evaluate_rejects_a_locked_output_directory(run_failing_command, saturated_generator):
    with lock_output_directory(Path("scores")):
        overrides = (f"generators={saturated_generator}", "victims=resnet18", "out=scores")
        assert "Another process" in run_failing_command("evaluate", *overrides)


def test_evaluate_applies_each_defense_to_the_same_perturbation(run_command, imagenet):
    overrides = ("attack=mim", "attack.steps=8", "discriminator=resnet18", "target=tripod")
    data_overrides = (f"data.root={imagenet}", "data.limit=2", "victims=resnet18", "out=.")
    stdout = run_command("evaluate", *overrides, *data_overrides, "defenses=[none,median]").stdout
    undefended, defended = read_json_rows("results.jsonl")
    expected = {"attack": "mim", "n": 2, "hits": 2, "white_box": True, "max_change": 16}
    assert undefended.items() >= expected.items()
    assert (defended["defense"], defended["rms_change"]) == ("median", undefended["rms_change"])
    assert undefended["variant"]["steps"] == 8
    assert "s/image" in stdout


def test_evaluate_reports_clean_accuracy_with_and_without_a_defense(run_command, imagenet):
    overrides = ("attack=noise", "target=555", "victims=resnet18", f"data.root={imagenet}", "out=.")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FILTERS, "median", lambda pixels: 0.0 * pixels)
        stdout = run_command("evaluate", *overrides, "defenses=median").stdout
    (record,) = read_json_rows("results.jsonl")
    assert (record["undefended_correct"], record["clean_correct"]) == (2, 0)
    assert record["attacked_correct"] == 0
    assert (record["white_box"], record["discriminators"]) == (False, [])
    assert 15 < record["rms_change"] <= 16
    assert "0.0% (-50.0)" in stdout


def test_evaluate_resumes_to_the_same_counts(run_command, invoke_command, imagenet, monkeypatch):
    overrides = ("attack=pgd", "attack.steps=1", "discriminator=resnet18", "victims=resnet18")
    overrides += ("target=555", f"data.root={imagenet}", "data.batch_size=1", "per_image=true")
    run_command("evaluate", *overrides, "out=uninterrupted")
    calls, evaluate_batch = [], BatchEvaluator.evaluate_batch

    def interrupt_third_call(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return evaluate_batch(*arguments)

    monkeypatch.setattr(BatchEvaluator, "evaluate_batch", interrupt_third_call)
    monkeypatch.setattr("ttp_lightning.evaluation.state.SAVE_INTERVAL_SECONDS", 0)
    assert invoke_command("evaluate", *overrides, "out=resumed").exit_code == 130
    run_command("evaluate", *overrides, "out=resumed")
    run_command("evaluate", *overrides, "per_image=false", "out=resumed")
    assert len(calls) == 5
    assert read_csv_rows("resumed/per_image.csv") == read_csv_rows("uninterrupted/per_image.csv")
    (uninterrupted,), (resumed,) = (
        read_json_rows(f"{out}/results.jsonl") for out in ("uninterrupted", "resumed")
    )
    assert uninterrupted | {"seconds": 0} == resumed | {"seconds": 0}
    assert not list(Path("resumed").glob(".progress*"))


def test_evaluate_rescores_a_modified_image(evaluate_generator, imagenet):
    shutil.copytree(imagenet / "val/n04485082", "images/n04485082")
    (before,), _ = evaluate_generator("data.val=images")
    Image.new("RGB", (64, 64)).save("images/n04485082/0.JPEG")
    (after,), _ = evaluate_generator("data.val=images")
    assert (before["clean_correct"], after["clean_correct"]) == (2, 1)
