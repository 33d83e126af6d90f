"""The schema of an experiment file: what to train and score, and the published values."""

from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ttp_lightning.config.loading import get_experiments_directory
from ttp_lightning.core.errors import UserError, format_error

CHOICES = {
    "layout": ("victims", "targets", "accuracy"),
    "protocol": ("all_source", "subset_source"),
    "crop": ("auto", "center", "resize"),
    "plot": (None, "bars", "heatmap", "lines"),
}
# The key is eps, victim, defense and target index. The index is None for a mean over targets.
PaperValues = dict[tuple[int, str, str, int | None], float | None]


@dataclass
class Row:
    """One attack: exactly one of `method`, `preset` and `attack`, with the overrides `options`.

    `paper` lists the published values by budget, then victim, then defense, and then by target if
    the layout is `targets`. Nested lists are flattened. A `published` row has only these values.
    """

    label: str
    discriminator: Any = "resnet50"
    method: str | None = None
    preset: str | None = None
    attack: str | None = None
    options: list[str] = field(default_factory=list)
    paintings: bool = False
    target: Any = None
    victims: list[str] | None = None
    paper: list[Any] = field(default_factory=list)
    published: bool = False

    def __post_init__(self) -> None:
        if [self.method, self.preset, self.attack, self.published or None].count(None) != 3:
            raise UserError(
                f"The row '{self.label}' needs one of method, preset, attack and published."
            )

    @property
    def surrogates(self) -> list[str]:
        """`discriminator` as a list of names."""
        names = self.discriminator
        return list(map(str, names if isinstance(names, list) else filter(None, [names])))


@dataclass
class Preprocessing:
    """The values that replace a victim's own input size and normalization."""

    size: int | None = None
    mean: list[float] | None = None
    std: list[float] | None = None

    def __post_init__(self) -> None:
        has_channels = all(values is None or len(values) == 3 for values in (self.mean, self.std))
        if not has_channels or min([*(self.std or ()), 1 if self.size is None else self.size]) <= 0:
            raise UserError(
                "An experiment's preprocessing needs a positive size, three values of mean and "
                f"three positive values of std, not {self}."
            )


@dataclass
class Experiment:
    """The content of an experiment file. docs/reproducing.md describes each field."""

    title: str
    rows: list[Row]
    victims: list[str] = field(default_factory=list)
    defenses: list[str] = field(default_factory=lambda: ["none"])
    target: Any = "paper10"
    eps: list[int] = field(default_factory=lambda: [16])
    protocol: str = "all_source"
    layout: str = "victims"
    compared_with: dict[str, str] = field(default_factory=dict)
    plot: str | None = None
    gallery: bool = False
    inferred: str | None = None
    notes: list[str] = field(default_factory=list)
    reference: str = "the paper"
    image_count: int | None = None
    # The default of data.crop in evaluate, so that each command reuses the other's records.
    crop: str = "auto"
    preprocessing: dict[str, Preprocessing] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise UserError(f"An experiment's {name} is one of {', '.join(map(str, choices))}.")

    def get_target(self, row: Row) -> Any:
        """Return the `target` of `row`, or the experiment's if the row has none."""
        return self.target if row.target is None else row.target

    def get_victims(self, row: Row) -> list[str]:
        """Return the `victims` of `row`, or the experiment's if the row has none."""
        return self.victims if row.victims is None else row.victims

    def index_paper_values(
        self, row: Row, victims: list[str], targets: list[int | None]
    ) -> PaperValues:
        """Return `row.paper` by cell. `victims` and `targets` are the row's, already resolved."""
        target_keys = targets if self.layout == "targets" else [None]
        keys = list(product(self.eps, victims, self.defenses, target_keys))
        values = np.array(row.paper, dtype=object).flatten().tolist()
        are_numbers = all(isinstance(value, int | float | None) for value in values)
        if values and (len(values) != len(keys) or not are_numbers):
            raise UserError(f"The row '{row.label}' needs {len(keys)} numbers under paper.")
        return dict(zip(keys, values, strict=False))


def find_experiment_file(name: str) -> Path:
    """Return the bundled experiment called `name`, or else the file at the path `name`."""
    bundled = {path.stem: path for path in sorted(get_experiments_directory().glob("*.yaml"))}
    path = bundled.get(name, Path(name).expanduser())
    if not path.is_file():
        raise UserError(f"experiment={name} is unknown. Use a YAML file, or {', '.join(bundled)}.")
    return path


def read_experiment(path: Path) -> Experiment:
    """Parse and validate the YAML file at `path`."""
    try:
        content = OmegaConf.merge(Experiment, yaml.safe_load(path.read_bytes()))
        experiment = OmegaConf.to_object(content)
    except (yaml.YAMLError, OmegaConfBaseException, ValueError, TypeError) as error:
        raise UserError(f"{path} is not an experiment: {format_error(error)}") from error
    assert isinstance(experiment, Experiment)
    return experiment
