"""Test, time and train on one device, within a time limit and with no network."""

import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.arguments import create_data_parser

REQUIRED_MODELS = ("resnet50.tv_in1k", "densenet121.tv_in1k")
DEFAULT_MINUTES = 9.5
# The goal is the paper's rate on its ten targets after this much training.
MULTI_TRAINING_SECONDS = 120


class StageTimeout(BaseException):
    """Not an Exception, so that no handler in the interrupted code catches it."""


def create_offline_hub_cache(weights_directory: Path, cache_directory: Path) -> None:
    """Link timm weights into a Hugging Face cache, and make it the only source."""
    for name in REQUIRED_MODELS:
        if not (path := weights_directory / f"{name}.safetensors").is_file():
            sys.exit(f"{path} is missing. It is timm/{name}'s model.safetensors on Hugging Face.")
    revision = "0" * 40
    for path in weights_directory.glob("*.safetensors"):
        repository = cache_directory / f"models--timm--{path.stem}"
        for subdirectory in ("refs", f"snapshots/{revision}"):
            (repository / subdirectory).mkdir(parents=True)
        (repository / "refs/main").write_text(revision)
        (repository / "snapshots" / revision / "model.safetensors").symlink_to(path.resolve())
    os.environ.update(HF_HUB_CACHE=str(cache_directory), HF_HUB_OFFLINE="1")


def run_stage(stage: Callable[[], str], timeout_seconds: float) -> tuple[bool, str]:
    """Return whether `stage` succeeded within `timeout_seconds`, and its result or error."""

    def raise_timeout(*_: object) -> None:
        raise StageTimeout

    if timeout_seconds <= 0:
        return False, "NOT RUN: the time limit was reached"
    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, timeout_seconds)
    try:
        return True, stage()
    except StageTimeout:
        return False, f"TIMED OUT after {timeout_seconds:.0f} s"
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return False, f"FAILED: {error}"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


def check_device(data: Path, device: str, minutes: float, start: float, directory: Path) -> bool:
    """Run the stages until `minutes` after the monotonic time `start`. Return if all succeeded."""
    # huggingface_hub reads its environment variables on import, so this import comes after them.
    from benchmarks.gpu_stages import DeviceCheck

    multi_seconds = MULTI_TRAINING_SECONDS * min(1, minutes / DEFAULT_MINUTES)
    check = DeviceCheck(data, device, directory, multi_seconds)
    # Each stage with the largest fraction of `minutes` that it may use, so that one that hangs
    # leaves time for the others.
    stages = {
        "tests": (check.run_tests, 0.3),
        "ttp_fast": (check.measure_fast_training, 0.3),
        "ttp_multi": (check.measure_multi_training, 0.45),
        "evaluate": (check.measure_evaluation, 0.2),
        "ttp_released": (check.measure_released_step, 1.0),
    }
    lines, all_succeeded = [check.describe_environment()], True
    print(lines[0], flush=True)
    for name, (stage, max_fraction) in stages.items():
        stage_start = time.monotonic()
        timeout_seconds = min(60 * minutes * max_fraction, start + 60 * minutes - stage_start)
        succeeded, result = run_stage(stage, timeout_seconds)
        all_succeeded &= succeeded
        lines.append(f"{name} ({time.monotonic() - stage_start:.0f} s): {result}")
        print(lines[-1], file=sys.stderr, flush=True)
    print("", *lines, f"Total: {time.monotonic() - start:.0f} s", sep="\n")
    return all_succeeded


def main() -> None:
    start = time.monotonic()
    parser = create_data_parser(__doc__)
    parser.add_argument("weights", type=Path, help=f"holds NAME.safetensors for {REQUIRED_MODELS}")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--minutes", type=float, default=DEFAULT_MINUTES)
    arguments = parser.parse_args()
    if arguments.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        create_offline_hub_cache(arguments.weights, directory / "hub")
        passed = check_device(arguments.data, arguments.device, arguments.minutes, start, directory)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
