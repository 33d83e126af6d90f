"""The preprocessing and the cache key of target outputs."""

import copy
import os
from pathlib import Path

import pytest
import torch
from PIL import Image

from tests.factories import load_image, save_image
from tests.unit.source_files import load_card
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.data.folders import read_folder
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.training.target_outputs import compute_target_outputs, precompute_target_data


def test_compute_target_outputs_does_not_resample_images_of_the_input_size(tmp_path):
    model, image = load_card(tmp_path), load_image("astronaut.png").resize((32, 32))
    image.save(tmp_path / "target.png")
    (outputs,), _ = compute_target_outputs(Ensemble([model]), read_folder(tmp_path, "data.target"))
    corner = torch.tensor(image.getpixel((0, 0))) / 255
    torch.testing.assert_close(outputs[0], corner - corner.mean())


@pytest.mark.slow
def test_precompute_target_data_recomputes_for_other_preprocessing_or_pixels(tmp_path, resnet18):
    def compute_outputs(model):
        images = read_folder(tmp_path, "data.target")
        return precompute_target_data(
            Ensemble([model]), images, None, Hardware.select("fp32", "cpu")
        )[0][0]

    path = save_image("coffee.png", Path(tmp_path, "target.bmp"))
    original, status = compute_outputs(resnet18), path.stat()
    rescaled = copy.deepcopy(resnet18)
    rescaled.std *= 2
    assert not torch.equal(compute_outputs(rescaled), original)
    Image.open(path).rotate(180).save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not torch.equal(compute_outputs(resnet18), original)
