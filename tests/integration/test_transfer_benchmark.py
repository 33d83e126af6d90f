import subprocess
import sys
from pathlib import Path

from PIL import Image

from tests.unit.benchmarks.test_transfer_report import parse_table

ROOT = Path(__file__).parents[2]


def test_transfer_benchmark_trains_scores_and_draws(imagenet, tmp_path):
    options = ("--targets", "fire_truck", "--steps", "5", "--victims", "resnet18")
    argv = [sys.executable, "-m", "benchmarks.transfer", imagenet, *options, "--out", tmp_path]
    stdout = subprocess.run(argv, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    (means,) = parse_table(stdout.split("\n\n")[0])
    assert (means["resnet18"], means["resnet18, JPEG"]) == ("0.0", "0.0")
    # ResNet-50 takes 8.2 GFLOP at 224 pixels: a quarter of that, forward and backward, 20 times.
    assert means["TFLOP"] == "0.1"
    assert Image.open(tmp_path / "targets.jpg").height == 370
