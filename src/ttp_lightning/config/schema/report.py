"""The options of `report`."""

from omegaconf import MISSING
from pydantic.dataclasses import dataclass

from ttp_lightning.config.fields import (
    SCHEMA_CONFIG,
    Text,
    TextList,
    declare_option,
)


@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class ReportSettings:
    """Convert stored results to tables and plots.

    python -m ttp_lightning.report results=outputs/evaluation out=report/
    """

    results: TextList = declare_option(
        MISSING, "results.jsonl files, or directories to search", quoted=True, example="outputs/"
    )
    out: Text = declare_option(
        "outputs/report",
        "The directory of report.html, the plots and the tables. Outdated ones from an earlier "
        "report are removed",
        quoted=True,
    )
