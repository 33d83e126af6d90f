"""The loss curve and held-out target rate of method=ttp, scaled down to train on a CPU."""

from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import torch
import yaml
from tabulate import tabulate

from benchmarks.arguments import create_data_parser
from benchmarks.commands import read_metric, run_command
from ttp_lightning.core.budget import to_unit_range
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.data.batch_reader import BatchReader
from ttp_lightning.data.splits import DataPaths, select_validation_images
from ttp_lightning.evaluation.victim import Victim
from ttp_lightning.models.registry import load_model
from ttp_lightning.storage.generator_loading import load_generator

INTERVAL_COUNT = 6


def format_held_out_hits(out: Path, data: Path) -> str:
    """Count white-box hits on validation images, at the training size."""
    trained = load_generator(out / "generator.safetensors")
    size = yaml.safe_load((out / "config.yaml").read_bytes())["data"]["size"]
    victim = Victim(load_model(trained.discriminators[0]), Hardware.select("fp32", "cpu"))
    images = select_validation_images(DataPaths(root=str(data)))
    images = images.exclude_class(trained.target.wnid).take_sample(1000, seed=0)
    hits = {"perturbed": 0, "clean": 0}
    for _, pixels in BatchReader(images.samples, size, batch_size=16):
        classes = torch.full((len(pixels), 1), trained.target.index)
        (adversarial,) = trained.perturber.perturb_pixels(pixels, [trained.budget])
        for name, inputs in zip(hits, (adversarial, pixels), strict=True):
            predictions = victim.predict(to_unit_range(inputs), classes)
            hits[name] += int((predictions == trained.target.index).sum())
    return f"Of {images}, at {size} pixels, classified as the target: {hits}"


def main() -> None:
    data = create_data_parser(__doc__).parse_args().data
    with TemporaryDirectory() as directory:
        out = Path(directory, "run")
        overrides = ("target=fire_truck", "preset=ttp_small", f"data.root={data}", "victims=[]")
        run_command("train", *overrides, f"out={out}", working_directory=out.parent)
        columns = (
            np.array_split(read_metric(out, name), INTERVAL_COUNT)
            for name in ("step", "loss", "white_box_rate")
        )
        rows = [
            (int(steps[-1]), mean(losses), 100 * mean(rates))
            for steps, losses, rates in zip(*columns, strict=True)
        ]
        print(tabulate(rows, ["up to step", "loss", "white-box rate %"], floatfmt=".1f"))
        print(format_held_out_hits(out, data))


if __name__ == "__main__":
    main()
