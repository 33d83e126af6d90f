"""Options and types that several commands have."""

from typing import Annotated, Any, Literal

from omegaconf import MISSING
from pydantic import Field
from pydantic.dataclasses import dataclass

from ttp_lightning.config.fields import (
    SCHEMA_CONFIG,
    Count,
    Integer,
    Text,
    declare_option,
)

Precision = Literal["auto", "fp32"]
Crop = Literal["auto", "center", "resize"]
Labels = Literal["auto", "ignore"]
SideLength = Annotated[Integer, Field(ge=16)]

TARGET_SYNTAX = "a class name, index or WordNet id; a list; paper10 or paper100"
MODEL_SYNTAX = "a short name, a timm name.tag, a model card (FILE.yaml) or hf:ID"

SEED = declare_option(0, "The seed of every random draw, including the sample for data.limit")
TRUST = declare_option(
    False, "true, or the models and files that may run code when loaded", hashed=False, quoted=True
)
PRECISION = declare_option(
    "auto", "auto (bf16, and int8 in training, where the hardware has them) or fp32"
)
DEVICE = declare_option("auto", "auto, cpu, cuda or cuda:N", hashed=False)
LOGGER = declare_option(
    "local", "Where metrics are logged", is_group=True, hashed=False, forwarded=True
)
GENERATOR = declare_option(
    MISSING,
    "A generator file (.safetensors or netG_*.pth), or a directory that contains one",
    hashed=False,
    quoted=True,
    example="FILE",
)
DATA_SIZE = declare_option(
    None,
    "The side length that images are cropped to. Unset: 224, or the size in the surrogate's card",
    forwarded=True,
)
DATA_LABELS = declare_option(
    "auto", "auto, or ignore to score images without their labels", hashed=False
)
DATA_CROP = declare_option(
    "auto", "How scored images are fitted to data.size: auto, center or resize", hashed=False
)


def declare_path_option(description: str) -> Any:
    """Return the field of an optional path. The files there are hashed instead of the path."""
    return declare_option(None, description, hashed=False, quoted=True)


DATA_ROOT = declare_path_option(
    "ImageNet, with train/ and val/. With no data, starter data is used"
)
DATA_SOURCE = declare_path_option("A directory of source images for training, or starter")
DATA_TARGET = declare_path_option("A directory of images of the target class, or derived")
DATA_VAL = declare_path_option("A directory of images to score, or starter (a sample check)")


@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class DataSettings:
    """The `data.*` options of `evaluate`, which `train` extends."""

    root: Text | None = DATA_ROOT
    source: Text | None = declare_path_option("A directory of non-target images, for fda_*")
    target: Text | None = declare_path_option("A directory of target images, for aa and fda_*")
    val: Text | None = DATA_VAL
    limit: Count | None = declare_option(None, "Score a seeded sample of this many images")
    batch_size: Count | None = declare_option(
        None, "Images per batch. Unset: 8 on a CPU, 64 on a GPU"
    )
    size: SideLength | None = DATA_SIZE
    labels: Labels = DATA_LABELS
    crop: Crop = DATA_CROP
