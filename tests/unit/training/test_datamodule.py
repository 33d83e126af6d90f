"""PairedDataModule under a real Trainer, and the default worker count."""

import os

import pytest
import torch
from pytorch_lightning import LightningModule, Trainer

from tests.unit.data.sources import create_noise_image
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.folders import ImageFile, read_folder
from ttp_lightning.data.pairing import PairedBatches
from ttp_lightning.data.views import Augmented
from ttp_lightning.training.datamodule import PairedDataModule, select_worker_count

VALIDATION_BATCH = {"views": torch.arange(3)}


class ValidatingDataModule(PairedDataModule):
    def val_dataloader(self):
        return torch.utils.data.DataLoader([VALIDATION_BATCH], batch_size=None)


class BatchRecorder(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.batches, self.validation_batches = [], []

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

    def training_step(self, batch):
        self.batches.append(batch)
        return self.weight.square()

    def validation_step(self, batch):
        self.validation_batches.append(batch)


def fit_recorder(directory, workers):
    batches = PairedBatches(
        read_folder(directory, "sources"), 3, {"v": Augmented()}, 2, 16, 0, reuse=2
    )
    recorder = BatchRecorder()
    trainer = Trainer(
        max_steps=18,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(recorder, datamodule=ValidatingDataModule(batches, workers))
    return recorder, batches


@pytest.mark.parametrize("workers", [0, 2])
def test_workers_decode_each_source_once(tmp_path, monkeypatch, capsys, workers):
    for index in range(5):
        create_noise_image(20, 30, index).save(tmp_path / f"{index}.png")
    (tmp_path / "broken.png").write_text("not an image")
    log_path, open_image = tmp_path / "opened.log", ImageFile.open

    def log_open(sample):
        with log_path.open("a") as file:
            file.write(f"{sample.name}\n")
        return open_image(sample)

    monkeypatch.setattr(ImageFile, "open", log_open)
    recorder, batches = fit_recorder(tmp_path, workers)
    # 0.png also replaces the unreadable file.
    expected_names = ["0.png", *(f"{index}.png" for index in range(5)), "broken.png"]
    assert sorted(log_path.read_text().split()) == expected_names
    assert capsys.readouterr().err.count("broken.png") == 1
    actual = [batch["views"]["v"] for batch in recorder.batches]
    assert torch.equal(
        torch.stack(actual), torch.stack([batches[k]["views"]["v"] for k in range(18)])
    )
    torch.testing.assert_close(recorder.validation_batches[-1], VALIDATION_BATCH)


def test_only_unreadable_sources_raise_user_error(tmp_path):
    (tmp_path / "broken.png").write_text("not an image")
    with pytest.raises(UserError, match=r"None of the 1 image .*broken\.png"):
        fit_recorder(tmp_path, 0)


@pytest.mark.parametrize(
    ("device", "cpu_count", "rank_count", "expected"),
    [
        ("cuda", 4, 1, 3),
        ("cuda", 8, 2, 3),
        ("cuda", 1, 4, 1),
        ("cuda", 99, 1, 12),
        ("cpu", 2, 1, 0),
        ("cpu", 3, 1, 1),
    ],
)
def test_worker_count_follows_cpu_affinity(monkeypatch, device, cpu_count, rank_count, expected):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(cpu_count)), raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert select_worker_count(torch.device(device), rank_count) == expected
