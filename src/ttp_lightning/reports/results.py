"""Records with display names, such that one name never stands for two sets of weights."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.model_names import is_custom_model
from ttp_lightning.reports.conditions import (
    Conditions,
    compute_fingerprint,
    get_seed,
    group_by,
    has_conflict,
    partition_by_conditions,
)
from ttp_lightning.reports.differences import Settings, describe_differences
from ttp_lightning.reports.names import DisplayNames
from ttp_lightning.storage.records import Record

NOISE_CLASS = "ttp_lightning.attacks.noise.RandomSigns"


@dataclass(frozen=True)
class Result:
    """A record with display names.

    `source` names the surrogates. `attack` includes the settings, except the seed, in which it
    differs from other attacks of the same name. `row_key` identifies it under any `conditions`.
    """

    record: Record
    conditions: Conditions
    victim: str
    source: str
    attack: str
    row_key: str
    seed_count: int

    @property
    def is_noise(self) -> bool:
        class_name = (self.record.variant or {}).get("_target_")
        return class_name == NOISE_CLASS or (class_name is None and self.record.attack == "noise")

    @property
    def attack_with_seed(self) -> str:
        """The label of this one run, where the row has several."""
        return self.attack + (f", seed {get_seed(self.record)}" if self.seed_count > 1 else "")

    @property
    def defended_victim(self) -> str:
        return append_defense(self.victim, self.record.defense)


def append_defense(victim: str, defense: str) -> str:
    """Return the column label of `victim` behind `defense`."""
    return victim if defense == "none" else f"{victim} + {defense}"


def label_records(records: Sequence[Record]) -> list[Result]:
    """Return one result for each distinct measurement. Of repeated ones, the last is kept."""
    names = DisplayNames.from_records(records)
    victims, results = _label_victims(records, names), []
    for conditions, group in partition_by_conditions(records).items():
        conditions = conditions._replace(images_name=names.format_path(conditions.images))
        # The generator's path is not in the key: a copy is the same generator.
        distinct = {
            (victims[_get_victim_key(r)], r.defense, r.generator_digest, r.target, r.eps): r
            for r in group
        }
        for source, attack, key, row in _label_attacks(distinct.values(), names):
            labels = (source, attack, key, len(set(map(get_seed, row))))
            results += [Result(r, conditions, victims[_get_victim_key(r)], *labels) for r in row]
    return results


def _get_victim_key(record: Record) -> Hashable:
    return record.victim, record.victim_digest, record.victim_identity


def _label_victims(records: Sequence[Record], names: DisplayNames) -> dict[Hashable, str]:
    """Return a name for each victim key, with a fingerprint where the name is ambiguous."""
    labels = {}
    for victim, group in group_by(records, lambda record: record.victim).items():
        # Older records have no identity. A pinned name and its weights imply it; a card's do not.
        implied = {
            r.victim_digest: r.victim_identity
            for r in group
            if r.victim_identity and not is_custom_model(victim)
        }
        fingerprints = {
            _get_victim_key(r): compute_fingerprint(
                [r.victim_digest, r.victim_identity or implied.get(r.victim_digest)]
            )
            for r in group
        }
        is_ambiguous = len(set(fingerprints.values())) > 1
        for key, fingerprint in fingerprints.items():
            suffix = f" ({fingerprint})" if is_ambiguous else ""
            labels[key] = names.format_models([victim]) + suffix
    return labels


def _label_attacks(
    records: Iterable[Record], names: DisplayNames
) -> Iterator[tuple[str, str, str, list[Record]]]:
    """Yield each row's source, label, key and records. It has one attacker per target and seed."""
    groups = group_by(records, lambda record: (_get_source(record, names), record.attack))
    for (source, attack), group in groups.items():
        rows = [row for variant in _group_by_settings(group) for row in _split_by_weights(*variant)]
        differences = describe_differences([settings for settings, _ in rows], names)
        for difference, (settings, row) in zip(differences, rows, strict=True):
            label = f"{attack} ({difference})" if difference else attack
            yield source, label, compute_digest([source, attack, settings]), row


def _group_by_settings(records: list[Record]) -> Iterator[tuple[Settings, list[Record]]]:
    """Yield the settings and records of each group that differs only in target and seed."""
    for group in group_by(records, lambda record: compute_digest(_get_summary(record))).values():
        summary = _get_summary(group[0])
        by_options = group_by(group, lambda record: compute_digest(_get_options(record)))
        described = [each for each in by_options.values() if _get_options(each[0]) is not None]
        if len(described) == 1:
            # An older record has no options, but its equal `recipe` stands for the same ones.
            yield {**summary, "options": _get_options(described[0][0])}, group
            continue
        for each in by_options.values():
            options = _get_options(each[0])
            yield summary if options is None else {**summary, "options": options}, each


def _split_by_weights(
    settings: Settings, records: list[Record]
) -> Iterator[tuple[Settings, list[Record]]]:
    """Give each attacker its own row if another has the same settings, target and seed."""
    # Without target images, a per-image attack's digest depends only on settings and surrogates.
    is_target_independent = not records[0].generator and "sources" not in settings

    def has_other_weights(group: list[Record]) -> bool:
        return has_conflict(
            group,
            lambda r: None if is_target_independent else r.target,
            lambda r: r.generator_digest,
        )

    # For one victim, `white_box` differs only between attackers with different surrogate weights.
    has_other_surrogates = has_conflict(records, _get_victim_key, lambda r: r.white_box)
    ambiguous_seeds = {
        seed
        for seed, group in group_by(records, get_seed).items()
        if has_other_surrogates or has_other_weights(group)
    }
    if unambiguous := [record for record in records if get_seed(record) not in ambiguous_seeds]:
        yield settings, unambiguous
    ambiguous = (record for record in records if get_seed(record) in ambiguous_seeds)
    for digest, row in group_by(ambiguous, lambda record: record.generator_digest).items():
        path = {"generator": row[-1].generator} if row[-1].generator else {}
        yield {**settings, **path, "fingerprint": digest}, row


def _get_summary(record: Record) -> Settings:
    summary = {**(record.variant or {}), "surrogate": record.surrogate_digest}
    summary.pop("seed", None)
    if "options" in summary:
        options = summary.pop("options")
        if not record.generator:  # An argument of a custom per-image attack.
            summary["attack.options"] = options
    return summary


def _get_options(record: Record) -> Settings | None:
    return (record.variant or {}).get("options") if record.generator else None


def _get_source(record: Record, names: DisplayNames) -> str:
    return names.format_models(record.discriminators) or (
        "unknown" if record.white_box is None else "none"
    )
