"""The options of `generate`."""

from typing import Any, Literal

from omegaconf import MISSING
from pydantic.dataclasses import dataclass

from ttp_lightning.config.fields import (
    SCHEMA_CONFIG,
    Count,
    CropSize,
    Eps,
    Integer,
    Text,
    TextList,
    TrustValue,
    declare_option,
)
from ttp_lightning.config.name_validation import check_model_names
from ttp_lightning.config.schema.evaluate import get_class_query
from ttp_lightning.config.schema.shared import (
    DEVICE,
    PRECISION,
    TARGET_SYNTAX,
    TRUST,
    Labels,
    Precision,
    declare_path_option,
)
from ttp_lightning.core.errors import UserError

TRANSFERATTACK = "transferattack"
TRANSFERATTACK_SIZE = 224


@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class GenerateDataSettings:
    """The `data.*` options of `generate`."""

    root: Text | None = declare_path_option("ImageNet, for the target images of aa and fda_*")
    source: Text | None = declare_path_option("A directory of non-target images, for fda_*")
    target: Text | None = declare_path_option("A directory of target images, for aa and fda_*")
    batch_size: Count | None = declare_option(
        None, "Images per batch. Unset: 8 on a CPU, 64 on a GPU", hashed=False
    )
    labels: Labels = declare_option(
        "auto", "auto, or ignore. Labels are read for an attack and for labels.csv", hashed=False
    )


# The options with hashed=False that affect the output are hashed by their resolved values.
@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class GenerateSettings:
    """Write a perturbed and a clean PNG for each image in a directory.

    python -m ttp_lightning.generate generator=FILE images=DIR out=DIR
    python -m ttp_lightning.generate generator=FILE target=goose images=DIR out=DIR
    python -m ttp_lightning.generate attack=logit target=per_image images=DIR layout=transferattack
    """

    generator: Text | None = declare_path_option(
        "A generator file (.safetensors or netG_*.pth), or a directory with one for each target"
    )
    attack: dict[str, Any] | None = declare_option(
        None, "A per-image attack, instead of a generator", is_group=True, hashed=False
    )
    images: Text = declare_option(
        MISSING,
        "A directory of images, searched recursively",
        hashed=False,
        quoted=True,
        example="DIR",
    )
    target: TextList | None = declare_option(
        None,
        f"For an attack or several stored targets: {TARGET_SYNTAX}; or per_image",
        hashed=False,
        quoted=True,
    )
    discriminator: TextList = declare_option(
        None, "The surrogate of the attack. Unset: resnet50", hashed=False, quoted=True
    )
    eps: Eps | None = declare_option(
        None,
        "The L∞ budget in 8-bit levels, 1 to 255. Unset: the generator's, and 16 for an attack",
        hashed=False,
    )
    crop: CropSize = declare_option(
        "auto",
        "The side length of the written images: auto (the generator's training size), an "
        "integer, or none to keep every pixel",
    )
    layout: Literal["pairs", "transferattack"] = declare_option(
        "pairs",
        "pairs (adversarial/ and clean/), or transferattack for that project's scoring script",
        hashed=False,
    )
    seed: Integer = declare_option(0, "The seed of the attack's random draws", hashed=False)
    trust: TrustValue = TRUST
    precision: Precision = PRECISION
    device: Text = DEVICE
    out: Text | None = declare_path_option(
        "The output directory. Unset: one under outputs/generated/"
    )
    data: GenerateDataSettings

    def __post_init__(self) -> None:
        if self.generator is None and self.attack is None:
            raise UserError("An option is missing. Add generator=FILE, or attack=mim")
        if self.generator is not None and self.attack is not None:
            raise UserError(
                "Set generator= or attack=, not both. attack.init=FILE starts an attack from a "
                "generator's output."
            )
        if self.attack is not None and self.target is None:
            raise UserError("An attack needs a target class. Add target=fire_truck")
        if self.layout == TRANSFERATTACK and self.crop not in ("auto", TRANSFERATTACK_SIZE):
            raise UserError(
                f"layout=transferattack needs crop={TRANSFERATTACK_SIZE}: that project's script "
                "resamples other sizes, which changes the perturbation. Remove crop=."
            )
        check_model_names("discriminator", self.discriminator)
        get_class_query(self.target)
