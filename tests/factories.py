"""Images, overrides and file readers that several test files use."""

import csv
import json
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from PIL import Image

FIRE_TRUCK = "n03345487"
# A real pretrained surrogate on small images.
SMALL_OVERRIDES = (
    "discriminator=resnet18",
    "victims=[]",
    "data.size=64",
    "data.batch_size=4",
    "data.source_limit=64",
    "data.workers=0",
)
NARROW_OVERRIDES = ("method.generator.width=4", "method.generator.blocks=1")


def load_image(name):
    return Image.open(str(files("skimage") / "data" / name)).convert("RGB")


def save_image(name, path, margin=0):
    image = load_image(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.crop((margin, margin, image.width, image.height)).reduce(2).save(path)
    return path


def load_image_batch(*names, size=224):
    """Float NCHW in [0, 1]."""
    arrays = np.stack([np.asarray(load_image(name).resize((size, size))) for name in names])
    return torch.from_numpy(arrays).permute(0, 3, 1, 2) / 255


def read_pixel_array(path):
    return np.asarray(Image.open(path)).astype(int)


def read_csv_rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_json_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def has_same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
