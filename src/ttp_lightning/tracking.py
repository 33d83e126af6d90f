"""Logging to one of Lightning's loggers. A W&B error never stops the job."""

import inspect
import os
import re
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from ttp_lightning.config.loading import instantiate_object
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import Target
from ttp_lightning.core.errors import UserError, format_error
from ttp_lightning.core.extras import require_extra
from ttp_lightning.core.files import write_text
from ttp_lightning.core.sweep_state import get_sweep_name
from ttp_lightning.models.registry import format_model_name
from ttp_lightning.storage.records import Record

BLACK_BOX_KEY = "rate/black_box"
VALIDATION_RATE_KEY = "val/target_rate"
# The methods that the Trainer calls.
LOGGER_METHODS = ("log_hyperparams", "log_metrics", "save", "finalize", "after_save_checkpoint")
RUN_ID_FILE = "wandb/run-id"
TABLE_COLUMNS = ("attack", "target", "target_name", "victim", "defense", "eps", "white_box", "n")


class Tracker:
    """Sends a job's settings and results to a Lightning logger. Without one it is a no-op."""

    def __init__(self, logger: Any = None) -> None:
        self.logger = logger

    @property
    def is_enabled(self) -> bool:
        return self.logger is not None

    @contextmanager
    def open_run(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Log `settings` as the hyperparameters, and finalize the logger on exit."""
        if self.logger is not None:
            self.logger.log_hyperparams(dict(settings))
        has_failed = True
        try:
            yield
            has_failed = False
        finally:
            self._finish_run(has_failed)

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        if self.logger is not None:
            self.logger.log_metrics(metrics, step)

    def log_image(self, name: str, path: Path) -> None:
        """Do nothing, because Lightning's Logger has no method for images."""

    def log_generator(self, path: Path, name: str) -> None:
        """Do nothing, because Lightning's Logger has no method for files."""

    def log_results(self, records: Sequence[Record], step: int = 0) -> None:
        """Log the mean rates of `records` as metrics."""
        if rates := _summarize_rates(records):
            self.log_metrics(rates, step)

    def _finish_run(self, has_failed: bool) -> None:
        if self.logger is not None:
            self.logger.save()
            self.logger.finalize("failed" if has_failed else "success")


class WandbTracker(Tracker):
    """Also uploads images, tables and the generator, and prints W&B's errors instead of raising."""

    def __init__(self, logger: Any) -> None:
        super().__init__(logger)
        # Patched on the instance, so that the Trainer and callbacks still get a WandbLogger.
        for name in LOGGER_METHODS:
            setattr(logger, name, partial(self._call_safely, getattr(logger, name)))

    def log_image(self, name: str, path: Path) -> None:
        self._call_safely(lambda: self.logger.log_image(name, [str(path)]))

    def log_generator(self, path: Path, name: str) -> None:
        self._call_safely(lambda: self.logger.experiment.log_artifact(path, name, type="generator"))

    def log_results(self, records: Sequence[Record], step: int = 0) -> None:
        """Log `records` as a table, and their mean rates as the run's summary."""
        rows = [[*map(asdict(record).get, TABLE_COLUMNS), record.rate] for record in records]
        self._call_safely(lambda: self.logger.log_table("results", [*TABLE_COLUMNS, "rate"], rows))
        self._call_safely(lambda: self.logger.experiment.summary.update(_summarize_rates(records)))

    def _finish_run(self, has_failed: bool) -> None:
        # Lightning leaves the run open, so a crash would be shown as finished.
        self._call_safely(lambda: self.logger.experiment.finish(exit_code=int(has_failed)))

    def _call_safely(self, function: Callable[..., object], *args: Any, **kwargs: Any) -> None:
        if self.logger is None:
            return
        try:
            function(*args, **kwargs)
        except Exception as error:  # The client's exceptions have no narrower base class.
            print(f"W&B failed, and the job continues: {format_error(error)}", file=sys.stderr)
            # Without a run, each later call would time out in the same way.
            if getattr(self.logger, "_experiment", None) is None:
                self.logger = None


def build_tracker(
    logger: dict[str, Any], name: str, output_directory: Path, resumes: bool
) -> Tracker:
    """Instantiate the `logger` option. If the job `resumes`, a restart keeps its W&B run id."""
    if (logger_class := resolve_logger_class(logger)) is None:
        return Tracker()
    from pytorch_lightning.loggers import WandbLogger

    if issubclass(logger_class, WandbLogger):
        arguments = _build_wandb_arguments(name, output_directory, resumes)
        return WandbTracker(instantiate_object({**arguments, **logger}, "logger"))
    has_save_dir = "save_dir" in inspect.signature(logger_class).parameters
    arguments = {"save_dir": str(output_directory)} if has_save_dir else {}
    return Tracker(instantiate_object({**arguments, **logger}, "logger"))


def resolve_logger_class(logger: Mapping[str, Any]) -> type | None:
    """Return the class that the `logger` option names, or None if it is empty."""
    if not logger:
        return None
    # The import takes seconds, and most evaluations have no logger.
    from pytorch_lightning.loggers import Logger, TensorBoardLogger

    if "_target_" not in logger:
        raise UserError("logger has no _target_. Select one, such as logger=tensorboard.")
    target = logger["_target_"]
    logger_class = instantiate_object({"_target_": target, "_partial_": True}, "logger").func
    if not (isinstance(logger_class, type) and issubclass(logger_class, Logger)):
        raise UserError(f"logger: {target} is not a subclass of pytorch_lightning.loggers.Logger.")
    if issubclass(logger_class, TensorBoardLogger):
        require_extra("tensorboard", "tensorboard", "logger=tensorboard")
    return logger_class


def build_grouping_tags(
    method: str, targets: Sequence[Target], budgets: Sequence[Budget]
) -> Mapping[str, object]:
    """Return the config entries by which the dashboard groups runs."""
    levels = [budget.levels for budget in budgets]
    by_method = f"{method}, eps {'/'.join(map(str, levels))}"
    target = targets[0].slug if len(targets) == 1 else f"{len(targets)} targets"
    by_eps = levels[0] if len(levels) == 1 else None
    return {"by_method": by_method, "by_target": f"{target}, {by_method}", "by_eps": by_eps}


def format_rate_key(victim: str, section: str = "rate") -> str:
    """Return a metric key without dots, which W&B reads as nesting."""
    return f"{section}/" + re.sub(r"\W", "_", format_model_name([victim]))


def format_validation_key(victim: str) -> str:
    """Return the key of the victim's target rate on held-out images during training."""
    return format_rate_key(victim, VALIDATION_RATE_KEY)


def _build_wandb_arguments(name: str, output_directory: Path, resumes: bool) -> dict[str, Any]:
    """Return arguments for WandbLogger. W&B's environment variables take precedence."""
    run_id = secrets.token_hex(4)
    if resumes:
        if not (path := output_directory / RUN_ID_FILE).exists():
            write_text(path, run_id)
        run_id = path.read_text(encoding="utf-8").strip()
    return {
        "name": os.environ.get("WANDB_NAME") or name,
        "save_dir": os.environ.get("WANDB_DIR") or str(output_directory),
        "group": os.environ.get("WANDB_RUN_GROUP") or get_sweep_name(),
        "id": os.environ.get("WANDB_RUN_ID") or run_id,
    }


def _summarize_rates(records: Sequence[Record]) -> dict[str, float]:
    """Return undefended rates averaged over targets, or nothing for several attacks or budgets."""
    undefended = [record for record in records if record.defense == "none"]
    if len({(r.attack, r.eps, str(r.variant), *r.discriminators) for r in undefended}) != 1:
        return {}
    rates = {
        format_rate_key(victim): mean(r.rate for r in undefended if r.victim == victim)
        for victim in {record.victim for record in undefended}
    }
    black_box_rates = [record.rate for record in undefended if record.white_box is False]
    return rates | ({BLACK_BOX_KEY: mean(black_box_rates)} if black_box_rates else {})
