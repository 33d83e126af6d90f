"""How long a training step waits for its batch, on images of ImageNet's size."""

from collections.abc import Iterator

from benchmarks.speed.inputs import Inputs
from benchmarks.speed.profilers import WARMUP_STEP_COUNT, DataTimeProfiler

# The method, the timed steps and the worker count.
CASES = (("ttp_fast", 60, 0), ("ttp_fast", 60, 1), ("ttp", 2, 0))
SOURCE_COUNT = 200


def measure_data_loading(inputs: Inputs) -> Iterator[dict[str, object]]:
    """Batch size 4 in the first epoch, when each source must be decoded. Times are per step."""
    sources = inputs.create_image_directory(SOURCE_COUNT)
    for method, step_count, worker_count in CASES:
        seconds = DataTimeProfiler.profile_training(
            inputs.create_directory(),
            *("target=555", f"method={method}", f"data.source={sources}", "data.batch_size=4"),
            f"data.workers={worker_count}",
            f"trainer.max_steps={WARMUP_STEP_COUNT + step_count}",
        )
        waiting_percentages = {
            f"waiting % of {clock} time": 100
            * (seconds[f"fetch_{clock}"] + seconds[f"render_{clock}"])
            / seconds[f"step_{clock}"]
            for clock in ("cpu", "wall")
        }
        yield {
            "method": method,
            "workers": worker_count,
            **{
                f"{part} CPU ms": 1000 * seconds[f"{part}_cpu"]
                for part in ("step", "fetch", "render")
            },
            **waiting_percentages,
        }
