"""ImageNet's WordNet ids and lemmas, read from timm's data files: importing timm takes seconds."""

import csv
from functools import cache

from ttp_lightning.core.files import find_package_directory


def read_wnids(release: str) -> list[str]:
    """Return the ids in class order for `release`, a timm name such as imagenet-21k-goog."""
    stem = "imagenet" if release == "imagenet-1k" else release.replace("-", "", 1)
    return _read_lines(f"{stem.replace('-', '_')}_synsets.txt")


def get_lemmas(wnid: str) -> tuple[str, ...]:
    """Return the synonyms of `wnid`, such as ("fire engine", "fire truck")."""
    return tuple(_read_synset_table("lemma")[wnid].split(", "))


def get_definition(wnid: str) -> str:
    """Return WordNet's gloss of `wnid`."""
    return _read_synset_table("definition")[wnid]


@cache
def _read_synset_table(column: str) -> dict[str, str]:
    return dict(csv.reader(_read_lines(f"imagenet_synset_to_{column}.txt"), delimiter="\t"))


def _read_lines(file_name: str) -> list[str]:
    path = find_package_directory("timm") / "data/_info" / file_name
    return path.read_text(encoding="utf-8").splitlines()
