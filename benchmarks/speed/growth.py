"""How time and memory grow with the number of images or records."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import timm
from safetensors.torch import save_file

from benchmarks.speed.inputs import Inputs
from ttp_lightning.storage.records import RESULTS_FILE

IMAGE_COUNTS = (500, 5_000, 50_000)
IMAGE_SIZE = 32
RECORD_COUNTS = (10, 1000)


def measure_growth(inputs: Inputs) -> Iterator[dict[str, object]]:
    """A ttp_fast generator and a tiny untrained victim on 32-pixel images, start-up included."""
    generator, victim = inputs.create_generators("ttp_fast", "555"), _create_tiny_victim(inputs)
    image_paths = inputs.create_images((IMAGE_SIZE + 8, IMAGE_SIZE + 8))
    directories = {
        count: inputs.create_image_directory(count, image_paths) for count in IMAGE_COUNTS
    }
    evaluate_overrides = (f"generators={generator}", f"victims={victim}", f"data.size={IMAGE_SIZE}")
    generate_overrides = (f"generator={generator}", f"crop={IMAGE_SIZE}")
    for command, overrides, images_key in (
        ("evaluate", evaluate_overrides, "data.val"),
        ("generate", generate_overrides, "images"),
    ):
        for count, directory in directories.items():
            cost = inputs.run_command(command, *overrides, f"{images_key}={directory}")
            yield {"command": command, "images": count, **asdict(cost)}


def measure_reports(inputs: Inputs) -> Iterator[dict[str, object]]:
    """The commands that run no model on images."""
    generator, out = inputs.create_generators("ttp", "555"), inputs.create_directory()
    overrides = (
        f"generators={generator}",
        "victims=[resnet18]",
        f"data.val={inputs.create_image_directory(1)}",
    )
    inputs.run_command("evaluate", *overrides, f"out={out}")
    template = json.loads((out / RESULTS_FILE).read_bytes())
    for count in RECORD_COUNTS:
        records = (
            template | {"target": index % 100, "victim": f"model{index // 100}"}
            for index in range(count)
        )
        path = inputs.create_directory() / RESULTS_FILE
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        cost = inputs.run_command("report", f"results={path}")
        yield {"command": f"report, {count} records", **asdict(cost)}
    yield {"command": "export", **asdict(inputs.run_command("export", f"generator={generator}"))}
    overrides = ("experiment=table1", "dry_run=true", f"data.root={inputs.data}")
    cost = inputs.run_command("reproduce", *overrides)
    yield {"command": "reproduce table1, dry run", **asdict(cost)}


def _create_tiny_victim(inputs: Inputs) -> Path:
    """Return the path of its model card."""
    card = inputs.create_directory() / "tiny.yaml"
    save_file(timm.create_model("test_resnet").state_dict(), card.with_name("weights.safetensors"))
    card.write_text(
        f"timm: test_resnet\nweights: weights.safetensors\nclasses: imagenet-1k\nsize: {IMAGE_SIZE}"
    )
    return card
