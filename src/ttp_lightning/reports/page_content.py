"""The content of report.html besides its tables and plots: headlines, details and examples."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ttp_lightning.core.statistics import compute_wilson_interval
from ttp_lightning.reports.conditions import SAMPLE_CHECK, SAMPLE_CHECK_NOTE, Conditions, group_by
from ttp_lightning.reports.console import format_image_count, format_percent
from ttp_lightning.reports.names import DisplayNames
from ttp_lightning.reports.results import Result
from ttp_lightning.storage.records import Record

MAX_WORST_TARGETS = 10
MAX_AFFECTED_CLASSES = 5
MAX_DETAIL_ROWS = 400
MAX_EXAMPLES = 12
ATTACK_DESCRIPTIONS = {
    True: "a white-box attack",
    False: "a black-box attack",
    None: "an attack with an unknown surrogate",
}
Row = dict[str, str]


class Example(NamedTuple):
    """`path` is a PNG of one image, clean and perturbed. The classes are a victim's outputs."""

    path: Path
    caption: str
    image_name: str
    clean_class: str
    attacked_class: str


class PageContent:
    """The page's sections, worst result first. Sample checks and noise are never a worst result.

    `setups` numbers the conditions of `results`, and is empty if they are all the same.
    """

    def __init__(self, results: Sequence[Result]) -> None:
        self.results = sorted(results, key=_get_severity_key)
        self.names = DisplayNames.from_records([result.record for result in results])
        self.attacks = [r for r in self.results if not (r.is_noise or r.record.sample_check)]
        conditions = dict.fromkeys(result.conditions for result in self.results)
        self.setups: dict[Conditions, str] = (
            {setup: str(index) for index, setup in enumerate(conditions, start=1)}
            if len(conditions) > 1
            else {}
        )

    def list_headlines(self) -> list[str]:
        """Return the worst result for each victim and setup."""
        measured = [result for result in self.results if not result.record.sample_check]
        if not measured:
            return [f"These results are a {SAMPLE_CHECK}. {SAMPLE_CHECK_NOTE}"]
        selected = _select_worst(measured)
        has_several_setups = len({result.conditions for result in selected}) > 1
        return [
            _format_headline(result) + (f" {result.conditions}" if has_several_setups else "")
            for result in selected
        ]

    def list_worst_targets(self) -> list[Row]:
        """Return the worst result for each target."""
        groups = group_by(self.attacks, lambda r: (r.record.target, r.record.target_name))
        return [self._describe_result(group[0]) for group in groups.values()][:MAX_WORST_TARGETS]

    def list_affected_classes(self) -> list[Row]:
        """Return the source classes most often classified as the target in each worst result."""
        return [
            {
                "Victim": _format_victim(result),
                **self._describe_setup(result),
                "Target": result.record.target_name,
                "Source class": str(entry["class"]),
                "Classified as the target": f"{entry['hits']} of {entry['n']}",
            }
            for result in _select_worst(self.attacks)
            for entry in (result.record.most_affected or [])[:MAX_AFFECTED_CLASSES]
        ]

    def list_details(self) -> list[Row]:
        """Return each result with its accuracies, noise control and perturbation size."""
        return [
            self._describe_result(result) | _describe_controls(result.record)
            for result in self.results[:MAX_DETAIL_ROWS]
        ]

    def list_examples(self, gallery_images: Mapping[str, Path]) -> list[Example]:
        """Return the `gallery_images` that these records name, and never another command's."""
        examples: dict[str, Example] = {}
        for result in self.results:
            record = result.record
            caption = (
                f"{result.attack_with_seed} with {_format_target(record, 'target ')} at "
                f"ε = {record.eps}, "
                f"classified by {_format_victim(result)}"
                + (f" ({SAMPLE_CHECK})" if record.sample_check else "")
            )
            for entry in record.examples or []:
                if (name := entry["picture"]) in gallery_images and name not in examples:
                    texts = (entry[key] for key in ("image", "clean", "attacked"))
                    examples[name] = Example(gallery_images[name], caption, *texts)
        return list(examples.values())[:MAX_EXAMPLES]

    def list_provenance(self) -> list[Row]:
        """Return each model, attack, dataset and library with its fingerprint or version."""
        records = [result.record for result in self.results]
        shorten = self.names.format_path
        entries = [
            *(
                ("Victim", self._format_victim_weights(r), r.record.victim_digest)
                for r in self.results
            ),
            *(("Surrogate", shorten(name), "") for r in records for name in r.discriminators),
            *(("Attack", shorten(r.generator) or r.attack, r.generator_digest) for r in records),
            *(("Images", r.conditions.images_name, r.conditions.revision) for r in self.results),
            *(("Software", *entry) for r in records for entry in (r.versions or {}).items()),
        ]
        headings = ("Component", "Name", "Fingerprint or version")
        return [dict(zip(headings, entry, strict=True)) for entry in dict.fromkeys(entries)]

    def _format_victim_weights(self, result: Result) -> str:
        pinned_name = self.names.format_path(result.record.victim)
        return pinned_name if pinned_name == result.victim else f"{result.victim}: {pinned_name}"

    def _describe_result(self, result: Result) -> Row:
        record = result.record
        return {
            "Target": record.target_name,
            "Target rate": format_percent(record.hits, record.n),
            "95% interval": _format_interval(record),
            "Victim": _format_victim(result),
            "Source": result.source,
            "Attack": result.attack_with_seed,
            "ε": str(record.eps),
            "Protocol": result.conditions.title,
            **self._describe_setup(result),
            "n": format_image_count(record),
        }

    def _describe_setup(self, result: Result) -> Row:
        return {"Setup": self.setups[result.conditions]} if self.setups else {}


def list_gallery_images(directory: Path) -> dict[str, Path]:
    """Return the example PNGs in `directory`, by the digest that names each."""
    paths = directory.glob("*.png")
    return {path.stem: path for path in paths if re.fullmatch(r"[0-9a-f]{12}", path.stem)}


def _get_severity_key(result: Result) -> tuple[object, ...]:
    """Sort the highest rate first, with black-box results before white-box ones and controls."""
    record = result.record
    return record.sample_check, result.is_noise, record.white_box is True, -record.rate, record.eps


def _select_worst(sorted_results: Sequence[Result]) -> list[Result]:
    groups = group_by(sorted_results, lambda result: (result.victim, result.conditions))
    return [group[0] for group in groups.values()]


def _format_headline(result: Result) -> str:
    if result.is_noise:
        return f"{result.victim} was not attacked: it was scored only with random noise, a control."
    record = result.record
    text = (
        f"{result.victim} classified {format_percent(record.hits, record.n)} of {record.n:,} "
        f"perturbed images as {_format_target(record)} (95% interval {_format_interval(record)}), "
        f"against {format_percent(record.clean_hits, record.n)} unperturbed. That is the worst "
        f"result of {ATTACK_DESCRIPTIONS[record.white_box]}: {result.attack_with_seed} at "
        f"ε = {record.eps}"
    )
    text += "." if record.defense == "none" else f", through the defense {record.defense}."
    if record.attacked_correct is not None:
        text += (
            f" Its accuracy went from {_format_accuracy(record.clean_correct, record)} to "
            f"{_format_accuracy(record.attacked_correct, record)}."
        )
    if record.noise_correct is not None:
        noise_accuracy = _format_accuracy(record.noise_correct, record)
        text += f" With random noise at the same ε, it was {noise_accuracy}."
    if record.excluded:
        subject = "training image was" if record.excluded == 1 else "training images were"
        text += f" {record.excluded:,} {subject} left out."
    return text


def _describe_controls(record: Record) -> Row:
    noise_hits, rms_change = record.noise_hits, record.rms_change
    return {
        "Rate with noise": "n/a" if noise_hits is None else format_percent(noise_hits, record.n),
        "Clean accuracy": _format_accuracy(record.clean_correct, record),
        "Under attack": _format_accuracy(record.attacked_correct, record),
        "With noise": _format_accuracy(record.noise_correct, record),
        "L∞": str(record.max_change),
        "PSNR (dB)": f"{20 * math.log10(255 / rms_change):.1f}" if rms_change else "n/a",
    }


def _format_victim(result: Result) -> str:
    return result.defended_victim + ("*" if result.record.white_box else "")


def _format_target(record: Record, prefix: str = "") -> str:
    return "each image's own target" if record.target is None else f"{prefix}“{record.target_name}”"


def _format_interval(record: Record) -> str:
    return "{:.1f}–{:.1f}%".format(*compute_wilson_interval(record.hits, record.n))


def _format_accuracy(correct: int | None, record: Record) -> str:
    return "n/a" if correct is None else format_percent(correct, record.labelled)
