"""Recognizing the images that this package's commands wrote, so that none is read as input."""

import re
from collections.abc import Collection
from pathlib import Path

from ttp_lightning.core.files import CONFIG_FILE, WRITTEN_LIST_FILE
from ttp_lightning.data.decoding import SUFFIXES

COMMAND_OUTPUTS = {"generate": ("adversarial", "clean"), "train": ("curves.png", "samples.png")}
GALLERY_IMAGE = re.compile(r"[0-9a-f]{12}\.png")
REPORT_PLOT = re.compile(r".+-(bars|heatmap|budgets)\.png")
RESULT_FILES = ("results.jsonl", "report.html", WRITTEN_LIST_FILE)
WANDB_RUN = re.compile(r"(offline-)?run-\d{8}_\d{6}-.+|latest-run")


def find_outputs(directory: Path, names: Collection[str]) -> set[str]:
    """Return the entries of `directory`, among `names`, that a command wrote.

    A name alone is no evidence: users have directories called `clean` and `gallery` too.
    """
    outputs: set[str] = set()
    if WRITTEN_LIST_FILE in names:
        outputs.update(_read_lines(directory / WRITTEN_LIST_FILE))
    # A copy made with a shell wildcard lacks that hidden file.
    elif "report.html" in names:
        outputs.update(filter(REPORT_PLOT.fullmatch, names))
    if CONFIG_FILE in names:
        lines = _read_lines(directory / CONFIG_FILE)
        for command, command_outputs in COMMAND_OUTPUTS.items():
            if f"command: {command}" in lines and "resolved:" in lines:
                outputs.update(command_outputs)
    if directory.name == "gallery" and any(
        (directory.parent / name).exists() for name in RESULT_FILES
    ):
        outputs.update(filter(GALLERY_IMAGE.fullmatch, names))
    if directory.name == "wandb":
        outputs.update(filter(WANDB_RUN.fullmatch, names))
    return outputs


def find_outputs_below(root: Path, directory: Path, names: Collection[str]) -> set[str]:
    """Like `find_outputs`, for a walk from `root`, which the user named and may be an output."""
    outputs = find_outputs(directory, names)
    if directory != root:
        # A link can enter an output directory without passing through its parent.
        is_output = _is_pair_directory(directory) or _is_transferattack_output(directory, names)
        return set(names) if is_output else outputs
    is_gallery = directory.name == "gallery" and all(
        name in outputs for name in names if name.lower().endswith(SUFFIXES)
    )
    return set() if is_gallery else outputs


def _is_pair_directory(directory: Path) -> bool:
    return (
        directory.name in COMMAND_OUTPUTS["generate"]
        and (directory.parent / CONFIG_FILE).is_file()
        and directory.name in find_outputs(directory.parent, [CONFIG_FILE])
    )


def _is_transferattack_output(directory: Path, names: Collection[str]) -> bool:
    """In that layout, the adversarial images are directly beside config.yaml."""
    required_lines = {"command: generate", "layout: transferattack"}
    return CONFIG_FILE in names and required_lines <= set(_read_lines(directory / CONFIG_FILE))


def _read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8", errors="replace").splitlines()
