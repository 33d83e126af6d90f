"""The examples of docs/methods.md, on the default method."""

import re
import sys
from pathlib import Path

from tests.factories import SMALL_OVERRIDES, read_csv_rows
from ttp_lightning.storage.generator_loading import load_generator

PAGE = (Path(__file__).parents[2] / "docs/methods.md").read_text(encoding="utf-8")


def test_documented_generator_and_loss_train(run_command, tmp_path, monkeypatch):
    for name, content in re.findall(r"```(?:py|yaml)\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    # The file's term reads `cropped`, and this one reads its default, `plain`.
    overrides = ("method=mine", "+method.terms.other._target_=mine.SquaredDistance", "target=goose")
    overrides += (*SMALL_OVERRIDES, "trainer.max_steps=2", "out=run")
    try:
        run_command("train", "--config-dir", ".", *overrides)
        trained = load_generator(Path("run/generator.safetensors"), trust=True)
    finally:
        sys.modules.pop("mine", None)
    assert trained.perturber.design["generator"] == {"_target_": "mine.TinyNet", "width": 8}
    row = read_csv_rows("run/metrics.csv")[-1]
    assert 0 < float(row["distance"]) != float(row["other"])
