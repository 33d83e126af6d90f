"""Interrupt a run repeatedly at random times, and compare it with an uninterrupted run."""

import argparse
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import read_metric, run_command
from ttp_lightning.core.files import get_file_signature
from ttp_lightning.storage.generator_loading import load_generator

SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
# A checkpoint after every step, so that many kills occur during a write.
TRAIN_OVERRIDES = (
    *("target=fire_truck", "discriminator=resnet18", "victims=[]", "data.size=64"),
    *("trainer.max_steps=400", "trainer.log_every_n_steps=1", "checkpoint_seconds=0"),
)
START_UP_SECONDS, TRAINING_SECONDS = 8.0, 0.8


def interrupt_run(out: Path, rng: random.Random) -> str:
    """Start or resume the run and signal it: during start-up with probability 0.2, else later."""
    argv = [sys.executable, "-m", "ttp_lightning.train", *TRAIN_OVERRIDES, f"out={out}"]
    checkpoint, signum = out / "checkpoints/last.ckpt", rng.choice(SIGNALS)
    initial_signature, is_early = get_file_signature(checkpoint), rng.random() < 0.2
    redirects = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, start_new_session=True, **redirects) as process:
        while not is_early and process.poll() is None:
            if get_file_signature(checkpoint) != initial_signature:
                break
            time.sleep(0.01)
        time.sleep(rng.uniform(0, START_UP_SECONDS if is_early else TRAINING_SECONDS))
        if process.poll() is not None:
            sys.exit(f"The run exited before the signal, with status {process.returncode}.")
        os.killpg(process.pid, signum)
    if process.returncode == 0:
        sys.exit(f"A run that received {signum.name} exited with status 0.")
    if is_early:
        return f"{signum.name} in start-up"
    is_writing = checkpoint.with_name(".last.ckpt.partial").exists()
    return f"{signum.name} in {'a write' if is_writing else 'training'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    rng = random.Random(0)
    # A shell starts background jobs with Ctrl-C ignored, and the runs would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with TemporaryDirectory() as directory:
        reference, resumed = Path(directory, "reference"), Path(directory, "resumed")
        print(Counter(interrupt_run(resumed, rng) for _ in range(parser.parse_args().kills)))
        for out in (reference, resumed):
            run_command("train", *TRAIN_OVERRIDES, f"out={out}", working_directory=out.parent)
        expected, actual = (
            load_generator(out / "generator.safetensors") for out in (reference, resumed)
        )
        has_same_weights = actual.compute_digest() == expected.compute_digest()
        has_same_losses = read_metric(resumed, "loss") == read_metric(reference, "loss")
    print(f"Same weights: {has_same_weights}. Same loss at every step: {has_same_losses}.")
    sys.exit(not (has_same_weights and has_same_losses))


if __name__ == "__main__":
    main()
