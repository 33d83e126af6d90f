"""The work that stays on the host when a device runs the operators of a training step."""

import time
from collections.abc import Iterator
from itertools import islice, pairwise
from statistics import median

import torch

from benchmarks.released_step import plan_from_overrides
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.profilers import WARMUP_STEP_COUNT, OperatorProfiler
from ttp_lightning.data.batch_stream import BatchStream, RequestDecoder
from ttp_lightning.data.pairing import PairedBatches

TARGETS_BY_METHOD = {"ttp_fast": "555", "ttp_multi": "paper10"}
BATCH_SIZES = (4, 256)
PROFILED_STEP_COUNT = 8
TIMED_BATCH_COUNT = 50
# The options of a GPU run, but with small images, which change no operator. All sources are cached
# during the warm-up, and the magnification is fixed so that every step resamples.
STEP_OVERRIDES = (
    *("method.int8=false", "method.scales=[0.7,0.7]", "data.size=32", "data.source_limit=8"),
    *("method.reuse=1", "data.workers=0", "trainer.accelerator=cpu"),
    f"trainer.max_steps={WARMUP_STEP_COUNT + PROFILED_STEP_COUNT}",
)


def measure_host_work(inputs: Inputs) -> Iterator[dict[str, object]]:
    """A step with cached sources. The last two columns cover all of it, Lightning included."""
    for method, target in TARGETS_BY_METHOD.items():
        for batch_size in BATCH_SIZES:
            overrides = (f"method={method}", f"target={target}", f"data.batch_size={batch_size}")
            results = OperatorProfiler.profile_training(
                inputs.create_directory(), *overrides, *STEP_OVERRIDES
            )
            yield {
                "method": method,
                "batch size": batch_size,
                "data ms": 1000 * measure_data_seconds(inputs, batch_size),
                "operator calls": int(results["operator_count"]),
                "ms outside operators": 1000 * results["outside_seconds"],
            }


def measure_data_seconds(inputs: Inputs, batch_size: int) -> float:
    """Return the CPU time to request and render a default batch, on a device that does no work."""
    overrides = ("target=555", f"data.source_limit={batch_size}")
    plan = plan_from_overrides(overrides, inputs.create_directory())
    method = plan.settings.method
    batches = PairedBatches(
        plan.images.sources, 1, plan.views, batch_size, plan.size, 0, method.window, method.scales
    )
    stream = BatchStream(batches, torch.device("meta"))
    requests = map(RequestDecoder(batches.decoder).__getitem__, stream)
    end_times = [
        time.thread_time() for _ in islice(map(stream.render_request, requests), TIMED_BATCH_COUNT)
    ]
    return median(end - start for start, end in pairwise(end_times))
