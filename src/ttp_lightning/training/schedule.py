"""The length of a run in steps or time, and its progress."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Timer
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from ttp_lightning.config.schema import MethodSettings, require_at_least
from ttp_lightning.core.errors import UserError

LIMIT_OPTIONS = ("max_steps", "max_epochs", "max_time")


def is_step_complete(trainer: Trainer, batch_index: int) -> bool:
    """Return whether the batch at `batch_index` ends with an optimizer step."""
    return (batch_index + 1) % trainer.accumulate_grad_batches == 0


def is_logged_step(trainer: Trainer) -> bool:
    """Return whether the global step is a multiple of `log_every_n_steps`."""
    return trainer.global_step % trainer.log_every_n_steps == 0  # type: ignore[attr-defined]


def can_synchronize_ranks(trainer: Trainer) -> bool:
    """Return whether ranks exchange flags after this step. GPUs do so only at the log interval."""
    is_multi_gpu = trainer.world_size > 1 and trainer.strategy.root_device.type == "cuda"
    return not is_multi_gpu or is_logged_step(trainer)


class TrainingTimer(Timer):
    """A Timer that excludes validation. `progress` is rank 0's fraction of the time limit."""

    def __init__(self, duration: Any) -> None:
        super().__init__(duration, verbose=False)
        self.progress = 0.0

    @property
    def state_key(self) -> str:
        return "Timer"  # Stored in checkpoints, so it must not follow the class name.

    def on_fit_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self._update_progress(trainer)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if is_step_complete(trainer, batch_idx) and can_synchronize_ranks(trainer):
            self._update_progress(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_validation_end(trainer, pl_module)
        if not trainer.sanity_checking:
            self._offset -= self.time_elapsed("validate")  # type: ignore[assignment]

    def _update_progress(self, trainer: Trainer) -> None:
        if self._duration is not None:
            self.progress = trainer.strategy.broadcast(self.time_elapsed() / self._duration)
            trainer.should_stop |= self.progress >= 1


@dataclass(frozen=True)
class Schedule:
    """Ends after `steps` or when `timer` expires, whichever is first. One may be unlimited."""

    steps: int | None
    timer: Timer

    @property
    def seconds(self) -> float | None:
        """The time limit."""
        remaining = self.timer.time_remaining()
        return None if remaining is None else remaining + self.timer.time_elapsed()

    def get_progress(self, step: int) -> float:
        """Return the completed fraction of the run, from 0 to 1."""
        step_fraction = step / (self.steps or math.inf)
        if isinstance(self.timer, TrainingTimer):
            time_fraction = self.timer.progress
        else:
            time_fraction = self.timer.time_elapsed() / (self.seconds or math.inf)
        return min(1.0, max(step_fraction, time_fraction))

    @contextmanager
    def pause_timer(self) -> Iterator[None]:
        """Exclude the block from the elapsed training time."""
        start_seconds = self.timer.time_elapsed()
        yield
        self.timer._offset -= self.timer.time_elapsed() - start_seconds  # type: ignore[assignment]

    def estimate_seconds(self, seconds_per_step: float) -> float:
        """Return the duration of the whole run."""
        return min((self.steps or math.inf) * seconds_per_step, self.seconds or math.inf)


def build_schedule(
    options: Mapping[str, Any], method: MethodSettings, steps_per_epoch: float
) -> Schedule:
    """Any limit in `options` (`trainer.*`) replaces the method's. −1 means no limit."""
    steps, epochs, time = (None if options[name] == -1 else options[name] for name in LIMIT_OPTIONS)
    require_at_least(1, {"trainer.max_steps": steps, "trainer.max_epochs": epochs})
    if steps is None and epochs is None and time is None:
        steps, epochs = method.steps, method.epochs
    step_limits = [steps, epochs and math.ceil(epochs * steps_per_epoch)]
    schedule = Schedule(min(filter(None, step_limits), default=None), _build_timer(time))
    if schedule.steps is None and schedule.seconds is None:
        raise UserError("The run has no limit. Set trainer.max_steps or trainer.max_time.")
    return schedule


def _build_timer(duration: Any) -> Timer:
    message = f"trainer.max_time={duration} is not DD:HH:MM:SS. Ten minutes is 00:00:10:00."
    try:
        timer = TrainingTimer(duration)
    except (TypeError, AttributeError, MisconfigurationException) as error:
        raise UserError(message) from error
    if (seconds := timer.time_remaining()) is not None and seconds <= 0:
        raise UserError(message)
    return timer
