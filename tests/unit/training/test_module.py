"""Runs on the GPU if there is one, and otherwise on the CPU."""

from contextlib import contextmanager

import pytest
import torch
from hydra import compose, initialize_config_dir
from pytorch_lightning.utilities import move_data_to_device
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.factories import NARROW_OVERRIDES
from ttp_lightning.config.loading import get_config_directory
from ttp_lightning.config.schema import TrainSettings, read_settings
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.models.registry import load_model
from ttp_lightning.training.builders import build_module, build_perturber
from ttp_lightning.training.datamodule import build_datamodule
from ttp_lightning.training.plan import plan_training
from ttp_lightning.training.step_optimization import optimize_step

pytestmark = [pytest.mark.cuda, pytest.mark.slow]
OVERRIDES = ("target=555", "data.size=64", "data.batch_size=2", "data.source_limit=16")


class ScalarReadCounter(TorchDispatchMode):
    """Counts the Python scalars that are read from tensors computed from `inputs`."""

    def __init__(self, inputs):
        super().__init__()
        self.tracked_tensors = {id(tensor): tensor for tensor in inputs}
        self.read_count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if any(id(leaf) in self.tracked_tensors for leaf in tree_leaves(args)):
            self.tracked_tensors |= {
                id(leaf): leaf for leaf in tree_leaves(result) if torch.is_tensor(leaf)
            }
            self.read_count += operator is torch.ops.aten._local_scalar_dense.default
        return result


@contextmanager
def forbid_cuda_synchronization(device):
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("method", ["ttp_fast", "ttp_released", "gap", "cda"])
def test_training_step_never_synchronizes_with_device(method, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    method_overrides = ("method.int8=false",) if method == "ttp_fast" else NARROW_OVERRIDES
    with initialize_config_dir(str(get_config_directory()), version_base="1.3"):
        config = compose("train", [*OVERRIDES, f"method={method}", *method_overrides])
    plan = plan_training(read_settings(config, TrainSettings), get_class_table().resolve(555))
    surrogates, device = [load_model("resnet50")], plan.hardware.device
    module = build_module(plan, build_perturber(plan), surrogates)
    batches = build_datamodule(plan, module).batches
    optimize_step(plan, module, surrogates, batches)
    optimizer, batch = module.configure_optimizers(), move_data_to_device(batches[0], device)

    counter = ScalarReadCounter(batch["views"].values())
    with forbid_cuda_synchronization(device), counter:
        loss = module.compute_metrics(batch, progress=0.2)["loss"]
        loss.backward()
        optimizer.step()
    assert counter.read_count == 0
    with counter:
        loss.item()  # The positive control.
    assert counter.read_count > 0
