from types import SimpleNamespace

import pytest

from ttp_lightning.training.progress_bar import ScheduleProgressBar


def test_remaining_time_excludes_pattern_search_of_every_group(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr("tqdm.std.time", lambda: clock.seconds)
    schedule = SimpleNamespace(get_progress=lambda step: step / 100)
    callback = ScheduleProgressBar(SimpleNamespace(schedule=schedule, rows=[]), group_count=3)
    trainer = SimpleNamespace(is_global_zero=True, global_step=0)
    callback.on_train_start(trainer, None)
    for search_seconds in (1000, 1000, 1000, 0):
        clock.seconds += search_seconds
        callback.on_train_batch_start(trainer)
        clock.seconds += 40
        trainer.global_step += 1
        callback.on_train_batch_end(trainer)
    status = callback.bar.format_dict
    callback.on_train_end()
    assert (status["total"] - status["n"]) / status["rate"] == pytest.approx(96 * 40)
