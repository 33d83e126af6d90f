"""The examples in docs/python.md and docs/tutorial.md run as written, with fewer steps."""

import re
import shlex
import sys
from pathlib import Path
from statistics import mean, stdev

import pytest
import torch
import yaml

import ttp_lightning as ttp
from tests.factories import NARROW_OVERRIDES, SMALL_OVERRIDES, read_csv_rows, read_json_rows
from ttp_lightning.api import training
from ttp_lightning.core.statistics import compute_wilson_interval

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def find_code_blocks(page, language):
    text = (DOCS_DIRECTORY / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def find_commands(page):
    """Return the name and arguments of each command on `page`."""
    lines = "".join(find_code_blocks(page, "bash")).splitlines()
    return [shlex.split(line.removeprefix("python -m ttp_lightning.")) for line in lines]


@pytest.fixture
def write_example_files(tmp_path, monkeypatch, imagenet):
    """Writes the code blocks that start with a file name to the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("imagenet").symlink_to(imagenet)

    def write_example_files(page):
        for block in find_code_blocks(page, r"\w+"):
            if match := re.match(r"# (\S+\.\w+)\n", block):
                Path(match[1]).parent.mkdir(exist_ok=True)
                Path(match[1]).write_text(block)

    sys.modules.pop("mine", None)
    yield write_example_files
    sys.modules.pop("mine", None)


def test_api_examples_run(write_example_files, monkeypatch, capsys, resnet18):
    def train_one_step(**options):
        overrides = (*SMALL_OVERRIDES, *NARROW_OVERRIDES, "method.int8=false")
        return training.train(*overrides, **options | {"max_steps": 1})

    monkeypatch.setitem(vars(ttp), "train", train_one_step)
    namespace = {}
    exec("\n".join(find_code_blocks("python.md", "python")), namespace)

    images = torch.stack(namespace["val_images"])
    adversarial = (255 * namespace["generator"](images)).round() / 255
    predictions = resnet18(adversarial).argmax(dim=1)
    hit_count = int((predictions == 99).sum())
    rate, interval = 100 * hit_count / 6, compute_wilson_interval(hit_count, 6)
    assert f"\n{rate:.1f}% of 6, 95% interval {interval}\n" in capsys.readouterr().out
    # One step gives no hit, so the count is also checked for the most frequent prediction.
    target = int(predictions.mode().values)
    victim = torch.nn.Sequential(resnet18)
    result = ttp.measure_transfer(namespace["generator"], victim, images, target)
    assert 0 < result.hits == int((predictions == target).sum()) < 6


def test_custom_term_and_attack_examples_run(write_example_files, run_command):
    write_example_files("python.md")
    train_argv, evaluate_argv = find_commands("python.md")
    run_command(*train_argv, *SMALL_OVERRIDES, *NARROW_OVERRIDES, "trainer.max_steps=1", "out=run")
    assert float(read_csv_rows("run/metrics.csv")[0]["distance"]) > 0
    overrides = ("discriminator=resnet18", "victims=resnet18", "attack.steps=1", "data.limit=1")
    run_command(*evaluate_argv, *overrides, "out=.")
    assert read_json_rows("results.jsonl")[0]["attack"] == "margin"


def test_tutorial_gives_a_three_seed_table(write_example_files, run_command, capsys):
    write_example_files("tutorial.md")
    preset_path = Path("preset/study.yaml")
    preset = yaml.safe_load(preset_path.read_text())
    preset["data"] |= {"size": 64, "limit": 1, "workers": 0}
    preset["trainer"] = {"max_steps": 1, "limit_val_batches": 0}
    preset |= {"victims": ["resnet18"], "precision": "fp32"}
    preset_path.write_text(f"# @package _global_\n{yaml.safe_dump(preset)}")

    train_argv, report_argv, evaluate_argv = find_commands("tutorial.md")
    # The default launcher would import torch again for each job.
    run_command(*train_argv, "hydra/launcher=basic")
    run_directories = sorted(Path("outputs/99_goose").glob("mine-*"))
    losses = {read_csv_rows(run / "metrics.csv")[0]["cosine"] for run in run_directories}
    assert len(losses) == 3

    assert "±" in run_command(*report_argv).stdout
    rows = {row["Attack"]: row for row in read_csv_rows("report/all_source-eps16.csv")}
    assert {name: row["seed_count"] for name, row in rows.items()} == {"mine": "3", "ttp_fast": "3"}
    records = [read_json_rows(run / "results.jsonl")[0] for run in run_directories]
    rates = [100 * record["hits"] / record["n"] for record in records]
    actual = [float(rows["mine"][column]) for column in ("value", "std")]
    assert actual == pytest.approx([mean(rates), stdev(rates)])

    assert "±" in run_command(*evaluate_argv, "victims=resnet18", "data.limit=1").stdout
    assert len(read_json_rows("scores/results.jsonl")) == 6

    namespace = {}
    exec(find_code_blocks("tutorial.md", "python")[-1], namespace)
    assert "finished already" in capsys.readouterr().out
    assert namespace["generator"].path.parent in [run.absolute() for run in run_directories]
