"""The progress bar of a training run."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from tqdm import tqdm

from ttp_lightning.core.progress import create_progress_bar
from ttp_lightning.training.history import History


class ScheduleProgressBar(Callback):
    """Shows the schedule's progress, which Lightning's bars cannot do under a time limit.

    Each of the first `group_count` steps is the first one of a group of targets.
    """

    def __init__(self, history: History, group_count: int) -> None:
        self.history = history
        self.group_count = group_count
        self.bar: tqdm | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            progress = self.history.schedule.get_progress(trainer.global_step)
            self.bar = create_progress_bar("Training", 1.0, progress)

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        # A group's pattern search or image loading would inflate the estimated remaining time.
        if self.bar is not None and trainer.global_step < self.group_count:
            self.bar.unpause()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self.bar is None:
            return
        status = f"step {trainer.global_step}"
        if self.history.rows:
            status += f", loss {self.history.rows[-1]['loss']:.2f}"
        self.bar.set_postfix_str(status, refresh=False)
        self.bar.update(self.history.schedule.get_progress(trainer.global_step) - self.bar.n)

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
