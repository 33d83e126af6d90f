"""Instantiates the `callbacks` option, and checks the metrics that callbacks monitor."""

from collections.abc import Mapping, Sequence
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.callbacks import (
    BatchSizeFinder,
    EarlyStopping,
    GradientAccumulationScheduler,
    LearningRateFinder,
    StochasticWeightAveraging,
    Timer,
)

from ttp_lightning.config.loading import instantiate_object
from ttp_lightning.core.errors import UserError
from ttp_lightning.tracking import VALIDATION_RATE_KEY, format_validation_key
from ttp_lightning.training.module import Recipe

EPOCH_REASON = "It acts between epochs, and Lightning sees a run as one epoch."
UNSUPPORTED_CALLBACKS: dict[type[Callback], str] = {
    Timer: "Use trainer.max_time=.",
    BatchSizeFinder: "Use data.batch_size=.",
    LearningRateFinder: "Use a sweep over method.optimizer.lr.",
    GradientAccumulationScheduler: EPOCH_REASON,
    StochasticWeightAveraging: EPOCH_REASON,
}


def instantiate_callbacks(configs: Mapping[str, Any] | None) -> dict[str, Callback]:
    """Return the callbacks in `configs` by option name. An entry that is None is disabled."""
    callbacks = {}
    for name, config in (configs or {}).items():
        if config is None:
            continue
        option = f"callbacks.{name}"
        if not (isinstance(config, dict) and "_target_" in config):
            raise UserError(f"{option} has no _target_. Write +callbacks.NAME._target_=CLASS.")
        callback = instantiate_object(config, option)
        if not isinstance(callback, Callback):
            raise UserError(f"{option}: {config['_target_']} is not a pytorch_lightning.Callback.")
        for callback_type, reason in UNSUPPORTED_CALLBACKS.items():
            if isinstance(callback, callback_type):
                raise UserError(f"{option}: {callback_type.__name__} is not supported. {reason}")
        if isinstance(callback, EarlyStopping) and config.get("check_on_train_epoch_end"):
            raise UserError(f"{option}.check_on_train_epoch_end is not supported. {EPOCH_REASON}")
        callbacks[option] = callback
    return callbacks


def check_monitors(
    callbacks: Mapping[str, Callback], recipe: Recipe, victims: Sequence[str], validates: bool
) -> bool:
    """Raise if a monitored metric is never logged. Return whether one is a validation rate."""
    monitors = {
        option: getattr(callback, "monitor", None) for option, callback in callbacks.items()
    }
    monitors["method.scheduler"] = recipe.scheduler and recipe.scheduler.monitor
    rate_names = [VALIDATION_RATE_KEY, *map(format_validation_key, victims)] if victims else []
    metric_names = ["loss", *recipe.objective.terms, "white_box_rate", *rate_names]
    # A user's class may log any other metric.
    has_user_class = any(
        not type(callback).__module__.startswith("pytorch_lightning.")
        for callback in callbacks.values()
    )
    for option, monitor in monitors.items():
        if not isinstance(monitor, str):
            continue
        is_rate = monitor.startswith(VALIDATION_RATE_KEY)
        if monitor not in metric_names and (is_rate or not has_user_class):
            raise UserError(
                f"{option}.monitor={monitor} is not logged. Use {', '.join(metric_names)}."
                + ("" if victims else f" {VALIDATION_RATE_KEY} needs a model in victims=.")
            )
        if not validates:
            raise UserError(
                f"{option} acts after a validation, which trainer.limit_val_batches=0 disables."
            )
    return any(monitor in rate_names for monitor in monitors.values())
