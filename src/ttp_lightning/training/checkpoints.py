"""Atomic checkpoints, saved periodically and on signals, from which the same command resumes."""

import io
import signal
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from ttp_lightning.core.errors import UserError, format_error
from ttp_lightning.core.files import write_bytes
from ttp_lightning.core.sweep_state import STOP_SIGNALS
from ttp_lightning.training.history import DivergenceError, History
from ttp_lightning.training.schedule import can_synchronize_ranks, is_step_complete
from ttp_lightning.training.validation import is_validation_due

FORMAT_VERSION = 1
VERSION_KEY = "ttp_lightning_format_version"


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes checkpoints atomically. Lightning's default copies from a temporary directory."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        # Serialized in memory, so that a full disk raises OSError.
        content = io.BytesIO()
        torch.save({**checkpoint, VERSION_KEY: FORMAT_VERSION}, content)
        write_bytes(Path(path), content.getbuffer())
        content.seek(0)
        if names := torch.serialization.get_unsafe_globals_in_checkpoint(content):
            warnings.warn(
                f"{path} cannot be resumed from, because it contains {', '.join(sorted(names))}. "
                "The state_dict of a callback or scheduler must hold only tensors and built-ins.",
                stacklevel=1,
            )

    def load_checkpoint(
        self, path: str | Path, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # A damaged pickle can raise any exception.
            raise UserError(
                f"{path} cannot be resumed from ({format_error(error)[:60]}). Move or delete it "
                "to restart the run."
            ) from error
        if checkpoint.get(VERSION_KEY) != FORMAT_VERSION:
            raise UserError(f"{path} is not a version {FORMAT_VERSION} ttp-lightning checkpoint.")
        return checkpoint


def read_checkpoint_step(path: Path) -> int:
    """Return the global step of the checkpoint at `path`, or 0 if there is no such file."""
    return AtomicCheckpointIO().load_checkpoint(path)["global_step"] if path.exists() else 0


class Checkpointer(Checkpoint):
    """Saves every `interval_seconds`, at the end, and on SIGINT or SIGTERM, which then exit.

    A launcher's signal handler, such as submitit's for requeueing, is called after the save.
    Lightning calls it after all other callbacks, so their state includes the current step.
    """

    def __init__(self, path: Path, history: History, interval_seconds: float) -> None:
        self.path = path
        self.history = history
        self.interval_seconds = interval_seconds
        self._last_save_time = 0.0
        self._should_stop = False
        self._pending_signals: list[int] = []
        # Read before Lightning installs its own handlers.
        self._launcher_handlers: dict[int, Any] = {
            signum: handler
            for signum in (signal.SIGTERM, signal.SIGUSR2)
            if callable(handler := signal.getsignal(signum))
        }

    @property
    def state_key(self) -> str:
        return "Checkpointer"  # Stored in checkpoints, so it must not follow the class name.

    def state_dict(self) -> dict[str, Any]:
        return {"should_stop": self._should_stop}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._should_stop = state_dict["should_stop"]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning does not store this flag, so a run that stopped early would continue.
        trainer.should_stop |= self._should_stop

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._last_save_time = time.monotonic()
        # Signals are deferred to the end of a step, when weights and optimizer state are
        # consistent. Lightning restores the original handlers.
        for signum in (*STOP_SIGNALS, *self._launcher_handlers):
            _set_signal_handler(signum, self._defer_signal)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # A run that resumes from a checkpoint saved before a validation would skip it.
        is_consistent = is_step_complete(trainer, batch_idx) and not is_validation_due(trainer)
        if is_consistent and can_synchronize_ranks(trainer):
            self._save_if_due(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._save_if_due(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save_checkpoint(trainer, pl_module)
        self._handle_signals(trainer, pl_module)
        for signum, handler in self._launcher_handlers.items():
            _set_signal_handler(signum, handler)

    def exit_if_signaled(self, trainer: Trainer) -> None:
        """Handle pending signals during long work between two steps. Every rank must call it."""
        if _is_true_on_any_rank(trainer, bool(self._pending_signals)):
            if trainer.global_step:
                self._save_checkpoint(trainer, trainer.lightning_module)
            self._handle_signals(trainer, trainer.lightning_module)

    def _save_if_due(self, trainer: Trainer, module: LightningModule) -> None:
        has_signal = _is_true_on_any_rank(trainer, bool(self._pending_signals))
        is_due = time.monotonic() - self._last_save_time > self.interval_seconds
        if has_signal or _is_true_on_any_rank(trainer, is_due):
            self._save_checkpoint(trainer, module)
        if has_signal:
            self._handle_signals(trainer, module)

    def _defer_signal(self, signum: int, frame: object) -> None:
        self._pending_signals.append(signum)

    def _handle_signals(self, trainer: Trainer, module: LightningModule) -> None:
        # A signal that arrives during this call stays pending until the next step.
        received = [self._pending_signals.pop(0) for _ in range(len(self._pending_signals))]
        exit_signals = [signum for signum in received if signum not in self._launcher_handlers]
        if _is_true_on_any_rank(trainer, bool(exit_signals)):
            module.print(
                f"\nStopped at step {trainer.global_step}. The same command resumes from there.",
                file=sys.stderr,
            )
            raise SystemExit(128 + (exit_signals[0] if exit_signals else signal.SIGTERM))
        for signum in received:
            self._launcher_handlers[signum](signum, None)

    def _save_checkpoint(self, trainer: Trainer, module: LightningModule) -> None:
        self.history.flush(trainer)
        if not all(tensor.isfinite().all() for tensor in module.state_dict().values()):
            raise DivergenceError(trainer.global_step)
        self._should_stop = trainer.should_stop
        trainer.save_checkpoint(self.path, weights_only=False)
        self._last_save_time = time.monotonic()


def _set_signal_handler(signum: int, handler: Any) -> None:
    # Python raises ValueError in any other thread.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signum, handler)


def _is_true_on_any_rank(trainer: Trainer, condition: bool) -> bool:
    return trainer.strategy.reduce_boolean_decision(condition, all=False)
