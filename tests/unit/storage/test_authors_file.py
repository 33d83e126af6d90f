"""Reading the authors' netG_*.pth files."""

import pytest
import torch

from tests.authors_layout import compute_reference_output, create_authors_weights
from tests.factories import load_image_batch
from ttp_lightning.core.errors import NotTrusted
from ttp_lightning.storage.generator_loading import load_generator


@pytest.fixture(scope="module")
def weights():
    return create_authors_weights()


@pytest.mark.parametrize("prefix", ["", "module."])
def test_load_generator_matches_authors_network(tmp_path, weights, prefix):
    torch.save({prefix + k: v for k, v in weights.items()}, tmp_path / "any.pth")
    generator = load_generator(tmp_path / "any.pth").perturber.generator
    images = load_image_batch("chelsea.png", size=32)
    expected = compute_reference_output(weights, images)
    assert expected.std() > 0.01
    torch.testing.assert_close(generator(images), expected, atol=1e-4, rtol=0)


def test_load_generator_reads_legacy_training_checkpoint_if_trusted(tmp_path, weights):
    path = tmp_path / "netG_res50_IN_19_555.pth"
    content = {"epoch": 3, "netG": {f"module.{key}": value for key, value in weights.items()}}
    torch.save(content, path, _use_new_zipfile_serialization=False)
    with pytest.raises(NotTrusted, match=r"before 1\.6"):
        load_generator(path, trust="false")
    generator = load_generator(path, trust=[path]).perturber.generator
    assert torch.equal(generator.state_dict()["stem.0.weight"], weights["block1.1.weight"])


@pytest.mark.parametrize(
    ("name", "target", "models"),
    [
        ("netG_res50_IN_19_555.pth", 555, ["resnet50"]),
        ("netG_resnet50_19_24.pth", 24, ["resnet50"]),
        ("netG_vgg19_bn_IN_19_701.pth", 701, ["vgg19_bn"]),
        ("netG_dense121_IN_19_99 (1).pth", 99, ["densenet121"]),
        ("netG_mystery_3_99.pth", 99, []),
    ],
)
def test_load_generator_parses_settings_from_file_name(tmp_path, weights, name, target, models):
    torch.save(weights, tmp_path / name)
    trained = load_generator(tmp_path / name)
    assert (trained.target.index, trained.budget.levels) == (target, 16)
    assert trained.discriminators == tuple(f"{model}.tv_in1k" for model in models)
