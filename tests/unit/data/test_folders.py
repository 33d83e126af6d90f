"""Which files below a directory are input images."""

import pytest

from tests.datasets import create_files, list_image_names
from tests.factories import save_image
from ttp_lightning.data.folders import read_folder


def test_read_folder_lists_linked_image_once(tmp_path):
    create_files(tmp_path, ["root/originals/a.jpg", "root/originals/b.jpg", "outside/c.jpg"])
    root = tmp_path / "root"
    (root / "alias").symlink_to("originals")
    (root / "a_link.jpg").symlink_to("originals/a.jpg")
    (root / "z_hard_link.jpg").hardlink_to(root / "originals/b.jpg")
    (root / "c.jpg").symlink_to("../outside/c.jpg")
    (root / "d.jpg").symlink_to("c.jpg")
    assert list_image_names(root) == ["c.jpg", "originals/a.jpg", "originals/b.jpg"]


def test_read_folder_follows_file_and_directory_links_once(tmp_path):
    image_path = save_image("coffee.png", tmp_path / "elsewhere/n01855672/a.JPEG")
    save_image("coffee.png", tmp_path / "root/album.jpg/b.png")
    (tmp_path / "root/c.jpg").symlink_to(image_path)
    (tmp_path / "root/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "root/loop").symlink_to(tmp_path / "root")
    actual = {
        sample.name: sample.wnid for sample in read_folder(tmp_path / "root", "images").samples
    }
    assert actual == {"album.jpg/b.png": None, "linked/n01855672/a.JPEG": "n01855672"}


@pytest.mark.parametrize("directory", ["n01855672", "goose", "99"])
def test_read_folder_keeps_link_that_carries_label(tmp_path, directory):
    create_files(tmp_path, ["a.jpg"])
    (tmp_path / directory).mkdir()
    (tmp_path / directory / "a.jpg").symlink_to("../a.jpg")
    assert list_image_names(tmp_path) == [f"{directory}/a.jpg"]


def test_read_folder_lists_broken_links_for_reader_to_report(tmp_path):
    (tmp_path / "a.jpg").symlink_to("missing")
    (tmp_path / "b.jpg").symlink_to("b.jpg")
    assert list_image_names(tmp_path) == ["a.jpg", "b.jpg"]


def test_read_folder_reads_user_files_named_like_outputs(tmp_path):
    names = ["adversarial/a.png", "clean/a.png", "curves.png", "gallery/0123456789ab.png"]
    create_files(tmp_path, [*names, "wandb/a.png"])
    (tmp_path / "config.yaml").write_text("command: generate\n")
    assert list_image_names(tmp_path) == [*names, "wandb/a.png"]


def test_read_folder_separates_user_images_from_outputs_in_one_gallery(tmp_path):
    create_files(tmp_path, ["results.jsonl", "gallery/0123456789ab.png", "gallery/cat.png"])
    create_files(tmp_path, ["wandb/run-20260101_120000-abc/files/media/images/samples_1.png"])
    assert list_image_names(tmp_path) == ["gallery/cat.png"]
    assert list_image_names(tmp_path / "gallery") == ["cat.png"]
