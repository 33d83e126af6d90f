"""Composing the config of `train` or of an attack from a row and the user's overrides."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

from hydra import compose
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from ttp_lightning.cli.arguments import quote_text
from ttp_lightning.config.schema import ReproduceSettings, TrainSettings, read_settings
from ttp_lightning.config.search_path import list_user_search_paths
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.errors import Unavailable, UserError, format_error
from ttp_lightning.reproduction.experiment import Row

PAPER_METHOD = "ttp"
REPLACEABLE_METHODS = (PAPER_METHOD, "ttp_multi")
UNDEFINED = object()


@dataclass(frozen=True)
class TrainArguments:
    """The arguments of one `train` job.

    `overrides` are Hydra's syntax, as the row and the user wrote them. `values` maps dotted keys to
    parsed values, which are applied afterwards so that a row's jobs need only one `compose` call.
    """

    overrides: tuple[str, ...]
    values: Mapping[str, object]

    def replace_values(self, **values: object) -> Self:
        """Return a copy with `values` set."""
        return replace(self, values={**self.values, **values})

    def build_settings(self) -> TrainSettings:
        """Return the settings that `train` would parse from `format_argv()`."""
        config = deepcopy(_compose_config("train", self.overrides))
        for key, value in self.values.items():
            OmegaConf.update(config, key, value)
        return read_settings(config, TrainSettings)

    def format_argv(self) -> list[str]:
        """Return the command-line arguments, for a job that runs in a subprocess."""
        return [*self.overrides, *(f"{k}={_format_value(v)}" for k, v in self.values.items())]


class RowComposer:
    """Applies each override of the user, such as `attack.steps=5`, to the rows that have its key.

    `unused_overrides` lists those that no row has matched yet.
    """

    def __init__(self, settings: ReproduceSettings) -> None:
        self.settings = settings
        self.unused_overrides = list(settings.overrides)
        # Neither `compose` nor a `train` subprocess inherits all of the job's search path.
        paths = list_user_search_paths()
        self._search_path = (f"hydra.searchpath={_format_value(paths)}",) if paths else ()

    def get_method(self, row: Row) -> str | None:
        """Return the method of `row`. The user's `method=` replaces no baseline or ablation."""
        is_replaceable = row.method in REPLACEABLE_METHODS
        return (self.settings.method or row.method) if is_replaceable else row.method

    def compose_attack(self, row: Row) -> dict[str, Any]:
        """Return the `attack` config of `evaluate` for `row`."""
        row_overrides = (*self._search_path, f"attack={row.attack}", *row.options)
        defaults = _compose_config("evaluate", row_overrides)
        user_overrides = self._select_overrides(defaults, for_attack=True)
        config = _compose_config("evaluate", (*row_overrides, *user_overrides))
        attack = OmegaConf.to_container(config.attack, resolve=True)
        assert isinstance(attack, dict)
        return {str(key): value for key, value in attack.items()}

    def compose_training(self, row: Row, budget: Budget) -> TrainArguments:
        """Return the arguments of `train` for `row` at `budget`, without `target` and `out`."""
        settings, data = self.settings, self.settings.data
        selector = f"preset={row.preset}" if row.preset else f"method={self.get_method(row)}"
        defaults = _compose_config("train", (*self._search_path, selector))
        user_overrides = self._select_overrides(defaults, for_attack=False)
        if row.paintings and data.paintings is None:
            raise Unavailable("This row trains on paintings. Add data.paintings=DIR.")
        values = {
            "discriminator": row.surrogates,
            "data.root": data.root,
            "data.source": data.paintings if row.paintings else data.source,
            "data.target": data.target,
            "data.val": data.val,
            "seed": settings.seed,
            "precision": settings.precision,
            "trust": settings.trust,
            "trainer.accelerator": settings.device,
            "victims": [],
            # A method that sets train_eps uses one generator for every budget.
            "eps": budget.levels if defaults.method.train_eps is None else None,
        }
        user_keys = set(map(_get_key, user_overrides))
        return TrainArguments(
            (*self._search_path, selector, *row.options, *user_overrides),
            {k: v for k, v in values.items() if v is not None and k not in user_keys},
        )

    def _select_overrides(self, config: DictConfig, *, for_attack: bool) -> list[str]:
        """Return the user's overrides that add a key, or whose key is in `config`."""
        selected = [
            override
            for override in self.settings.overrides
            if _get_key(override).startswith("attack.") == for_attack
            and (override.startswith("+") or _has_key(config, _get_key(override)))
        ]
        self.unused_overrides = [o for o in self.unused_overrides if o not in selected]
        return selected


def _get_key(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def _has_key(config: DictConfig, key: str) -> bool:
    return OmegaConf.select(config, key, default=UNDEFINED) is not UNDEFINED


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    return quote_text(value) if isinstance(value, str) else str(value)


@cache
def _compose_config(command: str, overrides: tuple[str, ...]) -> DictConfig:
    try:
        return compose(command, list(overrides))
    except HydraException as error:
        raise UserError(f"An option of {command} is invalid: {format_error(error)}") from error
