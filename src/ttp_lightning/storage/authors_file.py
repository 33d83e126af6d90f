"""The generator files of the paper's authors: bare state dicts, with settings in the name."""

import math
import re
from pathlib import Path
from typing import Any

import torch

from ttp_lightning.core.budget import PAPER_BUDGET
from ttp_lightning.core.classes import IMAGENET_1K, get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import atomic_write
from ttp_lightning.core.model_names import ENSEMBLES, PAPER_MODELS
from ttp_lightning.core.trust import Trust
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.models.registry import resolve_model_name
from ttp_lightning.models.weights.state_dicts import load_matching_weights, rename_layers
from ttp_lightning.models.weights.torch_files import WeightsMismatch, read_checkpoint
from ttp_lightning.storage.generator_file import TrainedGenerator, get_contiguous_weights

AUTHORS_DESIGN: dict[str, Any] = {
    "generator": {"architecture": "resnet", "width": 64, "blocks": 6, "dropout": 0.5},
    "smoothing": {"size": 3, "sigma": 1.0},
    "bound": "clip",
}

RESIDUAL_LAYER_INDICES = {"first.0": 1, "first.1": 2, "second.0": 6, "second.1": 7}
# Maps ResNetGenerator's layer names to the authors'.
AUTHORS_LAYER_NAMES = {
    "stem.0": "block1.1",
    "stem.1": "block1.2",
    **{f"down.{k}.{index}": f"block{k + 2}.{index}" for k in (0, 1) for index in (0, 1)},
    **{
        f"blocks.{k}.{layer}": f"resblock{k + 1}.block.{authors_index}"
        for k in range(6)
        for layer, authors_index in RESIDUAL_LAYER_INDICES.items()
    },
    **{f"up.{k}.{index}": f"upsampl{k + 1}.{index}" for k in (0, 1) for index in (0, 1)},
    "output": "blockf.1",
}

# Released files abbreviate the discriminator; the authors' training script uses its full name.
ABBREVIATED_MODELS = {re.sub(r"^(res|dense)net", r"\1", name): (name,) for name in PAPER_MODELS}
DISCRIMINATORS = {
    **{name: (name,) for name in PAPER_MODELS},
    **ABBREVIATED_MODELS,
    "ens_res18_res50_res101_res152": ENSEMBLES["resnet_ens"],
    "ens_dense121_161_169_201": ENSEMBLES["densenet_ens"],
    "ens_vgg16_vgg19_vgg11_vgg13_all_bn": ENSEMBLES["vgg_ens"],
}
FILE_NAME_PATTERN = re.compile(r"netG_(?P<setting>.+)_(?P<epoch>\d+)_(?P<target>\d{1,3})(?!\w)")


def read_authors_file(path: Path, trust: Trust) -> TrainedGenerator:
    """Read a netG_*.pth file. The target and surrogates come from its name, if that matches."""
    perturber = _load_perturber(path, trust)
    match = FILE_NAME_PATTERN.match(path.stem)
    if match is None:
        return TrainedGenerator(perturber, None, PAPER_BUDGET, "ttp_released", ())
    setting = match["setting"]
    without_domain = setting.rpartition("_")[0]
    models = DISCRIMINATORS.get(setting) or DISCRIMINATORS.get(without_domain, ())
    return TrainedGenerator(
        perturber,
        get_class_table().targets[int(match["target"])],
        PAPER_BUDGET,
        "ttp_released",
        tuple(map(resolve_model_name, models)),
        {"epochs": int(match["epoch"]) + 1, "variant": {"file": f"{setting}_{match['epoch']}"}},
    )


def write_authors_file(trained: TrainedGenerator, path: Path) -> None:
    """Write the weights of `trained` under the authors' layer names, atomically."""
    weights = rename_layers(get_contiguous_weights(trained.perturber), AUTHORS_LAYER_NAMES)
    with atomic_write(path) as temporary_path:
        torch.save(weights, temporary_path)


def format_authors_file_name(trained: TrainedGenerator, domain: str) -> str:
    """Return the file name that the authors' scripts expect. Raise if `trained` does not fit."""
    design, expected = trained.perturber.design, AUTHORS_DESIGN["generator"]
    if len(trained.targets) > 1:
        raise UserError(
            f"This generator has {len(trained.targets)} targets, but the authors' layout holds the "
            "paper's generator for one. Use the safetensors file, or train with method=ttp or "
            "method=ttp_released."
        )
    actual = {**expected, **design["generator"], "dropout": expected["dropout"]}
    if actual != expected or design["bound"] != "clip":
        raise UserError(
            "Only the paper's generator fits the authors' layout, and this one is "
            f"{design['generator']}. Train with method=ttp or method=ttp_released."
        )
    if design["smoothing"] != AUTHORS_DESIGN["smoothing"]:
        raise UserError(
            f"This generator is used with smoothing={design['smoothing']}, but readers of the "
            "authors' layout always apply a 3×3 Gaussian with σ = 1, which would change its "
            "output. Use the safetensors file instead."
        )
    if trained.target is None or trained.target.class_table != IMAGENET_1K:
        raise UserError("The authors' layout needs a target among ImageNet's 1000 classes.")
    if not re.fullmatch(r"[A-Za-z]+", domain):
        raise UserError(f"domain={domain} must be one word of letters, such as IN or painting.")
    # Later entries override earlier ones, which selects the released files' abbreviations.
    abbreviations = {
        tuple(map(resolve_model_name, models)): name for name, models in DISCRIMINATORS.items()
    }
    # Any other name keeps its timm tag, so that it is never read back as the paper's weights.
    fallback = re.sub(r"[^A-Za-z0-9]", "-", "+".join(trained.discriminators)) or "unknown"
    discriminator = abbreviations.get(trained.discriminators, fallback)
    last_epoch = max(0, math.ceil(trained.training.get("epochs", 1)) - 1)
    return f"netG_{discriminator}_{domain}_{last_epoch}_{trained.target.index}.pth"


def _load_perturber(path: Path, trust: Trust) -> Perturber:
    layers = {stored: current for current, stored in AUTHORS_LAYER_NAMES.items()}
    checkpoint = rename_layers(read_checkpoint(path, trust), layers)
    perturber = Perturber(**AUTHORS_DESIGN)
    try:
        load_matching_weights(
            perturber.generator, checkpoint, f"{path} does not fit the authors' network"
        )
    except WeightsMismatch as error:
        raise UserError(
            f"{error}\nIt is not a generator. Use a run's generator.safetensors, or one of the "
            "authors' netG_*.pth files."
        ) from error
    return perturber.eval()
