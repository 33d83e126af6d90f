"""The speed of each generator architecture, in `generate` and from Python."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.baseline_models import BaselinePerturber, read_baseline_batches
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import estimate_min_seconds, measure_seconds
from ttp_lightning import load_generator

COMMAND_IMAGE_COUNTS = (20, 500)
API_IMAGE_COUNTS = (1, 16)


@torch.no_grad()
def measure_generation(inputs: Inputs) -> Iterator[dict[str, object]]:
    """Seconds. `generate` includes start-up and PNGs, and runs the paper's generator in fp32."""
    paper_path, fast_path = (inputs.create_generators(name, "555") for name in ("ttp", "ttp_fast"))
    paper_generator = BaselinePerturber(load_generator(paper_path).perturber).eval()
    (images,) = read_baseline_batches(inputs.image_paths[: max(API_IMAGE_COUNTS)])
    fast_generator = load_generator(fast_path).to(images.device)
    limit_per_image = estimate_min_seconds(partial(fast_generator, images[:1]))

    def build_row(interface: str, count: int, paper: float, fast: float) -> dict[str, object]:
        times = {"paper's": paper, "ttp_fast": fast, "speed-up": paper / fast}
        return {"interface": interface, "images": count, **times, "limit": limit_per_image * count}

    for count in COMMAND_IMAGE_COUNTS:
        run_generate = partial(
            inputs.run_command, "generate", f"images={inputs.create_image_directory(count)}"
        )
        paper = run_generate(f"generator={paper_path}", "precision=fp32").seconds
        yield build_row("generate", count, paper, run_generate(f"generator={fast_path}").seconds)
    for count in API_IMAGE_COUNTS:
        calls = (partial(module, images[:count]) for module in (paper_generator, fast_generator))
        paper, fast = (min(measure_seconds(call), measure_seconds(call)) for call in calls)
        yield build_row("load_generator", count, paper, fast)
