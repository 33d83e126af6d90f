"""Creating the images and generator files that the speed benchmarks run on."""

import time
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import torch
import yaml
from PIL import Image

from benchmarks.commands import Cost, run_command
from ttp_lightning.config.loading import get_config_directory
from ttp_lightning.core.budget import PAPER_BUDGET
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.data.splits import DataPaths, select_validation_images
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.storage.generator_file import TrainedGenerator, save_generator

IMAGE_COUNT = 200
IMAGENET_SIZE = (500, 375)
# Decoding time depends on file size. This noise brings a JPEG to ImageNet's mean of about 110 kB.
NOISE_STD = 6.0


@dataclass
class Inputs:
    """Creates files under `temporary_directory` from the ImageNet directory `data`."""

    data: Path
    temporary_directory: Path

    @cached_property
    def image_paths(self) -> list[Path]:
        """JPEG files of ImageNet's typical dimensions and file size."""
        return self.create_images(IMAGENET_SIZE)

    def create_directory(self) -> Path:
        """Return a new empty directory."""
        return Path(mkdtemp(dir=self.temporary_directory))

    def run_command(self, command: str, *overrides: str) -> Cost:
        """Run `command` in a new working directory."""
        return run_command(command, *overrides, working_directory=self.create_directory())

    def measure_first_step(self, *overrides: str) -> dict[str, float]:
        """Return the time until `train` ends its first step, and its peak memory."""
        out, start = self.create_directory(), time.time()
        cost = self.run_command(
            "train", *overrides, "victims=[]", "trainer.max_steps=1", f"out={out}"
        )
        # The first step's row is the last write to this file.
        latency = (out / "metrics.csv").stat().st_mtime - start
        return {"seconds to the first step": latency, "gigabytes": cost.gigabytes}

    def create_images(self, size: tuple[int, int]) -> list[Path]:
        """Save IMAGE_COUNT validation images as JPEGs of `size` (width, height)."""
        directory, rng = self.create_directory(), np.random.default_rng(0)
        images = select_validation_images(DataPaths(root=str(self.data)))
        for index, sample in enumerate(images.take_sample(IMAGE_COUNT, seed=0).samples):
            noise = rng.normal(0, NOISE_STD, (*size[::-1], 1))
            pixels = np.asarray(sample.open().resize(size)) + noise
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            image.save(directory / f"{index}.JPEG", quality=95)
        return sorted(directory.iterdir())

    def create_image_directory(self, count: int, image_paths: list[Path] | None = None) -> Path:
        """Return a new directory of `count` unlabelled copies of `image_paths`."""
        return copy_images(image_paths or self.image_paths, self.create_directory(), count)

    def create_generators(self, method: str, targets: str) -> Path:
        """Return a directory of untrained generators, which run as fast as trained ones."""
        config = yaml.safe_load((get_config_directory() / f"method/{method}.yaml").read_bytes())
        directory, surrogates = self.create_directory(), ("resnet50.tv_in1k",)
        for target in get_class_table().resolve_all(targets):
            torch.manual_seed(target.index)
            perturber = Perturber(config["generator"], config["smoothing"], config["bound"])
            for weight in perturber.parameters():
                if not weight.any():  # A zero perturbation would make the PNGs faster to encode.
                    weight.data.normal_()
            trained = TrainedGenerator(perturber, target, PAPER_BUDGET, method, surrogates)
            save_generator(trained, directory / f"{target.slug}.safetensors")
        return directory


def copy_images(paths: list[Path], directory: Path, count: int) -> Path:
    """Write `count` distinct files, since links and copies of a training image are not scored."""
    directory.mkdir(parents=True, exist_ok=True)
    for index, path in zip(range(count), cycle(paths)):
        copy_path = directory / f"{directory.name}_{index}.JPEG"
        # Decoders ignore bytes after the end of a JPEG.
        copy_path.write_bytes(path.read_bytes() + bytes(copy_path))
    return directory
