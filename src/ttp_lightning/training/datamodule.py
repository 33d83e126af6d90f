"""The paired source and target batches as a LightningDataModule."""

import os
import sys
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, Trainer
from pytorch_lightning.plugins.environments import SLURMEnvironment
from torch.utils.data import DataLoader

from ttp_lightning.core.cpus import count_available_cpus
from ttp_lightning.data.batch_reader import report_skipped
from ttp_lightning.data.batch_stream import BatchRequest, BatchStream, RequestDecoder
from ttp_lightning.data.pairing import PairedBatches
from ttp_lightning.data.shards import unpack_samples
from ttp_lightning.training.module import GeneratorModule
from ttp_lightning.training.plan import TrainingPlan

# Without fork, each worker imports the libraries again and copies the file list. Forking is
# unsafe on macOS.
START_METHOD = "fork" if sys.platform == "linux" else None
MAX_WORKER_COUNT = 12


class PairedDataModule(LightningDataModule):
    """An infinite stream of `batches`, interleaved over ranks and decoded by `workers` processes.

    `workers=None` selects a count from the free CPUs. The stream starts at the trainer's global
    step, so a resumed run gets the same batches.
    """

    def __init__(self, batches: PairedBatches, workers: int | None = 0) -> None:
        super().__init__()
        self.batches = batches
        self.workers = workers
        self._stream: BatchStream | None = None
        self._reported_errors: set[str] = set()

    def train_dataloader(self) -> DataLoader[BatchRequest]:
        trainer = self.trainer
        assert trainer is not None
        device = trainer.strategy.root_device
        self._stream = BatchStream(
            self.batches,
            device,
            rank=trainer.global_rank,
            world_size=trainer.world_size,
            accumulation_count=trainer.accumulate_grad_batches,
            first_step=trainer.global_step,
            max_steps=trainer.max_steps if trainer.max_steps > 0 else None,
        )
        worker_count = self.workers
        if worker_count is None:
            worker_count = select_worker_count(device, _count_ranks_sharing_cpus(trainer))
        return DataLoader(
            RequestDecoder(self.batches.decoder),
            batch_size=None,
            sampler=self._stream,
            # The default would convert the NumPy arrays of a request to shared-memory tensors.
            collate_fn=BatchRequest._make,
            num_workers=worker_count,
            multiprocessing_context=START_METHOD if worker_count else None,
            worker_init_fn=_leave_process_group,
            pin_memory=self._stream.cache.pixels.is_cuda,
        )

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        """Render a training batch from the cache. Any other batch is only moved to `device`."""
        if not isinstance(batch, BatchRequest):
            return super().transfer_batch_to_device(batch, device, dataloader_idx)
        assert self._stream is not None
        rendered = self._stream.render_request(batch)
        for error in rendered["decode_errors"]:
            if error not in self._reported_errors:
                self._reported_errors.add(error)
                report_skipped(error)
        return rendered

    def teardown(self, stage: str) -> None:
        # The Trainer keeps the DataLoader, and so the stream, during the final evaluation.
        if stage == "fit" and self._stream is not None:
            self._stream.cache.release_pixels()


def build_datamodule(plan: TrainingPlan, module: GeneratorModule) -> PairedDataModule:
    """Build the stream of source batches, paired with rows of `module.target_outputs`."""
    method = plan.settings.method
    batches = PairedBatches(
        plan.images.sources,
        len(module.target_outputs[0]),
        plan.views,
        plan.batch_size,
        plan.size,
        plan.settings.seed,
        # A fixed-size surrogate would upsample a window, so the pattern would get the wrong scale.
        window=method.window if module.surrogate.accepts_windows else 1.0,
        scales=method.scales,
        reuse=method.reuse or 1,
    )
    unpack_samples(plan.images.sources.samples)
    return PairedDataModule(batches, plan.settings.data.workers)


def select_worker_count(device: torch.device, rank_count: int) -> int:
    """Return the worker count of one of `rank_count` ranks that share this CPU affinity mask."""
    cpu_count = count_available_cpus() // rank_count
    if device.type == "cpu":
        # A worker without a free CPU stalls the threads of the training step.
        return int(cpu_count > torch.get_num_threads())
    return max(1, min(MAX_WORKER_COUNT, cpu_count - 1))


def _count_ranks_sharing_cpus(trainer: Trainer) -> int:
    # srun binds each task to its own CPUs. Other launchers pass one mask to all local ranks.
    environment = getattr(trainer.strategy, "cluster_environment", None)
    return 1 if isinstance(environment, SLURMEnvironment) else trainer.num_devices


def _leave_process_group(worker_id: int) -> None:
    # Ctrl-C signals the whole group, but workers must run until the checkpoint is saved.
    os.setpgrp()
