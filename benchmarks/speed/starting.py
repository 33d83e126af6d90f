"""Start-up time: help, invalid options, listing a large dataset, and the overhead of a sweep."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from PIL import Image

from benchmarks.commands import read_metric
from benchmarks.speed.inputs import Inputs, copy_images
from benchmarks.speed.timing import measure_seconds
from ttp_lightning.core.classes import get_class_table

COMMANDS = ("train", "evaluate", "generate", "report", "reproduce", "export", "dashboard")
INVALID_COMMAND_LINES = (
    "train target=fire_truk",
    "train targt=fire_truck",
    "train target=fire_truck trainer.max_stepz=1",
    "train target=fire_truck eps=0.06",
    "train -m target=goose,canon",
    "evaluate attack=mim target=gose",
    "evaluate attack=mim target=goose victims=[densnet121]",
)
TRAINING_IMAGES_PER_CLASS = 1282
VALIDATION_IMAGES_PER_CLASS = 50


def measure_responses(inputs: Inputs) -> Iterator[dict[str, object]]:
    """Seconds until the help or the error, beside those of a process that only imports torch."""
    command_lines = [*(f"{command} --help" for command in COMMANDS), *INVALID_COMMAND_LINES]
    cases = {line: ["-m", *f"ttp_lightning.{line}".split()] for line in command_lines}
    for name, argv in {"import torch": ["-c", "import torch"], **cases}.items():
        call = partial(subprocess.run, [sys.executable, *argv], capture_output=True, check=False)
        yield {"command": name, "seconds": measure_seconds(call)}


def measure_large_tree(inputs: Inputs) -> Iterator[dict[str, object]]:
    """A default run on 1.28 million small files. The baseline is torchvision's ImageFolder."""
    root, thumbnail = inputs.create_directory(), inputs.create_directory() / "thumbnail.jpg"
    Image.open(inputs.image_paths[0]).resize((32, 32)).save(thumbnail)
    for target in get_class_table().targets:
        copy_images([thumbnail], root / "train" / target.wnid, TRAINING_IMAGES_PER_CLASS)
        copy_images([thumbnail], root / "val" / target.wnid, VALIDATION_IMAGES_PER_CLASS)
    for name in ("first", "second"):
        yield {"run": name, **inputs.measure_first_step("target=555", f"data.root={root}")}
    script = f"from torchvision.datasets import ImageFolder; ImageFolder({str(root / 'train')!r})"
    baseline = measure_seconds(partial(subprocess.run, [sys.executable, "-c", script], check=True))
    yield {"run": "baseline, listing only", "seconds to the first step": baseline}


def measure_sweep(inputs: Inputs) -> Iterator[dict[str, object]]:
    """Default jobs of five steps, with no final evaluation. Overhead is all but the steps."""
    sweep = ("-m", "target=paper10")
    cases = {"none": ("target=0",), "processes": sweep, "basic": (*sweep, "hydra/launcher=basic")}
    for launcher, overrides in cases.items():
        out = inputs.create_directory()
        cost = inputs.run_command(
            "train", *overrides, "victims=[]", "trainer.max_steps=5", f"out={out}"
        )
        seconds = [read_metric(path.parent, "seconds")[-1] for path in out.rglob("metrics.csv")]
        overhead = (cost.seconds - sum(seconds)) / len(seconds)
        yield {"launcher": launcher, "jobs": len(seconds), "seconds of overhead per job": overhead}
