"""Per-image outcomes of a record, for statistics that pair the images of several records."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ttp_lightning.attacks.aim import NO_LABEL
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import create_directory_lock, write_text
from ttp_lightning.evaluation.counts import BatchPredictions
from ttp_lightning.storage.records import Record

OUTCOMES_DIRECTORY = "outcomes"


class Outcome(NamedTuple):
    """The class indices of one image. `noisy` is None without the noise control."""

    label: int | None
    target: int
    clean: int
    attacked: int
    noisy: int | None

    @property
    def is_hit(self) -> bool:
        return self.attacked == self.target

    @property
    def is_eligible(self) -> bool:
        """Whether the gate counts the image: its clean prediction is not the target."""
        return self.clean != self.target


def list_outcomes(predictions: BatchPredictions) -> list[Outcome]:
    """Return the outcome of each image in the batch."""
    labels = [None if label == NO_LABEL else label for label in predictions.labels.tolist()]
    targets = torch.as_tensor(predictions.target).expand(len(labels)).tolist()
    noisy = [None] * len(labels) if predictions.noisy is None else predictions.noisy.tolist()
    clean, attacked = predictions.clean.tolist(), predictions.attacked.tolist()
    return list(map(Outcome, labels, targets, clean, attacked, noisy))


def list_outcome_rows(predictions: BatchPredictions, image_names: Sequence[str]) -> list[list[Any]]:
    """Return the stored form of the batch's outcomes: each image's name, then its fields."""
    pairs = zip(image_names, list_outcomes(predictions), strict=True)
    return [[name, *outcome] for name, outcome in pairs]


def get_outcomes_path(output_directory: Path, record: Record) -> Path:
    """Return the file of `record`. Its identity determines the outcomes."""
    return output_directory / OUTCOMES_DIRECTORY / f"{record.identity}.json"


def save_outcomes(output_directory: Path, record: Record, rows: list[list[Any]]) -> None:
    """Write `rows` from `list_outcome_rows`."""
    with create_directory_lock(output_directory):
        write_text(get_outcomes_path(output_directory, record), json.dumps(rows))


def read_outcomes(output_directory: Path, record: Record) -> dict[str, Outcome]:
    """Return the outcomes by image name. They need `OutputOptions(outcomes=True)`."""
    path = get_outcomes_path(output_directory, record)
    try:
        return {name: Outcome(*fields) for name, *fields in json.loads(path.read_bytes())}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged. Delete it, and it is measured again.") from error
