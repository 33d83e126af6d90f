"""Commands on the GPU if there is one, and otherwise on the CPU."""

import pytest

from tests.factories import read_csv_rows, read_json_rows, read_pixel_array

pytestmark = pytest.mark.cuda
TRAIN_OVERRIDES = (
    *("target=555", "victims=[]", "data.size=64", "data.batch_size=2", "data.source_limit=16"),
    *("data.workers=1", "trainer.max_steps=40", "method.fade_in=0"),
)


def test_generator_trained_on_device_matches_on_cpu(run_command, imagenet):
    run_command("train", *TRAIN_OVERRIDES, "out=run")
    first, *_, last = read_csv_rows("run/metrics.csv")
    assert float(last["logit"]) < float(first["logit"])
    overrides = ("generator=run", f"images={imagenet / 'val/n04485082'}")
    run_command("generate", *overrides, "out=device")
    run_command("generate", *overrides, "out=cpu", "device=cpu", "precision=fp32")
    actual, expected = (read_pixel_array(f"{out}/adversarial/0.png") for out in ("device", "cpu"))
    assert abs(actual - expected).mean() < 0.5
    assert 0 < abs(actual - read_pixel_array("device/clean/0.png")).max() <= 16


def test_white_box_attack_reaches_target_on_device(run_command, imagenet):
    overrides = ("attack=mim", "target=701", "victims=[resnet50]", "data.limit=1", "out=scores")
    run_command("evaluate", *overrides, f"data.root={imagenet}", "data.labels=ignore")
    (record,) = read_json_rows("scores/results.jsonl")
    assert (record["hits"], record["n"], record["clean_hits"]) == (1, 1, 0)
