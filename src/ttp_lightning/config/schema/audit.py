"""The options of `audit`."""

from typing import Any

from omegaconf import MISSING
from pydantic.dataclasses import dataclass

from ttp_lightning.config.fields import (
    SCHEMA_CONFIG,
    Boolean,
    Count,
    EpsList,
    Integer,
    NonNegativeInteger,
    Percentage,
    Text,
    TextList,
    TrustValue,
    declare_option,
)
from ttp_lightning.config.name_validation import check_model_names, check_target
from ttp_lightning.config.schema.shared import (
    DATA_CROP,
    DEVICE,
    MODEL_SYNTAX,
    PRECISION,
    SEED,
    TRUST,
    Crop,
    Precision,
    SideLength,
    declare_path_option,
)
from ttp_lightning.core.errors import UserError


@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class AuditTrainerSettings:
    """The `trainer.*` options of `audit`."""

    max_steps: Count | None = declare_option(
        None, "The generator's training steps. Unset: in proportion to the target count"
    )


@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class AuditDataSettings:
    """The `data.*` options of `audit`."""

    root: Text | None = declare_path_option(
        "Labelled images, with train/ and val/. Without val/, a third of each class is held out"
    )
    val: Text | None = declare_path_option("A directory of images to score, instead of val/")
    limit: Count = declare_option(80, "The maximum count of scored images for each target")
    source_limit: Count = declare_option(
        2000, "The count of training images, divided equally among the classes"
    )
    batch_size: Count | None = declare_option(
        None, "Scored images per batch. Unset: up to 16 on a CPU, 64 on a GPU"
    )
    size: SideLength | None = declare_option(
        None, "The side length of the attacked images. Unset: the victims' largest input size"
    )
    crop: Crop = DATA_CROP


@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class AuditSettings:
    """Attack a classifier with a suite of targeted attacks, and write a report with a verdict.

    python -m ttp_lightning.audit victim=mine.yaml data.root=pets/ fail_above=5%
    python -m ttp_lightning.audit victim=[before.yaml,after.yaml] data.root=pets/ out=comparison/
    """

    victim: TextList = declare_option(
        MISSING,
        f"The model to audit: {MODEL_SYNTAX}. Those in a list are compared with the first",
        quoted=True,
        example="mine.yaml",
    )
    fail_above: Percentage | None = declare_option(
        None,
        "Exit with status 3 if a target's rate exceeds this, and with 4 if the audit is "
        "inconclusive. Unset: the verdict is for 5%, and the status is 0",
        quoted=True,
    )
    eps: EpsList = declare_option([4, 8, 16], "L∞ budgets in 8-bit levels, 1 to 255")
    target: TextList | None = declare_option(
        None,
        "Class names or indices, or all. Unset: all, or a seeded ten if there are more",
        quoted=True,
    )
    discriminator: TextList = declare_option(
        None, "Surrogates with the victim's classes. Unset: fitted from backbones", quoted=True
    )
    backbones: TextList = declare_option(
        None,
        "The pretrained timm models that surrogates are fitted from. Unset: resnet18 and "
        "convnext_t",
        quoted=True,
    )
    attack: dict[str, Any] = declare_option(
        "transfer",
        "The iterative transfer attack, whose attack.* options can be overridden",
        is_group=True,
    )
    white_box: Boolean = declare_option(
        True, "Also attack each victim that has gradients directly, as an upper bound"
    )
    examples: NonNegativeInteger = declare_option(4, "Example images per victim in the report")
    dry_run: Boolean = declare_option(False, "Print the plan and the time estimate, and stop")
    seed: Integer = SEED
    trust: TrustValue = TRUST
    precision: Precision = PRECISION
    device: Text = DEVICE
    out: Text = declare_option(
        "outputs/audit", "The directory of report.html and results.jsonl", quoted=True
    )
    data: AuditDataSettings
    trainer: AuditTrainerSettings

    def __post_init__(self) -> None:
        if not self.victim:
            raise UserError("victim=[] names no model. Set one, such as victim=mine.yaml.")
        if not self.eps:
            raise UserError("eps=[] names no budget. Set one, such as eps=16.")
        if self.data.root is None and self.data.val is None:
            raise UserError("An audit needs labelled images. Add data.root=DIR")
        if self.discriminator and self.backbones:
            raise UserError("discriminator replaces the surrogates from backbones. Set only one.")
        for option_name in ("victim", "discriminator", "backbones"):
            check_model_names(option_name, getattr(self, option_name))
        check_target(self.target, self.victim)
