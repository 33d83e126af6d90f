"""Many-target generators, per-image targets and `attack.init` in evaluate and generate."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.factories import load_image, read_csv_rows, read_json_rows, read_pixel_array
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.data.content_digests import compute_content_digests, pack_digests
from ttp_lightning.data.folders import read_folder
from ttp_lightning.evaluation import generator_selection
from ttp_lightning.evaluation.batch import BatchEvaluator
from ttp_lightning.evaluation.outcomes import read_outcomes
from ttp_lightning.evaluation.run import EvaluationRun
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.storage.generator_file import TrainedGenerator, save_generator
from ttp_lightning.storage.generator_loading import load_generator
from ttp_lightning.storage.records import read_records

TARGET_BY_NAME = {"a.png": 555, "b.png": 99, "c.JPEG": 555, "d.png": 471}
EVALUATE = ("data.val=set", "victims=resnet18", "data.size=64", "precision=fp32", "examples=0")
LOGIT = ("attack=logit", "discriminator=resnet18")


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    """A TransferAttack dataset, a three-target generator, and a file for each of its targets."""
    (tmp_path / "set/images").mkdir(parents=True)
    sources = ("coffee.png", "chelsea.png", "rocket.jpg", "camera.png")
    for name, source in zip(TARGET_BY_NAME, sources, strict=True):
        load_image(source).resize((224, 224)).save(tmp_path / "set/images" / name)
    rows = [f"{name},{row},{target}" for row, (name, target) in enumerate(TARGET_BY_NAME.items())]
    (tmp_path / "set/labels.csv").write_text("\n".join(["filename,label,targeted_label", *rows]))
    torch.manual_seed(0)
    config = {"architecture": "pattern", "conditioned": True, "network": "mixing", "tile": 16}
    config |= {"chroma": 1.0, "gate": True, "width": 4, "blocks": 1}
    perturber = Perturber(config, None, "tanh", row_count=3)
    for parameter in perturber.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    targets = tuple(get_class_table().resolve_all([99, 555, 471]))
    surrogates = ("densenet121.tv_in1k",)
    trained = TrainedGenerator(
        perturber, None, Budget(16), "ttp_multi", surrogates, targets=targets
    )
    save_generator(trained, tmp_path / "multi.safetensors")
    for target in targets:
        save_generator(trained.select(target), tmp_path / f"single/{target.index}.safetensors")


def assert_same_pixels(first_path, second_path):
    """Batches of other sizes can round a value differently."""
    difference = np.abs(read_pixel_array(first_path) - read_pixel_array(second_path))
    assert difference.max() <= 1
    assert difference.mean() < 0.01


def test_evaluate_loads_a_many_target_file_once(run_command, monkeypatch):
    loaded_paths = []
    monkeypatch.setattr(
        generator_selection,
        "load_generator",
        lambda path, trust: loaded_paths.append(path) or load_generator(path),
    )
    run_command("evaluate", "generators=multi.safetensors", *EVALUATE, "out=a")
    assert len(loaded_paths) == 1
    run_command("evaluate", "generators=single", *EVALUATE, "out=b")
    multi, single = (
        {
            record["target"]: record["rms_change"]
            for record in read_json_rows(f"{out}/results.jsonl")
        }
        for out in "ab"
    )
    assert multi == pytest.approx(single, abs=0.002)
    assert len(set(multi.values())) == 3
    stdout = run_command("evaluate", "generators=multi.safetensors", *EVALUATE, "out=a").stdout
    assert "Reused 3 of 3" in stdout


@pytest.mark.parametrize(
    ("command", "overrides", "message"),
    [
        (
            "evaluate",
            "generators=multi.safetensors target=[99,tench]",
            "3 targets: 99 (goose), 555",
        ),
        ("generate", "generator=multi.safetensors target=tench", "3 targets: 99 (goose), 555"),
        ("generate", "generator=multi.safetensors", "3 targets: 99 (goose), 555"),
        ("generate", "generator=. target=99", "2 generators for 99"),
        ("generate", "generator=single attack=mim target=99", "not both"),
        ("generate", "generator=single/99.safetensors layout=transferattack crop=64", "crop=224"),
        ("evaluate", "generators=single/99.safetensors target=per_image", "3 of 4 images"),
        ("generate", "generator=single/555.safetensors target=per_image", "2 of 4 images"),
        ("evaluate", "attack=fda_fd target=per_image", "one target class at a time"),
        ("evaluate", "attack=mim target=[per_image,99]", "cannot be combined"),
        ("evaluate", "attack=mim target=per_image protocol=subset_source", "Remove protocol="),
        ("evaluate", "attack=mim attack.init=single target=[99,0]", "no generator for 0 (tench"),
    ],
)
def test_invalid_target_is_an_error(run_failing_command, command, overrides, message):
    images = "data.val=set" if command == "evaluate" else "images=set"
    assert message in run_failing_command(command, *overrides.split(), images)
    assert not Path("outputs").exists()


def test_generate_applies_each_images_target_in_transferattack_layout(run_command):
    options = ("images=set", "layout=transferattack", "precision=fp32")
    run_command("generate", "generator=multi.safetensors", "target=all", *options, "out=fixed")
    for generator in ("multi.safetensors", "single"):
        out = Path(f"{generator}-out")
        run_command(
            "generate", f"generator={generator}", "target=per_image", *options, f"out={out}"
        )
        assert read_csv_rows(out / "labels.csv") == read_csv_rows("set/labels.csv")
        for name, target in TARGET_BY_NAME.items():
            assert Image.open(out / name).format == "PNG"
            assert_same_pixels(out / name, f"fixed/{target}/{name}")
    assert (read_pixel_array("fixed/99/a.png") != read_pixel_array("fixed/555/a.png")).mean() > 0.1
    run_command(
        "generate", "generator=single/99.safetensors", "images=set", "precision=fp32", "out=p"
    )
    assert_same_pixels("p/adversarial/images/a.png", "fixed/99/a.png")
    assert len(read_folder(Path.cwd(), "images")) == len(TARGET_BY_NAME)


def test_transferattack_layout_does_not_overwrite_its_inputs(run_failing_command):
    original = Path("set/images/a.png").read_bytes()
    options = ("target=per_image", "images=set", "layout=transferattack", "out=set/images")
    assert "already holds" in run_failing_command("generate", "generator=single", *options)
    assert Path("set/images/a.png").read_bytes() == original


def test_generate_resumes_an_attack_to_the_same_pixels(run_command, resnet18):
    options = (*LOGIT, "attack.steps=12", "target=per_image", "images=set", "crop=64", "out=pairs")
    run_command("generate", *options)
    paths = sorted(Path("pairs/adversarial/images").iterdir())
    expected = np.stack([read_pixel_array(path) for path in paths])
    images = torch.from_numpy(expected).permute(0, 3, 1, 2) / 255
    assert resnet18(images).argmax(dim=1).tolist() == list(TARGET_BY_NAME.values())
    paths[1].unlink()
    assert "3 were there already" in run_command("generate", *options).stdout
    assert np.array_equal(read_pixel_array(paths[1]), expected[1])


def test_evaluate_scores_per_image_targets(run_command):
    options = ("generators=single", *LOGIT, "attack.steps=12", "target=per_image", *EVALUATE)
    run_command("evaluate", *options, "per_image=true", "out=.")
    generator, attack = read_json_rows("results.jsonl")
    expected = {"target": None, "protocol": "per_image", "n": 4, "max_change": 16}
    assert generator.items() >= (expected | {"white_box": False}).items()
    assert attack.items() >= (expected | {"hits": 4, "new_hits": 4, "white_box": True}).items()
    assert [int(row["target"]) for row in read_csv_rows("per_image.csv")] == [555, 99, 555, 471] * 2
    Path("set/labels.csv").write_text(Path("set/labels.csv").read_text().replace("471", "99"))
    assert "Reused" not in run_command("evaluate", *options, "attack.steps=1", "out=.").stdout


def test_attack_init_adds_the_generators_content_surrogates_and_training_images(run_command):
    trained = load_generator(Path("multi.safetensors"))
    digests = compute_content_digests(read_folder(Path("set"), "images").samples[:1])
    surrogates = ("resnet18.a1_in1k",)
    trained = replace(trained, training_images=pack_digests(digests), discriminators=surrogates)
    save_generator(trained, Path("a.safetensors"))
    shutil.copy("a.safetensors", "b.safetensors")
    options = (
        *LOGIT,
        "attack.steps=1",
        "target=99",
        *EVALUATE,
        "victims=resnet18.a1_in1k",
        "out=.",
    )
    for init in ("a.safetensors", "b.safetensors", "single", "null"):
        run_command("evaluate", *options, f"attack.init={init}")
    records = read_json_rows("results.jsonl")
    summaries = [(record["n"], record["excluded"], record["white_box"]) for record in records]
    assert summaries == [(3, 1, True)] * 2 + [(4, 0, False)] * 2
    first, copied, *others = (record["generator_digest"] for record in records)
    assert first == copied
    assert len({first, *others}) == 3
    # One step of size eps from the clean image changes every value that is not clipped.
    assert records[2]["rms_change"] < records[3]["rms_change"] - 1
    assert {record["max_change"] for record in records} == {16}


def test_outcomes_survive_resume_and_reuse(run_command, invoke_command, monkeypatch):
    options = (
        *LOGIT,
        "attack.steps=1",
        "target=per_image",
        *EVALUATE,
        "data.batch_size=2",
        "out=.",
    )
    run_command("evaluate", *options, "per_image=true")
    initialize, evaluate_batch, calls = EvaluationRun.__init__, BatchEvaluator.evaluate_batch, []

    def request_outcomes(run, plan, output_options, *arguments):
        initialize(run, plan, replace(output_options, outcomes=True), *arguments)

    def interrupt_second_call(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return evaluate_batch(*arguments)

    monkeypatch.setattr(EvaluationRun, "__init__", request_outcomes)
    monkeypatch.setattr(BatchEvaluator, "evaluate_batch", interrupt_second_call)
    monkeypatch.setattr("ttp_lightning.evaluation.state.SAVE_INTERVAL_SECONDS", 0)
    assert [invoke_command("evaluate", *options).exit_code for _ in range(3)] == [130, 0, 0]
    assert len(calls) == 3
    outcomes = read_outcomes(Path(), *read_records(Path("results.jsonl")))
    assert {name: outcome[:4] for name, outcome in outcomes.items()} == {
        row["image"]: tuple(int(row[key]) for key in ("label", "target", "clean", "attacked"))
        for row in read_csv_rows("per_image.csv")
    }


def test_gate_measures_a_record_without_new_hits_again(run_command, invoke_command):
    options = ("attack=noise", "target=99", *EVALUATE, "out=.")
    run_command("evaluate", *options)
    (record,) = read_records(Path("results.jsonl"))
    Path("results.jsonl").write_text(replace(record, format_version=3).to_json_line())
    assert "Reused 1" in run_command("evaluate", *options).stdout
    result = invoke_command("evaluate", *options, "fail_above=5%")
    assert (result.exit_code, "Reused" in result.stdout) == (4, False)
    assert "too small to decide" in result.stderr
