"""The optimizer, with a learning rate and warm-up for each submodule, decay and a scheduler."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from torch import nn
from torch.optim import Adam, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from ttp_lightning.config.loading import instantiate_object
from ttp_lightning.core.errors import UserError, format_error


@dataclass(frozen=True)
class SchedulerRecipe:
    """`factory` takes the optimizer. With a `monitor`, the scheduler steps per validation."""

    factory: Callable[[Optimizer], LRScheduler]
    monitor: str | None = None

    def build_scheduler(self, optimizer: Optimizer) -> LRScheduler:
        try:
            scheduler = self.factory(optimizer)
        except (TypeError, ValueError, KeyError) as error:
            raise UserError(f"method.scheduler is invalid: {format_error(error)}") from error
        if not isinstance(scheduler, LRScheduler):
            raise UserError("method.scheduler must be a torch.optim.lr_scheduler.LRScheduler.")
        if isinstance(scheduler, ReduceLROnPlateau) != (self.monitor is not None):
            raise UserError(
                "ReduceLROnPlateau needs method.scheduler.monitor, such as val/target_rate with "
                "mode=max. Other schedulers do not accept it."
            )
        _store_full_rates(optimizer)
        return scheduler

    @staticmethod
    def step_scheduler(scheduler: LRScheduler, *arguments: Any) -> None:
        """Advance the rates before warm-up and decay, since many schedulers are recurrences."""
        for group in scheduler.optimizer.param_groups:
            group["lr"] = group["full_lr"]
        scheduler.step(*arguments)
        _store_full_rates(scheduler.optimizer)


@dataclass(frozen=True)
class AdamRecipe:
    """`lr_of` overrides `lr`, and `warmup_of` adds a warm-up, for top-level submodules by name.

    At progress p in [0, 1], the rate is lr · min(1, (p / warmup)²) · min(1, (1 − p) / decay).
    A `warmup` or `decay` of 0 disables that factor. `factory` replaces Adam: it takes the parameter
    groups and `lr`, and `betas` if it has that parameter.
    """

    lr: float
    betas: Sequence[float] | None = None
    lr_of: Mapping[str, float] = field(default_factory=dict)
    decay: float = 0.0
    warmup_of: Mapping[str, float] = field(default_factory=dict)
    factory: Callable[..., Optimizer] | None = None

    def __post_init__(self) -> None:
        if min([self.lr, *self.lr_of.values()]) < 0 or not 0 <= self.decay <= 1:
            raise ValueError("lr and lr_of must not be negative, and decay must be from 0 to 1")

    def build_optimizer(self, generator: nn.Module) -> Optimizer:
        """Return the optimizer, with one parameter group for each distinct (lr, warmup)."""
        parameters_by_key: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in generator.named_parameters():
            submodule = name.partition(".")[0]
            key = (self.lr_of.get(submodule, self.lr), self.warmup_of.get(submodule, 0.0))
            parameters_by_key.setdefault(key, []).append(parameter)
        groups = [
            {"params": parameters, "lr": lr, "full_lr": lr, "warmup": warmup}
            for (lr, warmup), parameters in parameters_by_key.items()
        ]
        factory = self.factory or partial(Adam, fused=True)
        arguments: dict[str, Any] = {"lr": self.lr}
        try:
            if self.betas is not None and "betas" in inspect.signature(factory).parameters:
                arguments["betas"] = tuple(map(float, self.betas))
            optimizer = factory(groups, **arguments)
        except (TypeError, ValueError) as error:
            raise UserError(f"method.optimizer is invalid: {format_error(error)}") from error
        if not isinstance(optimizer, Optimizer):
            raise UserError("method.optimizer._target_ must be a torch.optim.Optimizer.")
        return optimizer

    def set_learning_rates(self, optimizer: Optimizer, progress: float) -> None:
        """Used instead of an LRScheduler, because `progress` may follow the elapsed time."""
        decay_factor = min(1.0, (1 - progress) / self.decay) if self.decay else 1.0
        for group in optimizer.param_groups:
            warmup = group["warmup"]
            warmup_factor = (progress / warmup) ** 2 if progress < warmup else 1.0
            group["lr"] = group["full_lr"] * decay_factor * warmup_factor


def build_optimizer_recipe(config: Mapping[str, Any]) -> AdamRecipe:
    """Read `method.optimizer`. With a `_target_`, the other keys are arguments of that class."""
    recipe_keys = {entry.name for entry in fields(AdamRecipe)} - {"factory"}
    arguments = {key: value for key, value in config.items() if key in recipe_keys}
    if class_config := {key: value for key, value in config.items() if key not in recipe_keys}:
        if "_target_" not in class_config:
            raise UserError(
                f"method.optimizer is invalid: '{next(iter(class_config))}' is unknown. An "
                "argument of the optimizer's class needs +method.optimizer._target_=CLASS."
            )
        arguments["factory"] = _instantiate_factory(class_config, "method.optimizer")
    return AdamRecipe(**arguments)


def build_scheduler_recipe(config: Mapping[str, Any] | None) -> SchedulerRecipe | None:
    """Read `method.scheduler`: a `_target_`, its arguments and an optional `monitor`."""
    if not config:
        return None
    if "_target_" not in config:
        raise UserError("method.scheduler has no _target_. Add +method.scheduler._target_=CLASS.")
    class_config = {key: value for key, value in config.items() if key != "monitor"}
    factory = _instantiate_factory(class_config, "method.scheduler")
    return SchedulerRecipe(factory, config.get("monitor"))


def _instantiate_factory(config: Mapping[str, Any], option: str) -> Any:
    """Return `config` as a partial, after checking its arguments against the signature."""
    factory = instantiate_object({**config, "_partial_": True}, option)
    try:
        signature = inspect.signature(factory.func)
        supplied = {"lr": 0.0} if "lr" in signature.parameters else {}
        signature.bind(None, **supplied | factory.keywords)
    except TypeError as error:
        raise UserError(f"{option} is invalid: {format_error(error)}") from error
    return factory


def _store_full_rates(optimizer: Optimizer) -> None:
    for group in optimizer.param_groups:
        group["full_lr"] = group["lr"]
