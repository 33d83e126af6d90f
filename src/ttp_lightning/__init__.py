"""Transferable targeted perturbations (Naseer et al., ICCV 2021)."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ttp_lightning.api.attack import Attack
    from ttp_lightning.api.classifier import load_model
    from ttp_lightning.api.generator import Generator, load_generator
    from ttp_lightning.api.training import train
    from ttp_lightning.api.transfer import Transfer, measure_transfer
    from ttp_lightning.core.errors import UserError

__all__ = [
    "Attack",
    "Generator",
    "Transfer",
    "UserError",
    "load_generator",
    "load_model",
    "measure_transfer",
    "train",
]
_MODULE_BY_NAME = {
    "Attack": "api.attack",
    "Generator": "api.generator",
    "Transfer": "api.transfer",
    "UserError": "core.errors",
    "load_generator": "api.generator",
    "load_model": "api.classifier",
    "measure_transfer": "api.transfer",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a command's --help does not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'ttp_lightning' has no attribute '{name}'")
    return getattr(import_module(f"ttp_lightning.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        # Importing the entry point ttp_lightning.train would otherwise shadow the function `train`.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
