"""Training against an int8 surrogate."""

import pytest

from tests.factories import SMALL_OVERRIDES, read_csv_rows
from ttp_lightning.core.hardware import Hardware

requires_int8 = pytest.mark.skipif(not Hardware.select(device="cpu").int8, reason="requires AVX2")


@requires_int8
def test_train_quantizes_surrogate_unless_disabled(run_command):
    # Paths in stdout include this test's name, so neither it nor `out` may contain "int8".
    options = (
        "target=555",
        *SMALL_OVERRIDES,
        "trainer.max_steps=1",
        "method.fade_in=0",
        "data.size=224",
    )
    assert "int8" in run_command("train", *options, "out=quantized").stdout
    assert "int8" not in run_command("train", *options, "precision=fp32", "out=fp32").stdout
    assert "int8" not in run_command("train", *options, "method.int8=false", "out=off").stdout
    int8_loss, fp32_loss = (
        float(read_csv_rows(f"{out}/metrics.csv")[0]["match"]) for out in ("quantized", "fp32")
    )
    assert int8_loss != fp32_loss
    assert int8_loss == pytest.approx(fp32_loss, rel=0.1)
