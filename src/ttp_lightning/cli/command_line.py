"""A command line split into Hydra's flags and the overrides, which may be given in any order."""

from argparse import HelpFormatter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from unittest.mock import patch

from hydra._internal.utils import get_args_parser

MULTIRUN_OVERRIDE = "hydra.mode=MULTIRUN"
# With one of these, Hydra prints information and runs no job.
INFO_FLAGS = frozenset({"hydra_help", "cfg", "info", "shell_completion"})
CONFIG_FLAGS = ("config_path", "config_dir", "config_name")


@dataclass(frozen=True)
class CommandLine:
    """`flags` maps the argparse name of each given flag to its value, or to True if it has none."""

    flags: Mapping[str, str | bool]
    overrides: Sequence[str]

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Self:
        """Parse `arguments` with Hydra's parser, which exits if a flag is invalid."""
        with patch_help_formatter():
            values = vars(get_args_parser().parse_intermixed_args(arguments))
        overrides = values.pop("overrides")
        flags = {name: value for name, value in values.items() if value}
        for name in ("config_path", "config_dir"):
            # Hydra would resolve a relative --config-path inside the installed package.
            if name in flags and "://" not in flags[name]:
                flags[name] = str(Path(flags[name]).expanduser().absolute())
        if MULTIRUN_OVERRIDE in overrides and INFO_FLAGS.isdisjoint(flags):
            flags["multirun"] = True
        return cls(flags, [override for override in overrides if override != MULTIRUN_OVERRIDE])

    @property
    def is_sweep(self) -> bool:
        return "multirun" in self.flags

    @property
    def runs_jobs(self) -> bool:
        return INFO_FLAGS.isdisjoint(self.flags)

    def format_config_flags(self) -> list[str]:
        """Return the flags that a subprocess needs to find the same config files."""
        return [self._format_flag(name) for name in CONFIG_FLAGS if name in self.flags]

    def format_arguments(self) -> list[str]:
        """Return the flags followed by the overrides, which Hydra needs to be contiguous."""
        return [*map(self._format_flag, self.flags), *self.overrides]

    def _format_flag(self, name: str) -> str:
        flag, value = f"--{name.replace('_', '-')}", self.flags[name]
        return flag if value is True else f"{flag}={value}"


@contextmanager
def patch_help_formatter() -> Iterator[None]:
    """Let Hydra 1.3 build its parser, in which the help of --shell-completion is not a string.

    From Python 3.14 on, argparse would raise "ValueError: badly formed help string".
    """
    with patch.object(HelpFormatter, "_get_help_string", lambda _, action: str(action.help)):
        yield
