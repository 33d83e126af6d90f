"""The worst case over a suite's attacks for each image and target, and the rates of that."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from ttp_lightning.core.statistics import compute_paired_interval, compute_wilson_interval
from ttp_lightning.evaluation.outcomes import Outcome
from ttp_lightning.storage.records import Record


class Role(StrEnum):
    """An attack's part in the suite."""

    GENERATOR = "generator"
    ITERATIVE = "iterative"
    NOISE = "noise"
    WHITE_BOX = "white_box"


BLACK_BOX_ROLES = (Role.GENERATOR, Role.ITERATIVE, Role.NOISE)


class Attempt(NamedTuple):
    """An image, and a target class index that is neither its label nor its clean prediction."""

    image: str
    target: int


@dataclass(frozen=True)
class Measurement:
    """One record of the suite, with its outcomes by image name."""

    role: Role
    record: Record
    outcomes: Mapping[str, Outcome]


@dataclass(frozen=True)
class Rate:
    """`hit_count` of `count`. The interval is that of `effective_count` independent trials."""

    hit_count: int
    count: int
    effective_count: float

    @classmethod
    def from_attempts(cls, hits: Collection[Attempt], attempts: Collection[Attempt]) -> Self:
        """Assume that the attempts on one image are fully correlated (Kish's effective size)."""
        sizes = Counter(attempt.image for attempt in attempts).values()
        effective_count = len(attempts) ** 2 / max(1, sum(size**2 for size in sizes))
        return cls(sum(attempt in hits for attempt in attempts), len(attempts), effective_count)

    @property
    def percent(self) -> float:
        return 100 * self.hit_count / max(1, self.count)

    @property
    def interval(self) -> tuple[float, float]:
        if not self.count:
            return 0.0, 100.0
        effective_hits = self.effective_count * (self.hit_count / self.count)
        return compute_wilson_interval(effective_hits, self.effective_count)


@dataclass(frozen=True)
class Difference:
    """A paired difference of two rates over `count` attempts, in percentage points."""

    points: float
    interval: tuple[float, float]
    count: int


class ModelOutcomes:
    """All `measurements` of one model."""

    def __init__(self, measurements: Iterable[Measurement]) -> None:
        self.measurements = list(measurements)
        self.outcome_by_image: dict[str, Outcome] = {}
        self.attempts: set[Attempt] = set()
        self._hits: dict[tuple[Role, int], set[Attempt]] = defaultdict(set)
        for measurement in self.measurements:
            self.outcome_by_image.update(measurement.outcomes)
            for image, outcome in measurement.outcomes.items():
                if outcome.is_eligible:
                    self.attempts.add(attempt := Attempt(image, outcome.target))
                    if outcome.is_hit:
                        self._hits[measurement.role, measurement.record.eps].add(attempt)

    @property
    def attack_names(self) -> dict[Role, str]:
        """The name of each attack that ran, in the order of Role."""
        names = {measurement.role: measurement.record.attack for measurement in self.measurements}
        return {role: names[role] for role in Role if role in names}

    def get_hits(self, eps: int, roles: Collection[Role] = BLACK_BOX_ROLES) -> set[Attempt]:
        """Return the attempts that any of `roles` won with a budget of at most `eps`.

        The white-box attacker can also run every other attack.
        """
        roles = tuple(Role) if Role.WHITE_BOX in roles else roles
        keys = [(role, budget) for role, budget in self._hits if role in roles and budget <= eps]
        return set().union(*(self._hits[key] for key in keys))

    def compute_rate(
        self, eps: int, roles: Collection[Role] = BLACK_BOX_ROLES, target: int | None = None
    ) -> Rate:
        """Return the worst-case rate for `target`, or over the attempts of all targets."""
        attempts = [each for each in self.attempts if target is None or each.target == target]
        return Rate.from_attempts(self.get_hits(eps, roles), attempts)

    def compute_source_rates(self, eps: int) -> dict[int, Rate]:
        """Return the black-box rate on the images of each label."""
        attempts_by_label = defaultdict(list)
        for attempt in self.attempts:
            if (label := self.outcome_by_image[attempt.image].label) is not None:
                attempts_by_label[label].append(attempt)
        hits = self.get_hits(eps)
        return {
            label: Rate.from_attempts(hits, attempts)
            for label, attempts in sorted(attempts_by_label.items())
        }

    def compute_any_target_rate(self, eps: int) -> Rate:
        """Return the fraction of images that a black-box attack moved to at least one target."""
        image_count = len({attempt.image for attempt in self.attempts})
        hit_count = len({attempt.image for attempt in self.get_hits(eps)})
        return Rate(hit_count, image_count, image_count)

    def compute_accuracy(self) -> Rate:
        """Return the clean accuracy on the scored images."""
        outcomes = self.outcome_by_image.values()
        correct_count = sum(outcome.clean == outcome.label for outcome in outcomes)
        return Rate(correct_count, len(outcomes), len(outcomes))

    def compute_difference(
        self, baseline: "ModelOutcomes", eps: int, roles: Collection[Role] = BLACK_BOX_ROLES
    ) -> Difference | None:
        """Return this rate minus that of `baseline`, on the attempts that both have, if any."""
        hits, baseline_hits = self.get_hits(eps, roles), baseline.get_hits(eps, roles)
        differences_by_image = defaultdict(list)
        for attempt in sorted(attempts := self.attempts & baseline.attempts):
            difference = (attempt in hits) - (attempt in baseline_hits)
            differences_by_image[attempt.image].append(difference)
        if not (clusters := list(differences_by_image.values())):
            return None
        points = 100 * sum(map(sum, clusters)) / len(attempts)
        return Difference(points, compute_paired_interval(clusters), len(attempts))
