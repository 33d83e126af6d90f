"""The options of `train`.

A new hashed option must default to None, which counts as absent. Any other default would change
the hash of every stored run.
"""

import math
from typing import Annotated, Any, ClassVar, Literal

from omegaconf import MISSING
from pydantic.dataclasses import dataclass

from ttp_lightning.config.fields import (
    SCHEMA_CONFIG,
    AutoOrBoolean,
    AutoOrTextList,
    Boolean,
    Count,
    Eps,
    Fraction,
    Integer,
    NonNegativeInteger,
    Number,
    Option,
    PositiveFraction,
    Text,
    TextList,
    TrustValue,
    create_eps_validator,
    declare_option,
    format_value,
)
from ttp_lightning.config.name_validation import (
    check_model_names,
    check_target,
    check_trainer_arguments,
)
from ttp_lightning.config.schema.shared import (
    DATA_SOURCE,
    DATA_TARGET,
    LOGGER,
    MODEL_SYNTAX,
    PRECISION,
    SEED,
    TARGET_SYNTAX,
    TRUST,
    DataSettings,
    Precision,
    declare_path_option,
)
from ttp_lightning.core.errors import UserError


@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class TrainDataSettings(DataSettings):
    """The `data.*` options of `train`."""

    source: Text | None = DATA_SOURCE
    target: Text | None = DATA_TARGET
    limit: Count | None = declare_option(
        1000, "The maximum image count of the final evaluation", hashed=False
    )
    batch_size: Count | None = declare_option(
        None,
        "Source images per batch and device. Unset: method.batch_size",
        hashed=False,
        forwarded=True,
    )
    source_limit: Count | None = declare_option(
        50000, "The maximum count of source images", forwarded=True
    )
    target_limit: Count | None = declare_option(
        1300, "The maximum count of target images", forwarded=True
    )
    workers: NonNegativeInteger | None = declare_option(
        None,
        "Data loader processes. Unset: depends on the free cores",
        hashed=False,
        forwarded=True,
    )


@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class MethodSettings:
    """The `method.*` options. The files in conf/method/ hold their values."""

    name: Text = declare_option(MISSING, "The name in directory names and reports")
    generator: dict[str, Any] = declare_option(
        MISSING, "The generator's architecture and its constructor arguments"
    )
    smoothing: dict[str, Any] | None = declare_option(
        MISSING, "The size and sigma of the Gaussian kernel applied to the generator's output"
    )
    bound: Text = declare_option(MISSING, "The projection onto the budget: clip, tanh or rescale")
    views: dict[str, Any] = declare_option(MISSING, "The views of a source batch, by name")
    terms: dict[str, Any] = declare_option(MISSING, "The loss terms, by name. null removes one")
    window: PositiveFraction = declare_option(
        MISSING, "The side length of the surrogate's input, as a fraction of data.size"
    )
    warp: dict[str, Any] | None = declare_option(
        MISSING, "The random zoom, radians and shift applied after the perturbation"
    )
    fade_in: Fraction = declare_option(
        MISSING, "The fraction of the run over which source images reach full contrast"
    )
    branch_scale: PositiveFraction = declare_option(
        MISSING, "The factor on the surrogate's residual branches during training"
    )
    optimizer: dict[str, Any] = declare_option(
        MISSING, "The learning rates, betas and schedule. _target_ replaces Adam"
    )
    batch_size: Count = declare_option(MISSING, "Source images per batch and device")
    steps: Count | None = declare_option(MISSING, "The run length in steps")
    epochs: Count | None = declare_option(MISSING, "The run length in epochs")
    train_eps: Annotated[int, create_eps_validator("method.train_eps")] | None = declare_option(
        MISSING, "The budget during training, if it differs from method.eps"
    )
    eps: Annotated[int, create_eps_validator("method.eps")] = declare_option(
        MISSING, "The budget stored with the generator"
    )
    revision: Integer | None = declare_option(None, "The version of the method's defaults")
    scales: list[Number] | None = declare_option(
        None, "The range of the random magnification applied after the perturbation"
    )
    photo_start: Number | None = declare_option(
        None, "The strength of the target image that initializes a pattern generator"
    )
    pattern_search: Fraction | None = declare_option(
        None, "The work of searching for an initial pattern, as a fraction of the training work"
    )
    resize_transformers: Boolean | None = declare_option(
        None, "Resize a fixed-size transformer's position embeddings, so that it accepts windows"
    )
    reuse: Count | None = declare_option(
        None, "Consecutive batches that are cropped from the same decoded images"
    )
    target_images: Count | None = declare_option(
        None, "The maximum count of target images, if lower than data.target_limit"
    )
    int8: Boolean | None = declare_option(None, "Run the surrogate in int8 where that is supported")
    feature_terms: dict[str, Any] | None = declare_option(
        None, "The loss terms that replace method.terms if a surrogate has no classifier"
    )
    scheduler: dict[str, Any] | None = declare_option(
        None, "A learning rate scheduler's _target_ and arguments. It advances with every step"
    )
    steps_per_target: Count | None = declare_option(
        None, "The run length, in batches of method.batch_size images for each target"
    )
    cuda_batch_size: Count | None = declare_option(
        None, "The largest default batch size on a GPU, if it differs from method.batch_size"
    )
    auto_scale: Boolean | None = declare_option(
        None,
        "false keeps the default tile and window for a custom model of any input size",
        hashed=False,
    )

    @property
    def is_multi_target(self) -> bool:
        """Whether one run trains all targets, in one class-conditioned generator."""
        is_pattern = self.generator.get("architecture") == "pattern"
        return is_pattern and bool(self.generator.get("conditioned"))

    def __post_init__(self) -> None:
        scales = self.scales
        if scales is not None and not (len(scales) == 2 and 0 < scales[0] <= scales[1] < math.inf):
            raise UserError(
                f"method.scales={format_value(scales)} must be a range above 0, such as [0.6,1.3]."
            )
        is_custom = "_target_" in self.generator
        if self.photo_start and not is_custom and self.generator.get("architecture") != "pattern":
            raise UserError("method.photo_start needs a pattern generator. Set it to null.")


@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class TrainSettings:
    """Train a generator whose perturbed images are classified as one target class.

    python -m ttp_lightning.train target=fire_truck
    python -m ttp_lightning.train target=fire_truck method=ttp data.root=/data/imagenet
    python -m ttp_lightning.train -m target=goose,cannon eps=16,32
    """

    # Config groups whose files override other options, and so have no field.
    OVERLAYS: ClassVar[dict[str, Option]] = {
        "preset": Option(None, "A named set of overrides", is_group=True)
    }

    target: TextList = declare_option(
        MISSING, f"The target: {TARGET_SYNTAX}", hashed=False, quoted=True, example="fire_truck"
    )
    discriminator: TextList = declare_option(
        "resnet50",
        f"The surrogate to train against: {MODEL_SYNTAX}; a list; resnet_ens, densenet_ens or "
        "vgg_ens",
        hashed=False,
        quoted=True,
    )
    fusion: Literal["auto", "outputs", "losses", "draw"] = declare_option(
        "auto",
        "How several surrogates are combined: auto, outputs, losses or draw",
        hashed=False,
        forwarded=True,
    )
    eps: Eps | None = declare_option(
        None,
        "The L∞ budget in 8-bit levels, 1 to 255. Unset: the method's, usually 16",
        hashed=False,
    )
    seed: Integer = SEED
    init: Text | None = declare_option(
        None, "A generator file to initialize from", hashed=False, quoted=True
    )
    trust: TrustValue = TRUST
    victims: AutoOrTextList = declare_option(
        "auto",
        "Models for the final evaluation; [] skips it. auto: densenet121, or resnet50 if that is "
        "a surrogate",
        hashed=False,
        quoted=True,
    )
    precision: Precision = PRECISION
    compile: AutoOrBoolean = declare_option(
        "auto", "Use torch.compile: auto, true or false", hashed=False, forwarded=True
    )
    checkpoint_seconds: Number = declare_option(
        180, "The interval between checkpoints", hashed=False
    )
    out: Text | None = declare_path_option(
        "The output directory, or its parent with several targets or -m. Unset: "
        "outputs/TARGET/METHOD-MODEL-epsN-HASH"
    )
    data: TrainDataSettings
    method: MethodSettings = declare_option(
        "ttp_fast",
        "The training method, whose method.* options can be overridden",
        is_group=True,
        forwarded=True,
    )
    trainer: dict[str, Any] = declare_option(
        None,
        "Any argument of Lightning's Trainer",
        keys={
            "max_steps": Option(None, "A step limit that replaces the method's run length"),
            "max_epochs": Option(None, "An epoch limit that replaces the method's run length"),
            "max_time": Option(None, "A time limit, DD:HH:MM:SS, that replaces the method's"),
            "accelerator": Option("auto", "auto, cpu, cuda or cuda:N", hashed=False),
            "devices": Option(1, "Devices per node, for DDP: a count or a list of GPUs"),
            "log_every_n_steps": Option(10, "The interval between logged steps", hashed=False),
        },
    )
    callbacks: dict[str, Any] | None = declare_option(
        None, "Lightning callbacks. +callbacks.NAME._target_=CLASS adds any other", is_group=True
    )
    logger: dict[str, Any] = LOGGER

    def __post_init__(self) -> None:
        if not self.discriminator:
            raise UserError("Name a model to train against, such as discriminator=resnet50.")
        check_model_names("discriminator", self.discriminator)
        check_model_names("victims", [] if self.victims == "auto" else self.victims)
        check_target(self.target, self.discriminator)
        check_trainer_arguments(self.trainer)
