"""The names of the defenses, and their loading."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from ttp_lightning.core.budget import to_unit_range
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.hardware import disable_tf32
from ttp_lightning.core.trust import Trust
from ttp_lightning.defenses.filters import apply_jpeg, apply_jpeg_dnn, apply_median
from ttp_lightning.defenses.purifiers import DensePurifier, ResidualPurifier
from ttp_lightning.models.weights.state_dicts import load_matching_weights
from ttp_lightning.models.weights.weight_files import WeightFile

# Maps uint8 images, N × 3 × H × W, to float32 images on the scale [0, 1].
Defense = Callable[[Tensor], Tensor]
NO_DEFENSE = "none"
FILTERS: dict[str, Defense] = {
    NO_DEFENSE: to_unit_range,
    "jpeg": apply_jpeg,
    "jpeg_dnn": apply_jpeg_dnn,
    "median": apply_median,
}
PURIFIER_URL = "https://drive.google.com/file/d/1qWqUS9MKGLC5GxQiqqZsw7z72XCSB8Oc"
PURIFIERS = {
    "nrp": (DensePurifier, WeightFile("NRP.pth", PURIFIER_URL, direct=False)),
    "nrp_resg": (ResidualPurifier, WeightFile("NRP_resG.pth", PURIFIER_URL, direct=False)),
}


def validate_defenses(names: Iterable[str]) -> list[str]:
    """Return the distinct `names` in lowercase, or ["none"] if there are none."""
    selected = list(dict.fromkeys(name.lower() for name in names))
    for name in selected:
        if name not in FILTERS and name not in PURIFIERS:
            raise UserError(f"defenses: '{name}' is unknown. Use {', '.join(FILTERS | PURIFIERS)}.")
    return selected or [NO_DEFENSE]


def load_defense(name: str, device: torch.device, trust: Trust = False) -> Defense:
    """Return the defense `name`. `device` and `trust` apply to a purifier's weights."""
    if name in FILTERS:
        return FILTERS[name]
    architecture, file = PURIFIERS[name]
    checkpoint, purifier = file.read(trust, [name]), architecture()
    load_matching_weights(purifier, checkpoint, f"{file.path} does not hold the weights of {name}")
    purifier.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    purifier.requires_grad_(False)
    # As in the paper's evaluation, the output is neither clipped nor rounded. It is computed in
    # fp32, because bf16's 8 significant bits are no more than the input's.
    return disable_tf32()(lambda pixels: purifier(to_unit_range(pixels)))
