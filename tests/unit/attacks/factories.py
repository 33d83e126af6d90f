"""Constants and builders shared by the attack tests."""

import torch
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from ttp_lightning.attacks.aim import NO_LABEL
from ttp_lightning.config.loading import get_config_directory
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.evaluation.attacker_loading import build_attack
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.frozen import FrozenModel

FP32, BF16 = (Hardware(torch.device("cpu"), bf16) for bf16 in (False, True))
TARGET = get_class_table().resolve(555)
UNLABELLED = torch.tensor([NO_LABEL] * 2)


def compose_attack(name, *overrides):
    with initialize_config_dir(str(get_config_directory()), version_base="1.3"):
        config = compose("evaluate", [f"attack={name}", *overrides])
    return build_attack(OmegaConf.to_container(config.attack))


def wrap_network(network):
    return Ensemble([FrozenModel(network, "network", (0.0,) * 3, (1.0,) * 3)])
