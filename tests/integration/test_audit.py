"""The audit command, on a three-class task whose images are crops of three photos."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest

from tests.custom_task import CLASS_IMAGES, write_card
from tests.factories import load_image, read_csv_rows, read_json_rows
from ttp_lightning.auditing.suite import Suite
from ttp_lightning.auditing.worst_case import Role
from ttp_lightning.data.content_digests import compute_content_digests, unpack_digests
from ttp_lightning.data.folders import read_folder
from ttp_lightning.storage.generator_loading import load_generator

# Nearest-centroid classifiers. Coarse features are harder to attack, and the last has no gradient.
FACTORY = """
import pathlib
import numpy, torch
from PIL import Image

class Pixels(torch.nn.Module):
    side = 8

    def __init__(self):
        super().__init__()
        root = pathlib.Path(__file__).parent / "images"
        arrays = [[numpy.array(Image.open(p)) for p in sorted((root / n).iterdir())] for n in NAMES]
        means = torch.tensor(numpy.array(arrays)).float().mean(1).permute(0, 3, 1, 2) / 255
        self.register_buffer("centroids", self.pool(means))

    def pool(self, images):
        return torch.nn.functional.adaptive_avg_pool2d(images, self.side).flatten(1)

    def forward(self, images):
        return -100 * (self.pool(images)[:, None] - self.centroids).square().mean(2)

class Detached(Pixels):
    side = 1

    def forward(self, images):
        return super().forward(images.detach())

class Constant(Pixels):
    def forward(self, images):
        return super().forward(0 * images)
"""
SMALL_OVERRIDES = ("trainer.max_steps=2", "attack.steps=4", "trust=true", "precision=fp32")


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    """A directory with unsplit images/, and a card for each class of FACTORY."""
    root, rng = tmp_path_factory.mktemp("task"), random.Random(0)
    for name, file in CLASS_IMAGES.items():
        (root / "images" / name).mkdir(parents=True)
        image = load_image(file).resize((128, 128))
        for index, offset in enumerate(rng.sample(range(16 * 16), 24)):
            left, top = divmod(offset, 16)
            crop = image.crop((left, top, left + 112, top + 112)).resize((32, 32))
            crop.save(root / "images" / name / f"{index}.png")
    (root / "networks.py").write_text(f"NAMES = {list(CLASS_IMAGES)!a}\n{FACTORY}")
    for name in ("Pixels", "Detached", "Constant"):
        entries = {"factory": f"networks:{name}", "name": f"<i>${name}$", "mean": 0, "std": 1}
        write_card(root / f"{name.lower()}.yaml", **entries)
    return root


def read_summary():
    return json.loads(Path("outputs/audit/summary.json").read_text())


def test_audit_fits_surrogates_compares_victims_and_resumes(invoke_command, task, monkeypatch):
    victims = f"victim=[{task}/pixels.yaml,{task}/detached.yaml]"
    options = (victims, f"data.root={task}/images", "eps=[8,96]", *SMALL_OVERRIDES)
    measure = Suite._measure

    def interrupt_iterative_attack(self, role, *arguments):
        if role == Role.ITERATIVE:
            raise KeyboardInterrupt
        measure(self, role, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Suite, "_measure", interrupt_iterative_attack)
        interrupted = invoke_command("audit", *options)
    assert interrupted.exit_code == 130, interrupted.stderr
    assert re.match(r"Victims.*\nEstimate +about", interrupted.stdout, re.DOTALL)
    weights = {path: path.stat().st_mtime_ns for path in Path().rglob("*.safetensors")}
    assert len(weights) == 3

    result = invoke_command("audit", *options, "fail_above=0%")
    assert result.exit_code == 3, result.stderr
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*.safetensors")} == weights
    summary = read_summary()
    assert summary["verdict"] == "fail"
    assert [each["name"] for each in summary["surrogates"]] == [
        "resnet18 surrogate",
        "convnext_t surrogate",
    ]
    assert all(each["accuracy"]["percent"] > 90 for each in summary["surrogates"])
    assert all(each["rate"]["percent"] > 50 for each in summary["surrogates"])

    first, second = summary["victims"]
    assert list(first["rates"]) == ["worst case", "ttp_multi", "transfer", "noise", "white_box"]
    assert "white_box" not in second["rates"]
    assert first["rates"]["white_box"]["96"]["percent"] == 100
    assert second["difference"]["count"] > 30
    records = read_json_rows("outputs/audit/results.jsonl")
    assert len({(record["target"], record["images_stamp"]) for record in records}) == 3
    assert {(record["n"], record["excluded"]) for record in records} == {(16, 0)}

    rows = read_csv_rows("outputs/audit/worst_case.csv")
    hit_count = sum(bool(row["eps"]) for row in rows if row["victim"] == first["name"])
    assert hit_count == first["rates"]["worst case"]["96"]["hits"]
    scored_names = {row["image"].removeprefix("'") for row in rows}
    images = read_folder(task / "images", "images")
    training = images.filter_samples(lambda sample: sample.name not in scored_names)
    generator = load_generator(next(Path().rglob("generator.safetensors")))
    expected_digests = set(compute_content_digests(training.samples))
    assert set(unpack_digests(generator.training_images)) == expected_digests

    page = Path("outputs/audit/report.html").read_text()
    first_page = page.partition('id="details"')[0]
    assert "<strong>FAIL</strong>" in first_page
    assert "&lt;i&gt;$Pixels$" in first_page
    assert len(set(re.findall(r'<figure>\s*<img src="([^"]+)"', first_page))) == 4
    for text in ("<i>", "café <b>", str(task), str(Path.cwd())):
        assert text not in page


def test_pass_needs_attacks_that_work_on_surrogates(invoke_command, task):
    options = (f"victim={task}/detached.yaml", f"data.root={task}/images", "target=no", "eps=2")
    options += ("fail_above=80%", "examples=0", *SMALL_OVERRIDES)
    result = invoke_command("audit", *options, f"discriminator={task}/pixels.yaml")
    assert result.exit_code == 4, result.stderr
    (reason,) = read_summary()["victims"][0]["reasons"]
    assert "attacks fail on" in reason
    assert "<figure>" not in Path("outputs/audit/report.html").read_text()

    result = invoke_command("audit", *options, f"discriminator={task}/constant.yaml", "target=0")
    assert result.exit_code == 4, result.stderr
    assert "no better than guessing" in result.stdout

    options += ("backbones=resnet18", "eps=32", "attack.steps=20")
    result = invoke_command("audit", *options)
    assert (result.exit_code, read_summary()["verdict"]) == (0, "pass"), result.stderr


def test_invalid_input_raises_before_training(run_command, run_failing_command, task):
    root = f"data.root={task}/images"
    victim = (f"victim={task}/pixels.yaml", "trust=true")
    shutil.copytree(task / "images", "partial", ignore=shutil.ignore_patterns("no"))
    for overrides, expected in [
        ((), "needs labelled images"),
        ((f"data.val={task}/images",), "only validation images"),
        (("data.root=partial",), "no training image of class 1 (no)"),
        ((root, "discriminator=resnet18"), "the same classes"),
        ((root, f"backbones={task}/pixels.yaml"), "not a timm model"),
        ((root, "attack=noise"), "cannot be the transfer attack"),
        ((root, "trainer.devices=2"), "not an option"),
    ]:
        assert expected in run_failing_command("audit", *victim, *overrides)
    small_plan = (root, "backbones=resnet18", "trust=true")
    assert "Estimate" in run_command("audit", victim[0], *small_plan, "dry_run=true").stdout
    assert not Path("outputs").exists()
    message = run_failing_command("audit", f"victim={task}/constant.yaml", *small_plan)
    assert "no better than guessing" in message
    assert not list(Path().rglob("*.safetensors"))
