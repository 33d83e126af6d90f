"""Builds Lightning's Trainer from the `trainer.*` options."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from ttp_lightning.config.loading import instantiate_object
from ttp_lightning.config.schema import require_at_least
from ttp_lightning.core.errors import UserError, format_error
from ttp_lightning.core.ranks import Rank
from ttp_lightning.core.sweep_state import is_remote_validation
from ttp_lightning.training.checkpoints import AtomicCheckpointIO
from ttp_lightning.training.schedule import LIMIT_OPTIONS
from ttp_lightning.training.validation import VALIDATION_OPTIONS

# Trainer arguments that would have no effect, or break the projection, checkpoints or data order.
RESERVED_OPTIONS = {
    "precision": "Use precision=auto or precision=fp32: projection and losses must stay in fp32.",
    "logger": "Use logger=local, csv, tensorboard or wandb, or +logger._target_=CLASS.",
    "callbacks": "Use +callbacks.NAME._target_=CLASS.",
    "plugins": "The checkpoint format and the precision are fixed, and the cluster is detected.",
    "default_root_dir": "Use out=.",
    "enable_checkpointing": "Use checkpoint_seconds=, or add a ModelCheckpoint to callbacks.",
    "model_registry": "Checkpoints are stored only under out=.",
    "limit_train_batches": "Use trainer.max_steps= or data.source_limit=.",
    "overfit_batches": "Use data.source_limit=.",
    "fast_dev_run": "Use trainer.max_steps=1.",
    "min_epochs": "Lightning sees a run as one epoch. Use trainer.min_steps=.",
    "reload_dataloaders_every_n_epochs": "Lightning sees a run as one epoch.",
    "limit_test_batches": "There is no test loop. Use data.limit= for the final evaluation.",
    "limit_predict_batches": "There is no prediction loop. Use the generate command.",
    "inference_mode": "It applies only outside Trainer.fit.",
    "use_distributed_sampler": "The batches are always divided among the ranks.",
    "enable_autolog_hparams": "The logger always receives the content of config.yaml.",
    "barebones": "It would disable metrics.csv and checkpoints.",
}
# The others shard the weights, or train in child processes that cannot save the generator.
STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_false", "ddp_find_unused_parameters_true")


def select_trainer_options(options: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the validated `options`, without the reserved ones of a `stored` run."""
    for name in sorted((RESERVED_OPTIONS.keys() & options.keys()) - stored.keys()):
        raise UserError(f"trainer.{name} cannot be set. {RESERVED_OPTIONS[name]}")
    count_options = ("log_every_n_steps", "accumulate_grad_batches")
    require_at_least(1, {f"trainer.{name}": options.get(name) for name in count_options})
    require_at_least(0, {"trainer.min_steps": options.get("min_steps")})
    require_at_least(-1, {"trainer.num_sanity_val_steps": options.get("num_sanity_val_steps")})
    if options.get("strategy", "auto") not in STRATEGIES:
        raise UserError(
            f"trainer.strategy={options['strategy']} is not supported, because each rank must run "
            f"the command and hold the whole generator. Use {', '.join(STRATEGIES)}."
        )
    if options.get("gradient_clip_algorithm") and not (options.get("gradient_clip_val") or stored):
        raise UserError("trainer.gradient_clip_algorithm needs trainer.gradient_clip_val.")
    return {name: value for name, value in options.items() if name not in RESERVED_OPTIONS}


def build_trainer(
    options: Mapping[str, Any],
    rank: Rank,
    max_steps: int | None = None,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    output_directory: Path | None = None,
    has_validation: bool = False,
) -> Trainer:
    """`options` come from `select_trainer_options`. With only `rank`, this validates them."""
    is_cpu_job = rank.device.type == "cpu" and not is_remote_validation()
    if options.get("sync_batchnorm") and is_cpu_job and rank.world_size > 1:
        raise UserError("trainer.sync_batchnorm needs GPUs: torch has no CPU kernel for it.")
    _configure_lightning_messages()
    translated_options = (*LIMIT_OPTIONS, *VALIDATION_OPTIONS)
    arguments = {
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "benchmark": None if options.get("deterministic") else True,
        **{name: value for name, value in options.items() if name not in translated_options},
        "accelerator": rank.device.type,
        "devices": rank.devices,
        "num_nodes": rank.num_nodes,
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
    }
    if isinstance(profiler := options.get("profiler"), dict):
        arguments["profiler"] = instantiate_object(profiler, "trainer.profiler")
    try:
        trainer = Trainer(
            **arguments,
            max_steps=max_steps or -1,
            max_epochs=-1,
            min_epochs=0,  # With min_steps it would default to 1, and the epoch never ends.
            # ValidationTrigger replaces the interval after each batch.
            val_check_interval=1,
            check_val_every_n_epoch=None,
            limit_val_batches=None if has_validation else 0,
            callbacks=list(callbacks),
            logger=list(loggers),
            default_root_dir=output_directory,
            plugins=[AtomicCheckpointIO(), rank.environment],
            enable_checkpointing=bool(callbacks),  # They include the Checkpointer.
            enable_autolog_hparams=False,
            use_distributed_sampler=False,
        )
    except (TypeError, ValueError, RuntimeError, MisconfigurationException) as error:
        raise UserError(f"A trainer.* option is invalid: {format_error(error)}") from error
    # This broadcast would synchronize the GPUs before every batch. Checkpointer handles SIGTERM.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    return trainer


def _configure_lightning_messages() -> None:
    # A run prints its own configuration, and its worker count and early stop are deliberate.
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # Profilers and callbacks print their reports at this level.
    for name in ("pytorch_lightning.profilers", "pytorch_lightning.callbacks"):
        logging.getLogger(name).setLevel(logging.INFO)
    for warning in ("does not have many workers", "ended before the epoch ended"):
        warnings.filterwarnings("ignore", message=f".*{warning}")
    # Lightning calls a deprecated torch API, which a user cannot change.
    warnings.filterwarnings("ignore", message=".*LeafSpec", module="pytorch_lightning")
