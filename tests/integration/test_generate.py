import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import ExifTags, Image

from tests.factories import SMALL_OVERRIDES, load_image, read_csv_rows, read_pixel_array, save_image
from ttp_lightning.storage.generator_file import save_generator
from ttp_lightning.storage.generator_loading import load_generator


@pytest.fixture
def run_generate(run_command, saturated_generator):
    return lambda *options: run_command("generate", f"generator={saturated_generator}", *options)


@pytest.mark.parametrize(("options", "eps"), [((), 16), (("eps=3",), 3)])
def test_generate_writes_files_within_budget(run_generate, imagenet, options, eps):
    run_generate(f"images={imagenet}/val", "out=pairs", *options)
    rows = read_csv_rows("pairs/manifest.csv")
    assert len(rows) == 6
    for row in rows:
        relative_path = Path(row["source"]).relative_to(imagenet / "val").with_suffix(".png")
        assert (row["adversarial"], row["clean"]) == (
            f"adversarial/{relative_path}",
            f"clean/{relative_path}",
        )
        perturbation = read_pixel_array(Path("pairs", row["adversarial"])) - read_pixel_array(
            Path("pairs", row["clean"])
        )
        assert perturbation.shape == (224, 224, 3)
        assert (perturbation.min(), perturbation.max(), int(row["max_change"])) == (-eps, eps, eps)


def test_generate_with_crop_none_keeps_every_pixel(run_generate):
    Path("images").mkdir()
    original = load_image("chelsea.png").crop((0, 0, 299, 123))
    original.save("images/cat.png")
    run_generate("images=images", "crop=none", "out=pairs")
    assert np.array_equal(read_pixel_array("pairs/clean/cat.png"), original)
    assert np.abs(read_pixel_array("pairs/adversarial/cat.png") - original).max() == 16


def test_generate_handles_colliding_and_formula_like_names(run_generate):
    for name in ("a.jpg", "a.png", "b.JPG", "=1+1, é [x].webp", "._a.jpg"):
        save_image("coins.png", Path("in (1)", name))
    Path("in (1)/broken.png").touch()
    result = run_generate("images=in (1)", "out=2024")
    written_names = sorted(path.name for path in Path("2024/adversarial").iterdir())
    assert written_names == ["=1+1, é [x].png", "a.jpg.png", "a.png.png", "b.png"]
    assert not any(
        value.startswith("=")
        for row in read_csv_rows("2024/manifest.csv")
        for value in row.values()
    )
    assert "broken.png" in result.stderr
    assert "1 could not be read" in result.stdout


@pytest.mark.parametrize("out", [(), ("out=pairs",)])
def test_generate_skips_own_output_files(run_generate, out):
    save_image("coins.png", Path("coins.jpg"))
    for _ in range(2):
        assert "Wrote 1 pair " in run_generate("images=.", *out).stdout


def test_generate_rejects_directory_with_other_budget(
    run_generate, run_failing_command, saturated_generator
):
    save_image("coins.png", Path("images/coins.jpg"))
    run_generate("images=images", "out=pairs")
    original_bytes = Path("pairs/adversarial/coins.png").read_bytes()
    options = (f"generator={saturated_generator}", "images=images", "out=pairs", "eps=4")
    assert "other settings" in run_failing_command("generate", *options)
    assert Path("pairs/adversarial/coins.png").read_bytes() == original_bytes


def test_generate_rewrites_only_missing_or_changed_pairs(run_command, saturated_generator):
    for name in "abc":
        save_image("coins.png", Path(f"images/{name}.jpg"))
    options = (f"generator={saturated_generator}", "images=images", "out=out")
    run_command("generate", *options)
    rows, original_mtime = (
        read_csv_rows("out/manifest.csv"),
        Path("out/clean/a.png").stat().st_mtime_ns,
    )
    # Simulate a killed process, and then replace one source image.
    Path("out/manifest.csv").unlink()
    Path("out/.journal").write_bytes(Path("out/.journal").read_bytes()[:-9])
    save_image("camera.png", Path("images/b.jpg"))
    assert "3 pairs to out, of which 1 were there" in run_command("generate", *options).stdout
    assert read_csv_rows("out/manifest.csv") == rows
    assert Path("out/clean/a.png").stat().st_mtime_ns == original_mtime
    assert (read_pixel_array("out/clean/a.png") != read_pixel_array("out/clean/b.png")).any()


@pytest.fixture
def small_generator(saturated_generator, tmp_path):
    trained = replace(load_generator(saturated_generator), training={"scoring_size": 96})
    save_generator(trained, path := tmp_path / "small.safetensors")
    return path


def test_generate_defaults_to_generator_size_without_resampling(run_command, small_generator):
    save_image("coins.png", Path("images/large.jpg"))
    (original := load_image("chelsea.png").resize((96, 96))).save("images/exact.png")
    run_command("generate", f"generator={small_generator}", "images=images", "out=pairs")
    assert read_pixel_array("pairs/adversarial/large.png").shape == (96, 96, 3)
    assert np.array_equal(read_pixel_array("pairs/clean/exact.png"), original)


@pytest.mark.parametrize("table", [None, "ImageId,TrueLabel\nILSVRC2012_val_00000001,286"])
def test_generate_writes_pixels_that_evaluate_scores(run_command, small_generator, table):
    Path("set/images").mkdir(parents=True)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    load_image("chelsea.png").save("set/images/ILSVRC2012_val_00000001.JPEG", exif=exif)
    if table:
        Path("set/images.csv").write_text(table)
    run_command(
        "generate", f"generator={small_generator}", "images=set", "out=pairs", "precision=fp32"
    )
    options = ("victims=resnet18", "data.val=set", "out=scores", "precision=fp32")
    run_command("evaluate", f"generators={small_generator}", *options)
    (gallery_path,) = Path("scores/gallery").iterdir()
    pair = [
        read_pixel_array(next(Path("pairs", name).rglob("*.png")))
        for name in ("clean", "adversarial")
    ]
    assert np.array_equal(np.hstack(pair), read_pixel_array(gallery_path))


def test_generate_rewrites_pairs_after_preprocessing_change(run_generate):
    source = save_image("coins.png", Path("set/images/a.png"))
    run_generate("images=set", "out=pairs")
    Path("set/images.csv").write_text("ImageId,TrueLabel\na,1")
    assert "already" not in run_generate("images=set", "out=pairs").stdout
    expected = Image.open(source).resize((224, 224), Image.Resampling.BILINEAR)
    assert np.array_equal(read_pixel_array("pairs/clean/images/a.png"), expected)


def test_generate_detects_source_replaced_with_same_signature(run_generate):
    Path("images").mkdir()
    for color in ("black", "white"):
        Image.new("RGB", (224, 224), color).save("images/a.bmp")
        os.utime("images/a.bmp", (0, 0))
        run_generate("images=images", "out=pairs")
    assert read_pixel_array("pairs/clean/a.png").min() == 255


def test_generate_deletes_pair_of_unreadable_source(run_generate):
    for name in "ab":
        save_image("coins.png", Path(f"images/{name}.jpg"))
    run_generate("images=images", "out=pairs")
    Path("images/b.jpg").write_text("truncated")
    run_generate("images=images", "out=pairs")
    assert [path.name for path in Path("pairs").glob("*/*.png")] == ["a.png"] * 2


def test_generate_keeps_stored_config_format(run_generate):
    """A directory is resumed only if these values equal those that its config.yaml holds."""
    save_image("coins.png", Path("images/a.jpg"))
    run_generate("images=images", "out=pairs")
    config, origin = yaml.safe_load(Path("pairs/config.yaml").read_text()), Path("images").resolve()
    digest = hashlib.sha256(json.dumps([str(origin), "a.jpg"]).encode()).hexdigest()[:12]
    assert config["crop"] == 224
    assert config["resolved"]["images"] == f"1 image in {origin} ({digest})"


def test_generate_defaults_to_training_size(run_command):
    run_command(
        "train", "target=555", *SMALL_OVERRIDES, "data.size=96", "trainer.max_steps=1", "out=run"
    )
    save_image("coins.png", Path("images/coins.jpg"))
    run_command("generate", "generator=run", "images=images", "out=pairs")
    assert read_pixel_array("pairs/adversarial/coins.png").shape == (96, 96, 3)
