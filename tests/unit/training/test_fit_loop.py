"""GeneratorModule and the run's callbacks under a real Trainer, with a linear surrogate."""

import math
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch import nn
from torch.overrides import TorchFunctionMode

from tests.factories import has_same_weights, read_csv_rows
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.core.ranks import resolve_rank
from ttp_lightning.data.pairing import PairedBatches
from ttp_lightning.data.starter import list_starter_sources
from ttp_lightning.data.views import Plain
from ttp_lightning.evaluation.victim import Victim
from ttp_lightning.losses.matching import DistributionMatching
from ttp_lightning.losses.objective import Objective
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.training.checkpoints import Checkpointer
from ttp_lightning.training.datamodule import PairedDataModule
from ttp_lightning.training.history import History, HistoryLogger
from ttp_lightning.training.module import GeneratorModule, Recipe
from ttp_lightning.training.optimizer import build_optimizer_recipe, build_scheduler_recipe
from ttp_lightning.training.schedule import Schedule, TrainingTimer
from ttp_lightning.training.trainer import build_trainer
from ttp_lightning.training.validation import ValidationTrigger, Validator
from ttp_lightning.training.validation_data import RunDataModule

RATE_KEY = "val/target_rate/linear"
STEP_COUNT = 8
COSINE = {"_target_": "torch.optim.lr_scheduler.CosineAnnealingLR", "T_max": 10}
# The threshold makes every validation after the first one a plateau.
PLATEAU = {
    "_target_": "torch.optim.lr_scheduler.ReduceLROnPlateau",
    "monitor": "loss",
    "patience": 0,
    "factor": 0.5,
    "threshold": 0.999,
}


def fit(directory, callbacks=(), interval=3, scheduler=None, optimizer=(), loggers=(), **options):
    """Train or resume in `directory`. `interval=0` disables validation."""
    directory.mkdir(exist_ok=True)
    torch.manual_seed(0)
    network = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 3))
    model = FrozenModel(network, "linear", (0.5,) * 3, (0.1,) * 3, is_optimizable=False)
    design = {"architecture": "resnet", "width": 2, "blocks": 1, "dropout": 0.5}
    recipe = Recipe(
        Objective({"match": DistributionMatching("plain")}),
        build_optimizer_recipe({"lr": 0.01, "betas": [0.5, 0.9], "decay": 0.5, **dict(optimizer)}),
        Budget(32),
        scheduler=build_scheduler_recipe(scheduler),
    )
    schedule = Schedule(STEP_COUNT, TrainingTimer(None))
    perturber = Perturber(design, None, "tanh")
    module = GeneratorModule(perturber, Ensemble([model]), [torch.randn(2, 3)], recipe, schedule, 1)
    victim = Victim(model, Hardware(torch.device("cpu"), bf16=False))
    module.validator = Validator([RATE_KEY], [victim], Budget(8))
    module.step_metric_consumers = "callbacks"
    pixels = torch.randint(256, (12, 3, 1, 1), dtype=torch.uint8).repeat(1, 1, 32, 32)
    batches = [
        {"pixels": part, "classes": torch.ones(len(part)).long()} for part in pixels.split(8)
    ]
    stream = PairedBatches(list_starter_sources(2), 2, {"plain": Plain()}, 2, size=32, seed=0)
    history = History(directory / "metrics.csv", schedule, images_per_step=2)
    path = directory / "last.ckpt"
    trigger = [ValidationTrigger(schedule, interval)] if interval else []
    trainer = build_trainer(
        {"log_every_n_steps": 1, **options},
        resolve_rank("cpu"),
        STEP_COUNT,
        [schedule.timer, history, *trigger, *callbacks, Checkpointer(path, history, math.inf)],
        [*loggers, HistoryLogger(history)],
        directory,
        has_validation=bool(interval),
    )
    data = RunDataModule(PairedDataModule(stream), batches)
    trainer.fit(module, datamodule=data, ckpt_path=path if path.exists() else None)
    return SimpleNamespace(
        module=module, step=trainer.global_step, rows=history.rows, model=model, pixels=pixels
    )


def create_early_stopping():
    """Stops at the third validation, since no rate improves by 200 points."""
    return EarlyStopping("val/target_rate", min_delta=200, patience=2, mode="max")


def test_validation_logs_rate_without_changing_weights(tmp_path):
    run = fit(tmp_path / "validated", log_every_n_steps=2, num_sanity_val_steps=1)
    reference = fit(tmp_path / "reference", interval=0)
    assert has_same_weights(run.module.state_dict(), reference.module.state_dict())
    rows = read_csv_rows(tmp_path / "validated/metrics.csv")
    assert [int(row["step"]) for row in rows] == [2, 3, 4, 6, 8]
    assert [int(row["step"]) for row in rows if row[RATE_KEY]] == [3, 6, 8]
    (adversarial,) = run.module.perturber.eval().perturb_pixels(run.pixels, [Budget(8)])
    hit_count = int((run.model(adversarial / 255).argmax(1) == 1).sum())
    assert 0 < hit_count < 12
    assert float(rows[-1][RATE_KEY]) == pytest.approx(100 * hit_count / 12)


def test_scheduler_multiplies_decay_and_is_monitored(tmp_path):
    optimizer = {"_target_": "torch.optim.SGD", "momentum": 0.9}
    run = fit(tmp_path, [LearningRateMonitor()], scheduler=COSINE, optimizer=optimizer)
    expected = [
        0.01 * (1 + math.cos(math.pi * step / 10)) / 2 * min(1, 2 * (1 - step / STEP_COUNT))
        for step in range(STEP_COUNT)
    ]
    assert [row["lr-SGD"] for row in run.rows] == pytest.approx(expected)


def test_plateau_scheduler_steps_once_per_validation(tmp_path):
    run = fit(tmp_path, [LearningRateMonitor()], 2, PLATEAU, {"decay": 0})
    assert [row["lr-Adam"] for row in run.rows] == [0.01] * 4 + [0.005] * 2 + [0.0025] * 2


@pytest.mark.parametrize(
    ("stop_step", "scheduler", "accumulation"),
    [(3, COSINE, 1), (4, PLATEAU, 1), (4, COSINE, 2), (6, PLATEAU, 1)],
)
def test_resume_is_identical_with_scheduler_and_early_stopping(
    tmp_path, monkeypatch, stop_step, scheduler, accumulation
):
    def fit_run(name):
        callbacks = [create_early_stopping(), LearningRateMonitor()]
        options = {"accumulate_grad_batches": accumulation}
        return fit(tmp_path / name, callbacks, 2, scheduler, **options)

    def save_and_exit(checkpointer, trainer, module):
        if trainer.global_step == stop_step:
            checkpointer._save_checkpoint(trainer, module)
            raise SystemExit

    reference = fit_run("reference")
    with monkeypatch.context() as patch:
        patch.setattr(Checkpointer, "_save_if_due", save_and_exit)
        with pytest.raises(SystemExit):
            fit_run("resumed")
    resumed = fit_run("resumed")
    assert resumed.step == reference.step == 6
    assert has_same_weights(resumed.module.state_dict(), reference.module.state_dict())
    actual, expected = ([row | {"seconds": 0} for row in run.rows] for run in (resumed, reference))
    assert actual == expected


def test_min_steps_delays_early_stopping(tmp_path):
    assert fit(tmp_path, [create_early_stopping()], 1, min_steps=5).step == 5


def test_user_callback_reads_and_logs_metrics(tmp_path):
    class DoubleLoss(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            module.log("double", 2 * trainer.callback_metrics["loss"])

    logger = CSVLogger(tmp_path, name="csv")
    best = ModelCheckpoint(monitor=RATE_KEY, mode="max")
    fit(tmp_path, [DoubleLoss(), best], loggers=[logger])
    rows = read_csv_rows(tmp_path / "metrics.csv")
    assert [float(row["double"]) for row in rows] == [2 * float(row["loss"]) for row in rows]
    logged = read_csv_rows(tmp_path / "csv/version_0/metrics.csv")
    for name in ("loss", RATE_KEY):
        actual, expected = ([(r["step"], r[name]) for r in t if r[name]] for t in (logged, rows))
        assert actual == expected
    assert best.best_model_path.startswith(str(tmp_path))


def test_tensors_are_read_only_at_log_interval(tmp_path):
    read_steps = set()

    class ReadRecorder(TorchFunctionMode, Callback):
        batch_index = None

        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            self.batch_index = batch_idx

        def __torch_function__(self, function, types, args=(), kwargs=None):
            names = ("item", "tolist", "__bool__", "__float__", "__int__")
            # Only tensors computed from the weights would be on the device.
            is_read = getattr(function, "__name__", "") in names and id(args[0]) in derived_ids
            if is_read:
                read_steps.add(self.batch_index + 1)
            result = function(*args, **(kwargs or {}))
            inputs = torch.utils._pytree.tree_leaves(args)
            if any(id(item) in derived_ids or isinstance(item, nn.Parameter) for item in inputs):
                derived_ids.update({id(result): result} if torch.is_tensor(result) else {})
            return result

    derived_ids = {}
    recorder = ReadRecorder()
    recorder.on_train_start = lambda *_: recorder.__enter__()
    recorder.on_train_end = lambda *_: recorder.__exit__(None, None, None)
    fit(tmp_path, [recorder], interval=0, log_every_n_steps=4)
    assert read_steps == {4, 8}


def test_timer_uses_rank_zero_progress_at_log_interval_on_gpus():
    timer = TrainingTimer("00:00:01:00")
    strategy = Mock(root_device=torch.device("cuda", 1), **{"broadcast.side_effect": [0.5, 1.25]})
    trainer = Mock(strategy=strategy, world_size=2, log_every_n_steps=2, should_stop=False)
    trainer.accumulate_grad_batches = 1
    states = []
    for trainer.global_step in range(1, 5):
        timer.on_train_batch_end(trainer, None, None, None, trainer.global_step - 1)
        states.append((Schedule(None, timer).get_progress(0), trainer.should_stop))
    assert states == [(0, False), (0.5, False), (0.5, False), (1, True)]


def test_timer_excludes_validation(monkeypatch):
    timer, trainer = TrainingTimer(None), Mock(sanity_checking=False)
    clock = Mock(monotonic=Mock(side_effect=[0, 10, 17, 20]))
    monkeypatch.setattr("pytorch_lightning.callbacks.timer.time", clock)
    for hook in (timer.on_train_start, timer.on_validation_start, timer.on_validation_end):
        hook(trainer, None)
    assert timer.time_elapsed() == 13


def test_paused_timer_excludes_block(monkeypatch):
    schedule, clock = Schedule(None, TrainingTimer(None)), SimpleNamespace(seconds=0)
    monkeypatch.setattr(
        "pytorch_lightning.callbacks.timer.time", Mock(monotonic=lambda: clock.seconds)
    )
    schedule.timer.on_train_start(None, None)
    clock.seconds = 10
    with schedule.pause_timer():
        clock.seconds = 17
    clock.seconds = 20
    assert schedule.timer.time_elapsed() == 13


@pytest.mark.parametrize(
    ("step_count", "expected"),
    [(100, [100]), (1200, [500, 1000, 1200]), (6000, list(range(600, 6001, 600)))],
)
def test_default_validation_interval(step_count, expected):
    trigger = ValidationTrigger(Schedule(step_count, TrainingTimer(None)), None)
    trainer, steps = SimpleNamespace(accumulate_grad_batches=1), []
    for trainer.global_step in range(1, step_count + 1):
        trigger.on_train_batch_end(trainer, None, None, None, 0)
        steps += [trainer.global_step] * (trainer.val_check_batch == 1)
    assert steps == expected
