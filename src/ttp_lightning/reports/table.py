"""A table of percentages, independent of its output format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import mean, stdev
from typing import Self

from ttp_lightning.core.statistics import compute_wilson_interval
from ttp_lightning.reports.conditions import get_seed, group_by
from ttp_lightning.storage.records import Record

WHITE_BOX_MARKS = {True: "*", False: "", None: "?"}
PARTIAL_MARK = "†"
MISSING_SEEDS_MARK = "‡"
SEEDS_HEADING = "Seeds"
MARK_NOTES = {
    "*": "* white-box: this model is one of the attack's surrogates.",
    "?": "? the generator file does not name its surrogate: pass discriminator= to evaluate.",
    PARTIAL_MARK: f"{PARTIAL_MARK} the mean of fewer targets than the rest of the table.",
    MISSING_SEEDS_MARK: f"{MISSING_SEEDS_MARK} some seeds lack this cell or one of its targets, "
    "and are omitted. If all do, each target's seeds are averaged first.",
}
STD_NOTE = "± is the sample standard deviation over seeds of each seed's mean over targets."


@dataclass(frozen=True)
class Cell:
    """One percentage. `value` is None if it was not measured, and `paper` is the published value.

    `row` maps headings to this row's labels. `n` counts the images scored, over all `targets` and
    seeds. `low` and `high` bound a 95% interval for the sampling of images. `std` is the sample
    standard deviation over `seed_count` seeds. A cell that `is_reference` has only `paper`.
    """

    row: Mapping[str, str]
    column: str
    value: float | None = None
    paper: float | None = None
    white_box: bool | None = False
    n: int = 0
    targets: int = 0
    is_partial: bool = False
    low: float | None = None
    high: float | None = None
    std: float | None = None
    seed_count: int = 0
    has_missing_seeds: bool = False
    is_reference: bool = False

    @classmethod
    def from_rates(
        cls,
        row: Mapping[str, str],
        column: str,
        records: Sequence[Record],
        expected_target_count: int,
        paper: float | None = None,
        expected_seed_count: int = 1,
    ) -> Self:
        """Return the mean rate of `records`, one for each target and seed.

        Targets have equal weights, as in the paper. They differ far more than seeds do, so a seed
        that lacks a target is omitted: its mean would not be comparable with the other seeds'.
        """
        if not records:
            return cls(row, column, paper=paper)
        target_count = len({record.target for record in records})
        seeds = [each for each in group_by(records, get_seed).values() if len(each) == target_count]
        records = [record for each in seeds for record in each] or records
        by_target = group_by(records, lambda record: record.target).values()
        rate = mean(mean(record.rate for record in each) for each in by_target)
        seed_rates = [mean(record.rate for record in each) for each in seeds]
        n = sum(record.n for record in records)
        # Targets and seeds may all be scored on the same images, so each image counts once.
        low, high = compute_wilson_interval(rate / 100 * n / len(records), n / len(records))
        return cls(
            row,
            column,
            rate,
            paper,
            white_box=records[0].white_box,
            n=n,
            targets=target_count,
            is_partial=target_count < expected_target_count,
            low=low,
            high=high,
            std=stdev(seed_rates) if len(seed_rates) > 1 else None,
            seed_count=len(seeds),
            has_missing_seeds=len(seeds) < expected_seed_count,
        )

    @property
    def marks(self) -> str:
        omissions = PARTIAL_MARK * self.is_partial + MISSING_SEEDS_MARK * self.has_missing_seeds
        return WHITE_BOX_MARKS[self.white_box] + omissions

    def __str__(self) -> str:
        spread = "" if self.std is None else f" ± {self.std:.1f}"
        measured = "missing" if self.value is None else f"{self.value:.1f}{spread}{self.marks}"
        published = "" if self.paper is None else f" ({self.paper:g})"
        return published.lstrip() if self.is_reference else measured + published


@dataclass(frozen=True)
class Table:
    """Cells in any order of rows and columns. `name` is the stem of the table's files.

    `colors` maps the Source and Attack labels of a row to its color in plots. `errors` explain
    missing cells. They may name local paths, so a caption omits them.
    """

    name: str
    title: str
    cells: Sequence[Cell]
    notes: Sequence[str] = field(default_factory=list)
    colors: Mapping[tuple[str, str], str] = field(default_factory=dict)
    errors: Sequence[str] = field(default_factory=list)

    @property
    def headings(self) -> list[str]:
        return list(dict.fromkeys(heading for cell in self.cells for heading in cell.row))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(cell.column for cell in self.cells))

    @property
    def all_notes(self) -> list[str]:
        used_marks = "".join(cell.marks for cell in self.cells)
        mark_notes = [note for mark, note in MARK_NOTES.items() if mark in used_marks]
        has_std = any(cell.std is not None for cell in self.cells)
        return [*([STD_NOTE] if has_std else []), *mark_notes, *self.notes]

    def group_by_row(self) -> dict[tuple[str, ...], dict[str, Cell]]:
        """Return the cells by row labels, and then by column."""
        rows: dict[tuple[str, ...], dict[str, Cell]] = {}
        headings = self.headings
        for cell in self.cells:
            labels = tuple(cell.row.get(heading, "") for heading in headings)
            rows.setdefault(labels, {})[cell.column] = cell
        return rows

    def format_grid(self) -> list[list[str]]:
        """Return the header and each row as lists of strings."""
        columns = self.columns
        body = [
            [*labels, *(str(cells.get(column, "")) for column in columns)]
            for labels, cells in self.group_by_row().items()
        ]
        return [[*self.headings, *columns], *body]
