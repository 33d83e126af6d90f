"""The rows of metrics.csv: means of the step outputs, and all else that is sent to the loggers."""

import csv
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger
from torch import Tensor

from ttp_lightning.core.errors import UserError
from ttp_lightning.training.schedule import Schedule, is_logged_step, is_step_complete


class DivergenceError(UserError):
    """The loss or a weight is NaN or infinite."""

    def __init__(self, step: int) -> None:
        super().__init__(
            f"Loss or weights are NaN or infinite at step {step}, and were not saved. Lower "
            "method.optimizer.lr."
        )


class History(Callback):
    """Averages the step outputs over `log_every_n_steps`, for the CSV at `path` and the loggers.

    `rows` is part of the checkpoint. Lightning's CSVLogger would delete earlier rows on resuming.
    """

    def __init__(self, path: Path, schedule: Schedule, images_per_step: int) -> None:
        self.path = path
        self.schedule = schedule
        self.images_per_step = images_per_step
        self.rows: list[dict[str, float]] = []
        self._pending_outputs: list[dict[str, Tensor]] = []
        self._pending_metrics: dict[str, float] = {}
        # True from the creation of a row until the next batch starts.
        self._is_last_row_current = False
        self._is_writer = False
        self._columns: list[str] = []
        self._last_row_offset = 0

    @property
    def state_key(self) -> str:
        return "History"  # Stored in checkpoints, so it must not follow the class name.

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_writer = trainer.is_global_zero
        self._write_all_rows()

    def on_train_batch_start(self, *_: Any) -> None:
        self._is_last_row_current = False

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # Lightning has divided the loss by accumulate_grad_batches.
        loss = outputs["loss"] * trainer.accumulate_grad_batches
        self._pending_outputs.append({**outputs, "loss": loss})
        if is_logged_step(trainer) and is_step_complete(trainer, batch_idx):
            self.flush(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.flush(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.flush(trainer)

    def flush(self, trainer: Trainer) -> None:
        """Average the pending outputs over steps and ranks into a row. Every rank must call it."""
        if not self._pending_outputs:
            return
        names = list(self._pending_outputs[0])
        columns = [[outputs[name] for outputs in self._pending_outputs] for name in names]
        values = torch.stack([torch.stack(column).mean() for column in columns])
        means = dict(zip(names, trainer.strategy.reduce(values).tolist(), strict=True))
        self._pending_outputs.clear()
        if not math.isfinite(means["loss"]):
            raise DivergenceError(trainer.global_step)
        step, seconds = trainer.global_step, round(self.schedule.timer.time_elapsed(), 2)
        previous = self.rows[-1] if self.rows else {"step": 0, "seconds": 0.0}
        self.rows.append({"step": step, "seconds": seconds, **means, **self._pending_metrics})
        self._pending_metrics.clear()
        self._is_last_row_current = True
        self._write_last_row(is_new=True)

        image_count = (step - previous["step"]) * self.images_per_step
        throughput = image_count / max(0.01, seconds - previous["seconds"])
        metrics = {"seconds": seconds, **means, "images_per_second": throughput}
        for logger in trainer.loggers if trainer.is_global_zero else ():
            if not isinstance(logger, HistoryLogger):
                logger.log_metrics(metrics, step)
                logger.save()

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        """Add `metrics` to the row of the current step, or else to the next row."""
        if self._is_last_row_current:
            self.rows[-1].update(metrics)
            self._write_last_row(is_new=False)
        else:
            self._pending_metrics.update(metrics)

    def _write_all_rows(self) -> None:
        if not self._is_writer:
            return
        self._columns = list(dict.fromkeys(name for row in self.rows for name in row))
        with self.path.open("w", newline="", encoding="utf-8") as file:
            if self.rows:
                writer = csv.DictWriter(file, self._columns)
                writer.writeheader()
                writer.writerows(self.rows[:-1])
                self._last_row_offset = file.tell()
                writer.writerow(self.rows[-1])

    def _write_last_row(self, is_new: bool) -> None:
        if not self._is_writer:
            return
        if not self.rows[-1].keys() <= set(self._columns):
            self._write_all_rows()
            return
        with self.path.open("a", newline="", encoding="utf-8") as file:
            if is_new:
                self._last_row_offset = file.tell()
            else:
                file.truncate(self._last_row_offset)
            csv.DictWriter(file, self._columns).writerow(self.rows[-1])


class HistoryLogger(Logger):
    """The logger that every run has. It adds validation and callback metrics to `history`."""

    def __init__(self, history: History) -> None:
        super().__init__()
        self.history = history

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return "callbacks"  # ModelCheckpoint's default directory is under `name`/`version`.

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing, because config.yaml has the options."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        # Lightning adds `epoch`, which is always 0.
        names = [name for name in metrics if name not in ("epoch", "step", "seconds")]
        self.history.add_metrics({name: float(metrics[name]) for name in names})
