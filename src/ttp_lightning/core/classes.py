"""Class tables, ImageNet's or custom, and the lookup of a class by name, index or WordNet id."""

import difflib
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from ttp_lightning.core import wordnet
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.target_sets import TARGET_SETS

IMAGENET_1K = "imagenet-1k"

WNID = re.compile(r"(?<![a-zA-Z0-9])n\d{8}(?!\d)")
# Names that are not WordNet lemmas: one of the paper's, and those that distinguish the two cranes.
ALIASES = {
    "n01622779": ("grey owl",),
    "n02012849": ("crane bird",),
    "n03126707": ("crane machine", "construction crane", "crane2"),
}
ALL_CLASSES = "all"
MAX_SUGGESTION_COUNT = 8


@dataclass(frozen=True)
class Target:
    """One class of the table named `class_table`. For a custom class, `wnid` is the name."""

    class_table: str
    index: int
    wnid: str
    lemmas: tuple[str, ...]

    @property
    def slug(self) -> str:
        """A file name such as `555_fire_engine`. Lemmas without the index are not unique."""
        return f"{self.index}_" + "_".join(re.findall(r"[a-z0-9]+", self.lemmas[0].lower()))

    def __str__(self) -> str:
        return f"{self.index} ({', '.join(self.lemmas[:2])})"


class ClassTable:
    """Classes in the order of a classifier's outputs.

    `name` is an ImageNet release, or a JSON list of custom class names. It fully defines the table,
    so tables are compared by name, and a generator file stores only the name.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_custom = name.startswith("[")
        if self.is_custom:
            entries: list[tuple[str, tuple[str, ...]]] = [
                (class_name, (class_name,)) for class_name in json.loads(name)
            ]
        else:
            entries = [(wnid, wordnet.get_lemmas(wnid)) for wnid in wordnet.read_wnids(name)]
        self.targets = [Target(name, index, *entry) for index, entry in enumerate(entries)]
        self.by_wnid = {target.wnid: target for target in self.targets}

    def __str__(self) -> str:
        if not self.is_custom:
            return self.name
        names = [target.wnid for target in self.targets]
        return f"the {len(names)} classes {', '.join(names[:6])}" + ", …" * (len(names) > 6)

    def get_name(self, index: int) -> str:
        """Return the first lemma of the class at `index`."""
        return self.targets[index].lemmas[0]

    def find_class(self, name: str) -> Target | None:
        """Return the class that the label `name` denotes, unless it denotes none or several."""
        matches = self.find_classes(name)
        return matches[0] if len(matches) == 1 else None

    def find_classes(self, name: str) -> list[Target]:
        """Return the classes that `name` can denote as a label or as a directory name.

        Class lists use each class's first lemma, so `harp` is the harp and not the harmonica.
        """
        if exact_match := self.by_wnid.get(_normalize_name(name)):
            return [exact_match]
        if matches := self._by_key.get(key := _to_lookup_key(name)):
            preferred = [target for target in matches if _to_lookup_key(target.lemmas[0]) == key]
            return preferred or matches
        if wnid := WNID.search(name):
            return self._by_key.get(wnid[0], [])
        if numbered_match := re.fullmatch(r"\W*(\d{1,5})[\W_]+(.+)", name):
            matches = self._by_key.get(_to_lookup_key(numbered_match[2]), [])
            # The number may be an index or a position in some other order.
            index_matches = [target for target in matches if target.index == int(numbered_match[1])]
            return index_matches or self.find_classes(numbered_match[2])
        first_lemma, comma, _ = name.partition(",")
        return self.find_classes(first_lemma) if comma else []

    def resolve_all(self, query: object) -> list[Target]:
        """Return the distinct classes for a `resolve` query, a target set, `all`, or a list."""
        if isinstance(query, list):
            targets = (target for item in query for target in self.resolve_all(item))
            return list(dict.fromkeys(targets))
        key = _to_lookup_key(str(query))
        # A custom class may have this name, as in ALL for acute lymphoblastic leukemia.
        if key == ALL_CLASSES and key not in self.by_wnid:
            return list(self.targets)
        if not self.is_custom and (indices := TARGET_SETS.get(key)):
            return [self.resolve(get_class_table().targets[index].wnid) for index in indices]
        return [self.resolve(query)]

    def resolve_nonempty(self, query: object) -> list[Target]:
        """Like `resolve_all`, but raise UserError if `query` is an empty list."""
        if not (targets := self.resolve_all(query)):
            raise UserError("target=[] names no class. Set one, such as target=fire_truck.")
        return targets

    def resolve(self, query: object) -> Target:
        """Return the class whose name, index or WordNet id is `query`, or raise UserError."""
        text = str(query).strip()
        if self.is_custom and (exact_match := self.by_wnid.get(_normalize_name(text))):
            return exact_match
        if re.fullmatch(r"-?[0-9.]+", text):
            if text.isdigit() and int(text) < len(self.targets):
                return self.targets[int(text)]
            raise UserError(
                f"target={text} is not a class index. They run from 0 to {len(self.targets) - 1}."
            )
        matches = self._by_key.get(_to_lookup_key(text), [])
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise UserError(f"target={text} is ambiguous. Use an index:{_format_choices(matches)}")
        hint = "Use a name, an index or a WordNet id."
        if suggestions := self._suggest_classes(_to_lookup_key(text)):
            hint = f"Did you mean:{_format_choices(suggestions)}"
        raise UserError(f"target={text} is not a class of {self}. {hint}")

    @cached_property
    def _by_key(self) -> dict[str, list[Target]]:
        by_key = defaultdict(list)
        for target in self.targets:
            names = (target.wnid, target.slug, *target.lemmas, " ".join(target.lemmas))
            names += ALIASES.get(target.wnid, ())
            if self.is_custom and (wnid := WNID.search(target.wnid)):
                # A subset or a permutation of ImageNet keeps ImageNet's names.
                imagenet_class = get_class_table().by_wnid.get(wnid[0])
                names += (wnid[0], *(imagenet_class.lemmas if imagenet_class else ()))
            for key in dict.fromkeys(map(_to_lookup_key, names)):
                by_key[key].append(target)
        return dict(by_key)

    def _suggest_classes(self, query_key: str) -> list[Target]:
        keys = [key for key in self._by_key if len(query_key) > 2 and query_key in key]
        keys = keys or difflib.get_close_matches(query_key, self._by_key, cutoff=0.7)
        suggestions = dict.fromkeys(target for key in keys for target in self._by_key[key])
        return list(suggestions)[:MAX_SUGGESTION_COUNT]


@cache
def get_class_table(name: str = IMAGENET_1K) -> ClassTable:
    """Return the cached ClassTable for `name`."""
    return ClassTable(name)


def format_targets(targets: Sequence[Target], max_count: int = 10) -> str:
    """Return the count of `targets` and the first `max_count`, such as `1 target: 99 (goose)`."""
    names = [f"{target.index} ({target.lemmas[0]})" for target in targets[:max_count]]
    ellipsis = ", …" * (len(targets) > max_count)
    return f"{len(targets)} target{'s' * (len(targets) != 1)}: {', '.join(names)}{ellipsis}"


def identify_class_table(names: Sequence[str]) -> str:
    """Return the name of the class table for a model whose outputs are `names`, in order.

    It is ImageNet's only if every name denotes the ImageNet class at its index.
    """
    if is_imagenet_order(names):
        return IMAGENET_1K
    normalized_names = list(map(_normalize_name, names))
    duplicates = [name for name, count in Counter(normalized_names).items() if count > 1]
    if len(names) >= 2 and all(normalized_names) and not duplicates:
        return json.dumps(normalized_names)
    targets = get_class_table().targets
    if len(names) == len(targets) and len(indices := _find_mismatches(names)) < len(names) / 2:
        raise UserError(
            f"The class list differs from ImageNet's order at {len(indices)} of {len(names)} "
            f"indices: {indices[0]} is '{names[indices[0]]}', where ImageNet has "
            f"'{targets[indices[0]].lemmas[0]}'. If the model has ImageNet's classes in their "
            f"order, use classes: {IMAGENET_1K}. Otherwise list its classes by unique names, such "
            "as WordNet ids."
        )
    repeated = f", but '{duplicates[0]}' is repeated" if duplicates else ""
    raise UserError(f"A model needs two classes or more, each with a name of its own{repeated}.")


def is_imagenet_order(names: Sequence[str]) -> bool:
    """Return whether `names` denote the 1,000 ImageNet classes in their standard order."""
    return len(names) == len(get_class_table().targets) and not _find_mismatches(names)


def _find_mismatches(names: Sequence[str]) -> list[int]:
    table = get_class_table()
    return [
        target.index
        for name, target in zip(names, table.targets, strict=True)
        # Lists that prefer a later lemma, as `missile` for `projectile, missile`, are in order too.
        if target not in (table._by_key.get(_to_lookup_key(name)) or table.find_classes(name))
    ]


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).lower().replace("_", " ").split())


def _to_lookup_key(name: str) -> str:
    """Return the lower-case letters and digits of `name`."""
    return re.sub(r"[\W_]", "", _normalize_name(name))


def _format_choices(targets: list[Target]) -> str:
    if get_class_table(targets[0].class_table).is_custom:
        return "".join(f"\n  target={target.wnid}" for target in targets)
    descriptions = {
        target.index: f"{', '.join(target.lemmas)}: {wordnet.get_definition(target.wnid)}"
        for target in targets
    }
    return "".join(f"\n  target={index}  {text[:90]}" for index, text in descriptions.items())
