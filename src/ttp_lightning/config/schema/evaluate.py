"""The options of `evaluate`."""

from typing import Any, Literal

from pydantic.dataclasses import dataclass

from ttp_lightning.config.fields import (
    SCHEMA_CONFIG,
    Boolean,
    EpsList,
    Integer,
    NonNegativeInteger,
    Option,
    Percentage,
    Text,
    TextList,
    TrustValue,
    declare_option,
)
from ttp_lightning.config.name_validation import (
    check_model_names,
    check_target,
)
from ttp_lightning.config.schema.shared import (
    DEVICE,
    LOGGER,
    MODEL_SYNTAX,
    PRECISION,
    SEED,
    TARGET_SYNTAX,
    TRUST,
    DataSettings,
    Precision,
)
from ttp_lightning.core.errors import UserError

PER_IMAGE = "per_image"


@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class EvaluateSettings:
    """Measure how often perturbed images are classified as the target.

    python -m ttp_lightning.evaluate generators=outputs/ data.root=/data/imagenet
    python -m ttp_lightning.evaluate generators=FILE data.val=images/ eps=[16,32]
    python -m ttp_lightning.evaluate attack=mim target=paper10 defenses=[none,jpeg]
    python -m ttp_lightning.evaluate attack=logit target=per_image data.val=nips/
    """

    generators: TextList = declare_option(
        None, "Generator files (.safetensors or netG_*.pth), or directories to search", quoted=True
    )
    attack: dict[str, Any] | None = declare_option(
        None, "A per-image attack, whose attack.* options can be overridden", is_group=True
    )
    victims: TextList = declare_option(
        ["densenet121"], f"The models to score, each {MODEL_SYNTAX}", quoted=True
    )
    defenses: TextList = declare_option(
        ["none"], "Any of none, jpeg, jpeg_dnn, median, nrp and nrp_resg"
    )
    eps: EpsList = declare_option(
        None, "L∞ budgets in 8-bit levels, 1 to 255. Unset: each generator's, and 16 for an attack"
    )
    protocol: Literal["all_source", "subset_source"] = declare_option(
        "all_source", "all_source, or subset_source to score only the paper's ten classes"
    )
    target: TextList | None = declare_option(
        None,
        f"The attack's target: {TARGET_SYNTAX}; or per_image, from the label file. Also filters "
        "generators, and sets the target of a file that stores none",
        quoted=True,
    )
    discriminator: TextList = declare_option(
        None,
        "The surrogate of the attack (unset: resnet50), or of a generator file that stores none",
        quoted=True,
    )
    noise_control: Boolean = declare_option(
        True, "Also score random noise at each budget, for one more pass of each victim"
    )
    examples: NonNegativeInteger = declare_option(
        4, "Images per result to save in gallery/ for the report, for at most 100 targets"
    )
    per_image: Boolean = declare_option(
        False, "Write each image's label and predicted class indices to per_image.csv"
    )
    fail_above: Percentage | None = declare_option(
        None,
        "Exit with status 3 if a target rate exceeds this, such as 5%, and with 4 if the sample is "
        "too small to decide",
        quoted=True,
    )
    seed: Integer = SEED
    trust: TrustValue = TRUST
    precision: Precision = PRECISION
    device: Text = DEVICE
    out: Text = declare_option(
        "outputs/evaluation", "The directory of results.jsonl and report.html", quoted=True
    )
    data: DataSettings
    trainer: dict[str, Any] = declare_option(
        None,
        "",
        keys={
            "accelerator": Option("auto", "The device type, if device=auto"),
            "devices": Option(1, "Devices per node, among which the images are divided"),
            "num_nodes": Option(1, "The node count"),
        },
    )
    logger: dict[str, Any] = LOGGER

    def __post_init__(self) -> None:
        if not self.generators and self.attack is None:
            raise UserError("An option is missing. Add generators=outputs/, or attack=mim")
        if self.attack is not None and self.target is None:
            raise UserError("An attack needs a target class. Add target=fire_truck")
        if not self.victims:
            raise UserError("Name a model to score, such as victims=[densenet121].")
        check_model_names("discriminator", self.discriminator)
        check_model_names("victims", self.victims)
        check_target(get_class_query(self.target), [*self.discriminator, *self.victims])
        if self.target == [PER_IMAGE] and self.protocol != "all_source":
            raise UserError(f"target=per_image is a protocol. Remove protocol={self.protocol}.")

    @property
    def selected_device(self) -> str:
        """`device`, or `trainer.accelerator` if that is auto."""
        return self.device if self.device != "auto" else str(self.trainer["accelerator"])


def get_class_query(target: list[str] | None) -> list[str] | None:
    """Return the classes that the option `target` names, or None for per-image targets."""
    if target is not None and PER_IMAGE in target and len(target) > 1:
        raise UserError("target=per_image cannot be combined with classes. Run them separately.")
    return None if target == [PER_IMAGE] else target
