from pathlib import Path

import pytest

from ttp_lightning.config.reference import REGENERATE_COMMAND, format_help, format_reference_page
from ttp_lightning.config.schema import COMMAND_SCHEMAS

REFERENCE_PATH = Path(__file__).parents[3] / "docs/options.md"


def test_reference_page_is_current():
    is_current = REFERENCE_PATH.read_text(encoding="utf-8") == format_reference_page()
    assert is_current, f"docs/options.md is outdated. Run: {REGENERATE_COMMAND}"


@pytest.mark.parametrize("command", COMMAND_SCHEMAS)
def test_help_lists_every_option(command):
    keys = {line.split()[0].partition(".")[0] for line in format_help(command).splitlines() if line}
    assert keys >= COMMAND_SCHEMAS[command].__dataclass_fields__.keys() - {"passed_on", "OVERLAYS"}
