"""Labels from the names of directories: class names, WordNet ids or class indices."""

from collections.abc import Collection
from itertools import count

from ttp_lightning.core.classes import WNID, ClassTable, Target
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.image_set import ImageSet

# The classes that each directory name can denote.
Candidates = dict[str, list[Target]]


def label_by_directories(
    images: ImageSet, classes: ClassTable, strict: bool, is_dataset: bool = True
) -> dict[str, str]:
    """Return the class id of each image that lies in a class directory, keyed by image name.

    With `strict`, a directory that denotes no class or several is an error. Without `is_dataset`,
    numbered directories and a single directory are treated as groups of images, not as classes.
    """
    depth, candidates = _find_class_level(images, classes, is_dataset)
    if strict and classes.is_custom and not candidates:
        candidates = {name: [] for name in _list_directories(images, depth)}
    labels = {}
    for sample in images.samples:
        *directories, file_name = sample.name.split("/")
        if sample.wnid and not classes.is_custom:
            labels[sample.name] = sample.wnid
        elif candidates and depth < len(directories):
            matches = candidates[directories[depth]]
            if len(matches) > 1:
                # ImageNet's training files start with their WordNet id.
                matches = [match for match in matches if match.wnid in file_name] or matches
            if len(matches) == 1:
                labels[sample.name] = matches[0].wnid
            # Images beside WordNet id directories may be intentionally unlabeled.
            elif strict and (
                matches or classes.is_custom or not any(map(WNID.fullmatch, candidates))
            ):
                raise _build_directory_error(images, directories[depth], matches, classes)
    return labels


def are_class_names(directories: Collection[str], classes: ClassTable) -> bool:
    """Return whether `directories`, the entries of one directory, evidently are classes."""
    return _are_classes(_match_names(directories, classes, allows_indices=True), classes)


def has_named_directories(images: ImageSet, classes: ClassTable) -> bool:
    """Return whether every directory at one depth denotes exactly one class, by name."""
    _, candidates = _find_class_level(images, classes, is_dataset=False)
    return bool(candidates) and all(len(matches) == 1 for matches in candidates.values())


def _find_class_level(
    images: ImageSet, classes: ClassTable, is_dataset: bool
) -> tuple[int, Candidates]:
    """Return the first depth whose directories are classes, or no candidates."""
    allows_indices, single_match = is_dataset, None
    for depth in count():
        if not (names := _list_directories(images, depth)):
            break
        candidates = _match_names(names, classes, allows_indices)
        if _are_classes(candidates, classes):
            if len(names) > 1 or classes.is_custom:
                return depth, candidates
            # A single directory may be a wrapper whose name happens to be a class.
            if is_dataset and depth == 0 and all("/" in sample.name for sample in images.samples):
                single_match = depth, candidates
        # Numbers below sibling or numbered directories are dates or batches, as in 2024/05/.
        allows_indices &= len(names) == 1 and not names[0].isdecimal()
    return single_match or (0, {})


def _list_directories(images: ImageSet, depth: int) -> list[str]:
    parents = {sample.name.rpartition("/")[0] for sample in images.samples} - {""}
    paths = (parent.split("/") for parent in parents)
    return sorted({components[depth] for components in paths if depth < len(components)})


def _match_names(names: Collection[str], classes: ClassTable, allows_indices: bool) -> Candidates:
    candidates = {name: classes.find_classes(name) for name in names}
    # Custom classes may be named by numbers, which then are not indices.
    if allows_indices and not any(candidates.values()):
        return {
            name: classes.targets[int(name) : int(name) + 1] if name.isdecimal() else []
            for name in names
        }
    for name, matches in candidates.items():
        # Only `Cardigan`, the dog, and `cardigan` differ by case.
        if len(matches) > 1 and all(match.lemmas[0] in candidates for match in matches):
            candidates[name] = [match for match in matches if match.lemmas[0] == name] or matches
    # Beside `crane bird`, `crane` is the machine.
    resolved_classes = {matches[0] for matches in candidates.values() if len(matches) == 1}
    return {
        name: [match for match in matches if match not in resolved_classes] or matches
        for name, matches in candidates.items()
    }


def _are_classes(candidates: Candidates, classes: ClassTable) -> bool:
    """ImageNet has a class for many common words, so one match among several is no evidence."""
    match_count = sum(map(bool, candidates.values()))
    if classes.is_custom or any(map(WNID.fullmatch, candidates)) or len(candidates) == 1:
        return match_count > 0
    return match_count >= max(2, len(candidates) / 2)


def _build_directory_error(
    images: ImageSet, name: str, matches: list[Target], classes: ClassTable
) -> UserError:
    prefix = f"{images.origin} has a directory '{name}', which is"
    if matches:
        return UserError(
            f"{prefix} ambiguous: it can be class {' or '.join(map(str, matches))}. Rename it to "
            f"{' or '.join(match.slug for match in matches)}, or split it if it holds both."
        )
    hint = "Rename or move it"
    if name.isdecimal():
        hint = f"Class indices run from 0 to {len(classes.targets) - 1}: renumber the directories"
    return UserError(
        f"{prefix} not among {classes}. {hint}, or add data.labels=ignore if the directories are "
        "not classes."
    )
