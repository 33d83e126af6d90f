"""Decoding, resizing and cropping."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from tests.factories import load_image
from ttp_lightning.data.decoding import UnreadableImage, crop_center, fit_image, read_image
from ttp_lightning.data.folders import read_folder

RGB_IMAGE = load_image("chelsea.png")
GRAY_IMAGE = RGB_IMAGE.convert("L")


def encode_png(bit_depth, color_type, row, transparency=b""):
    """Return a PNG of 2×1 pixels. Pillow cannot write these depths."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", 2, 1, bit_depth, color_type, 0, 0, 0),
        **({b"tRNS": transparency} if transparency else {}),
        b"IDAT": zlib.compress(b"\0" + row),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )


def test_crop_center_matches_paper_preprocessing():
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.PILToTensor()]
    assert torch.equal(crop_center(RGB_IMAGE, 224), transforms.Compose(steps)(RGB_IMAGE))


@pytest.mark.parametrize(
    ("image_size", "crop", "steps"),
    [
        ((96, 96), "auto", []),
        ((96, 96), "resize", []),
        ((96, 96), "center", [transforms.Resize(110), transforms.CenterCrop(96)]),
        ((150, 96), "auto", [transforms.Resize(110), transforms.CenterCrop(96)]),
        ((150, 96), "resize", [transforms.Resize((96, 96))]),
    ],
)
def test_fit_image_matches_torchvision(image_size, crop, steps):
    image = RGB_IMAGE.resize(image_size)
    expected = transforms.Compose([*steps, transforms.PILToTensor()])(image)
    assert torch.equal(fit_image(image, 96, crop), expected)


@pytest.mark.parametrize(
    ("image", "image_format", "expected"),
    [
        (RGB_IMAGE, "PNG", RGB_IMAGE),
        (RGB_IMAGE.convert("RGBA"), "PNG", RGB_IMAGE),
        (RGB_IMAGE.convert("CMYK"), "TIFF", RGB_IMAGE),
        (GRAY_IMAGE, "PNG", GRAY_IMAGE),
        (GRAY_IMAGE.convert("P"), "GIF", GRAY_IMAGE),
        (Image.fromarray(np.asarray(GRAY_IMAGE).astype(np.uint16) * 257), "PNG", GRAY_IMAGE),
    ],
    ids=["png", "alpha", "cmyk", "gray", "palette", "16-bit"],
)
def test_read_image_decodes_by_content_not_suffix(tmp_path, image, image_format, expected):
    image.save(tmp_path / "image.JPEG", image_format)
    actual = read_image(tmp_path / "image.JPEG", apply_exif=True)
    assert np.array_equal(actual, expected.convert("RGB"))


def test_exif_orientation_applies_only_outside_wnid_directories(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for directory in ("holiday", "n02123045"):
        (tmp_path / directory).mkdir()
        RGB_IMAGE.save(tmp_path / directory / "cat.jpg", exif=exif)
    sizes = [sample.open().size for sample in read_folder(tmp_path, "images").samples]
    assert sizes == [RGB_IMAGE.size[::-1], RGB_IMAGE.size]


def test_read_image_rejects_truncated_file(tmp_path):
    RGB_IMAGE.save(path := tmp_path / "cat.jpg")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(UnreadableImage, match=r"cat\.jpg.*truncated"):
        read_image(path, apply_exif=True)


@pytest.mark.parametrize("size", [(9000, 9000), (1, 500)])
def test_read_image_rejects_size_over_limit(tmp_path, size):
    Image.new("1", size).save(tmp_path / "large.png")
    with pytest.raises(UnreadableImage, match="limit"):
        read_image(tmp_path / "large.png", apply_exif=True)


@pytest.mark.parametrize(
    ("bit_depth", "color_type", "row", "transparency"),
    [
        (2, 0, "10", "0001"),
        (4, 0, "03", "0003"),
        (8, 0, "00 07", "0007"),
        (16, 0, "0000 0001", "0001"),
        (8, 2, "000000 010203", "0001 0002 0003"),
        (16, 2, "000000000000 120034005600", "1200 3400 5600"),
        (8, 4, "00ff 0000", ""),
        (16, 4, "0000ffff 00000000", ""),
        (16, 6, "000000000000ffff 0000000000000000", ""),
    ],
)
def test_read_image_composites_every_png_depth(tmp_path, bit_depth, color_type, row, transparency):
    content = encode_png(bit_depth, color_type, bytes.fromhex(row), bytes.fromhex(transparency))
    (tmp_path / "a.png").write_bytes(content)
    actual = read_image(tmp_path / "a.png", apply_exif=True)
    assert np.asarray(actual).tolist() == [[[0, 0, 0], [255, 255, 255]]]


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("RGBA", "png"),
        ("RGBA", "webp"),
        ("RGBA", "tiff"),
        ("LA", "tiff"),
        ("P", "png"),
        ("RGBA", "gif"),
    ],
)
def test_read_image_composites_black_shape_on_white(tmp_path, mode, suffix):
    image = Image.new("RGBA", (2, 1), (0, 0, 0, 0))
    image.putpixel((0, 0), (0, 0, 0, 255))
    image.convert(mode).save(tmp_path / f"a.{suffix}", lossless=True)
    actual = read_image(tmp_path / f"a.{suffix}", apply_exif=True)
    assert np.asarray(actual).tolist() == [[[0, 0, 0], [255, 255, 255]]]


@given(st.tuples(*[st.integers(0, 255)] * 4))
def test_read_image_blends_partial_alpha(color):
    Image.new("RGBA", (1, 1), color).save(content := io.BytesIO(), "PNG")
    *channels, alpha = color
    expected = [(channel * alpha + 255 * (255 - alpha)) / 255 for channel in channels]
    actual = read_image(Path("a.png"), apply_exif=True, content=content).getpixel((0, 0))
    assert actual == pytest.approx(expected, abs=0.51)
