"""Parsing label files, as benchmarks publish them and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ttp_lightning.core.classes import WNID, ClassTable
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import read_text
from ttp_lightning.data.decoding import SUFFIXES

# Lower-case letters only, in order of preference.
IMAGE_COLUMNS = (
    *("filename", "imageid", "image", "imagename", "imagepath"),
    *("file", "filepath", "path", "img", "id", "name"),
)
LABEL_COLUMNS = (
    *("label", "truelabel", "predictionstring", "wnid", "synset"),
    *("labels", "class", "classname", "classid", "classindex", "category"),
)
TARGET_COLUMNS = ("targetclass", "targetedlabel")
FIRST_INDEX_BY_COLUMN = {"truelabel": 1, "targetclass": 1, "targetedlabel": 0}
DELIMITERS = ",;\t"
HEADER_LINE_COUNT = 20
HEADER_BYTE_COUNT = 65_536
IMAGE_SUFFIX = "|".join(map(re.escape, SUFFIXES))
# A line of a list without a header. File names may contain spaces, or lack their suffix.
LIST_ROW = re.compile(
    rf"""["']?(?P<image>.*?(?:{IMAGE_SUFFIX})(?![^"'\s,;])|[^\s,;"']+(?=["']?[\s,;]+"?n?\d+"?$))"""
    r"""["']?(?P<separator> *[,;\t]|\s*)(?P<rest>.*)""",
    re.IGNORECASE,
)
# A spreadsheet may write 5 as 5.0 or 5,00. With three zeros, 1,000 is a thousand.
NUMERIC_LABEL = re.compile(r"(\d{1,9})([.,]00?)?|(1)[.,\s]000")


class Header(NamedTuple):
    """The header line of a table. Column names are reduced to lower-case letters and digits."""

    line_number: int
    delimiter: str
    columns: list[str]
    image_column: str
    label_column: str


class Row(NamedTuple):
    """An image name and a label, as written in the file."""

    line_number: int
    image: str
    label: str


@dataclass(frozen=True)
class LabelFile:
    """A parsed label file. `header` is None for a list such as Caffe's val.txt."""

    path: Path
    header: Header | None
    rows: list[Row]

    @property
    def first_index(self) -> int:
        """NIPS 2017 and val_rs.csv follow TensorFlow's models, whose class 0 is the background."""
        if self.header is not None and self.header.label_column in FIRST_INDEX_BY_COLUMN:
            return FIRST_INDEX_BY_COLUMN[self.header.label_column]
        return int(self.path.name.lower().startswith("val_rs"))

    def resolve_labels(self, classes: ClassTable) -> dict[str, str]:
        """Return the class id for each image name. Every row is checked, used or not."""
        class_ids: dict[str, str] = {}
        labels: dict[str, str] = {}
        for row in self.rows:
            location = f"{self.path}, line {row.line_number}"
            if row.label not in class_ids:
                class_ids[row.label] = self._resolve_label(row.label, classes, location)
            if not row.image:
                raise UserError(f"{location}: the label '{row.label}' has no image.")
            if labels.setdefault(row.image, class_ids[row.label]) != class_ids[row.label]:
                raise UserError(f"{location}: {row.image} has another label on an earlier line.")
        return labels

    def _resolve_label(self, label: str, classes: ClassTable, location: str) -> str:
        first_index, matches, hint = self.first_index, classes.find_classes(label), ""
        if not matches and (number_match := NUMERIC_LABEL.fullmatch(label)):
            index = (1000 if number_match[3] else int(number_match[1])) - first_index
            if 0 <= index < len(classes.targets):
                return classes.targets[index].wnid
            if index in (-1, len(classes.targets)):
                hint = f" The labels may be off by one: renumber them from {first_index}."
        if len(matches) == 1:
            return matches[0].wnid
        if matches:
            raise UserError(
                f"{location}: '{label}' is ambiguous. Write "
                f"{' or '.join(match.slug for match in matches)}."
            )
        raise UserError(
            f"{location}: '{label}' is not a class of {classes}, by name or by a number from "
            f"{first_index} to {first_index + len(classes.targets) - 1}.{hint}"
        )


def read_label_file(path: Path, label_columns: Sequence[str] = LABEL_COLUMNS) -> LabelFile:
    """Parse `path`. The result has no rows if it is neither a table nor a list of labels."""
    text = read_text(path)
    try:
        header = read_header(path, label_columns)
        rows = list(_parse_table(text, header) if header else _parse_list(text))
    except csv.Error as error:
        raise UserError(f"{path} is not a CSV file: {error}.") from error
    if header is None and not any(row.label for row in rows):
        rows = []
    return LabelFile(path, header, [row._replace(image=normalize_name(row.image)) for row in rows])


def read_header(path: Path, label_columns: Sequence[str] = LABEL_COLUMNS) -> Header | None:
    """Return the first line that names an image column and one of `label_columns`."""
    for line_number, line in enumerate(_read_first_lines(path), start=1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter), [])
            columns = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            image, label = (
                next((name for name in names if columns.count(name) == 1), None)
                for names in (IMAGE_COLUMNS, label_columns)
            )
            if image and label:
                return Header(line_number, delimiter, columns, image, label)
    return None


def starts_with_labels(path: Path) -> bool:
    """Return whether `path` starts with a header, or with a name and an index or WordNet id."""
    row = next(_parse_list("".join(_read_first_lines(path)[:1])), None)
    return bool(read_header(path) or (row and (row.label.isdecimal() or WNID.fullmatch(row.label))))


def normalize_name(name: str) -> str:
    """Return the path `name` in NFC, with forward slashes and without a leading `./`."""
    # macOS stores accents in file names decomposed, and Windows writes backslashes.
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _read_first_lines(path: Path) -> list[str]:
    """Replace undecodable bytes, since `path` may be unrelated or the labels ignored."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(HEADER_BYTE_COUNT).split("\n")[:HEADER_LINE_COUNT]


def _parse_table(text: str, header: Header) -> Iterator[Row]:
    indices = [header.columns.index(name) for name in (header.image_column, header.label_column)]
    reader = csv.reader(io.StringIO(text), delimiter=header.delimiter, skipinitialspace=True)
    for cells in reader:
        if reader.line_num > header.line_number and any(cell.strip() for cell in cells):
            image, label = (cells[index].strip() if index < len(cells) else "" for index in indices)
            # Kaggle follows the WordNet id with bounding boxes.
            has_boxes = header.label_column == "predictionstring"
            yield Row(reader.line_num, image, label.partition(" ")[0] if has_boxes else label)


def _parse_list(text: str) -> Iterator[Row]:
    for line_number, line in enumerate(text.split("\n"), start=1):
        if not (match := LIST_ROW.fullmatch(line.strip())):
            continue
        label = match["rest"].strip()
        if delimiter := match["separator"].strip(" "):
            cells = next(csv.reader([label], delimiter=delimiter[-1]))
            label = cells[0].strip() if cells else ""
        elif not NUMERIC_LABEL.fullmatch(label) and (token := re.match(r"n?\d+(?=\s)", label)):
            label = token[0]  # Bounding boxes follow.
        yield Row(line_number, match["image"], label.strip('"'))
