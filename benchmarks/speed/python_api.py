"""The time of each call of the Python API, beside that of the command that does the same work."""

import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub.constants import HF_HOME

from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import measure_seconds

STEP_COUNTS = (2, 40)
IMAGE_COUNTS = (4, 64)
ATTACKED_IMAGE_COUNTS = (1, 8)
# The start of every program: it reads the images as a user of torchvision would.
PREAMBLE = """
import ttp_lightning as ttp

def read_images(directory):
    from pathlib import Path
    from PIL import Image
    from torchvision.transforms import CenterCrop, Compose, Resize, ToTensor

    crop = Compose([Resize(256), CenterCrop(224), ToTensor()])
    return (crop(Image.open(path).convert("RGB")) for path in sorted(Path(directory).iterdir()))
"""
GENERATE_PROGRAM = """
from torchvision.transforms.functional import to_pil_image

generator = ttp.load_generator({generator!r})
for index, image in enumerate(read_images({images!r})):
    to_pil_image(generator(image[None])[0]).save(f"{{index}}.png", compress_level=1)
"""


def measure_api_calls(inputs: Inputs) -> Iterator[dict[str, object]]:
    """Seconds of a new process with one call or one command, imports included."""
    for name, size, program, argv in _list_cases(inputs):
        row: dict[str, object] = {"call": name, "size": size}
        module, *overrides = argv
        for side, arguments in (
            ("API", ["-c", PREAMBLE + program]),
            ("command", ["-m", f"ttp_lightning.{module}", *overrides]),
        ):
            wall_seconds, cpu_seconds = _measure_process(arguments, inputs.create_directory())
            row |= {f"{side}, wall": wall_seconds, f"{side}, CPU": cpu_seconds}
        yield row


def _list_cases(inputs: Inputs) -> Iterator[tuple[str, str, str, list[str]]]:
    """Yield the name, input size, Python program and command line of each comparison."""
    for count in STEP_COUNTS:
        overrides = ["target=555", f"data.root={inputs.data}", "victims=[]"]
        program = f"ttp.train(*{overrides!r}, max_steps={count})"
        yield (
            "train",
            f"{count} steps",
            program,
            ["train", *overrides, f"trainer.max_steps={count}"],
        )

    generator = str(inputs.create_generators("ttp_fast", "555"))
    evaluate = ["evaluate", "noise_control=false", "examples=0"]
    for count in IMAGE_COUNTS:
        images, size = str(inputs.create_image_directory(count)), f"{count} images"
        program = GENERATE_PROGRAM.format(generator=generator, images=images)
        argv = ["generate", f"generator={generator}", f"images={images}", "crop=224"]
        yield "generator", size, program, argv
        program = _format_transfer_call(f"ttp.load_generator({generator!r})", images)
        argv = [*evaluate, f"generators={generator}", f"data.val={images}"]
        yield "measure_transfer", size, program, argv

    for count in ATTACKED_IMAGE_COUNTS:
        images = str(inputs.create_image_directory(count))
        program = _format_transfer_call("ttp.Attack('mim', 'resnet50', 555)", images)
        argv = [*evaluate, "attack=mim", "target=555", f"data.val={images}"]
        yield "Attack", f"{count} images", program, argv


def _format_transfer_call(attack: str, images: str) -> str:
    return f"print(ttp.measure_transfer({attack}, 'densenet121', read_images({images!r})))"


def _measure_process(arguments: list[str], working_directory: Path) -> tuple[float, float]:
    """Return the wall time and the CPU time of a Python process and its children."""
    argv, start_cpu_seconds = [sys.executable, *arguments], _get_child_cpu_seconds()
    # With a shared package cache, the second process would reuse the first one's target outputs.
    environment = {**os.environ, "XDG_CACHE_HOME": str(working_directory), "HF_HOME": HF_HOME}
    wall_seconds = measure_seconds(
        lambda: subprocess.run(
            argv, cwd=working_directory, env=environment, stdout=sys.stderr, check=True
        )
    )
    return wall_seconds, _get_child_cpu_seconds() - start_cpu_seconds


def _get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
