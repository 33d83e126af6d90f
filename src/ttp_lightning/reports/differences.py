"""Describing each row of a table by the settings in which it differs from the other rows."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ttp_lightning.reports.conditions import group_by
from ttp_lightning.reports.names import DisplayNames

# An attack's `variant`. A newer generator's has its training options, by dotted key, in `options`.
Settings = Mapping[str, Any]
DIGEST_KEYS = ("recipe", "surrogate", "fingerprint")
# With more differing options, as in an ablation, a value that most rows share is omitted.
MAX_REPEATED_OPTIONS = 3
SECTION_VALUE = "set"


def describe_differences(rows: Sequence[Settings], names: DisplayNames) -> list[str]:
    """Return a distinct label, such as `method.optimizer.lr=0.1`, for each distinct row."""
    summary_keys = [key for key in _list_differing_keys(rows) if key != "options"]
    option_differences = iter(
        _compare_options([row["options"] for row in rows if "options" in row])
    )
    differences = []
    for row in rows:
        options = next(option_differences) if "options" in row else {}
        summary = {key: row[key] for key in summary_keys if key in row and key not in DIGEST_KEYS}
        # The summary repeats a few options under a shorter key.
        for key in summary_keys:
            options.pop(f"trainer.{key}", None)
            options.pop(f"method.{key}", None)
        differences.append(summary | options)
    # Digests are unreadable, so they are shown only where nothing else differs.
    for indices in group_by(range(len(rows)), lambda index: str(differences[index])).values():
        for key in _list_differing_keys([rows[index] for index in indices]):
            for index in indices:
                if key != "options" and rows[index].get(key) is not None:
                    differences[index][key] = rows[index][key]
    return [
        ", ".join(f"{key}={_format_value(value, names)}" for key, value in difference.items())
        for difference in differences
    ]


def _list_differing_keys(rows: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for row in rows for key in row)
    return [key for key in keys if len({str(row.get(key)) for row in rows}) > 1]


def _compare_options(rows: Sequence[Settings]) -> list[dict[str, Any]]:
    """Return each row's values of the differing options.

    A section that some rows lack, such as a loss term, is one option: `set` or None.
    """
    entries = [{**dict.fromkeys(_list_sections(row), SECTION_VALUE), **row} for row in rows]
    differences: list[dict[str, Any]] = [{} for _ in rows]
    for key in sorted(_list_differing_keys(entries)):
        values = {
            index: entry.get(key)
            for index, entry in enumerate(entries)
            if all(entry.get(parent) == SECTION_VALUE for parent in _list_parents(key))
        }
        if len(set(map(str, values.values()))) > 1:
            for index, value in values.items():
                differences[index][key] = value
    if len({key for difference in differences for key in difference}) <= MAX_REPEATED_OPTIONS:
        return differences
    counts = Counter((key, str(value)) for each in differences for key, value in each.items())
    return [
        {key: value for key, value in each.items() if 2 * counts[key, str(value)] <= len(rows)}
        for each in differences
    ]


def _list_parents(key: str) -> list[str]:
    """Return the sections above `key`, except the top level, which is never removed."""
    parts = key.split(".")
    return [".".join(parts[:length]) for length in range(2, len(parts))]


def _list_sections(options: Settings) -> set[str]:
    return {parent for key in options for parent in _list_parents(key)}


def _format_value(value: object, names: DisplayNames) -> str:
    """Return `value` as it is written in an override."""
    if isinstance(value, str):
        return names.format_path(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(_format_value(item, names) for item in value)}]"
    return json.dumps(value, default=str)
