"""The conditions of each verdict."""

import pytest

from tests.unit.auditing.factories import CLASSES, create_measurement
from ttp_lightning.auditing.verdict import decide_verdict, list_surrogate_obstacles
from ttp_lightning.auditing.worst_case import ModelOutcomes, Role

TARGETS = CLASSES.targets[1:]


def create_outcomes(hit_count, **options):
    """Target 1 has no hit, and target 2 has `hit_count`. The white-box attack always succeeds."""
    return ModelOutcomes(
        [
            create_measurement(Role.ITERATIVE, (), target=1, **options),
            create_measurement(Role.ITERATIVE, range(hit_count), target=2, **options),
            create_measurement(Role.WHITE_BOX, range(1000), target=1, **options),
        ]
    )


@pytest.mark.parametrize(
    ("hit_count", "options", "expected_status", "expected_reason"),
    [
        (0, {}, "pass", ""),
        # The mean over both targets is 3%.
        (6, {}, "fail", ""),
        (4, {}, "inconclusive", "too small"),
        (0, {"count": 20}, "inconclusive", "too small"),
        (0, {"already_target": range(100)}, "inconclusive", "too small"),
        (10, {"already_target": range(10)}, "pass", ""),
        (0, {"skipped": 1}, "pass", ""),
        (0, {"skipped": 8}, "inconclusive", "could not be read"),
    ],
)
def test_verdict_follows_worst_target(hit_count, options, expected_status, expected_reason):
    verdict = decide_verdict(create_outcomes(hit_count, **options), TARGETS, 16, 5.0)
    assert verdict.status == expected_status
    assert expected_reason in "".join(obstacle.reason for obstacle in verdict.obstacles)


@pytest.mark.parametrize("surrogate", [None, create_outcomes(100)])
def test_failure_on_surrogate_prevents_pass_and_not_fail(surrogate):
    obstacles = list(list_surrogate_obstacles({"surrogate": surrogate}, TARGETS, 16))
    statuses = [
        decide_verdict(create_outcomes(hit_count), TARGETS, 16, 5.0, obstacles).status
        for hit_count in (0, 50)
    ]
    assert statuses == ["inconclusive", "fail"]


def test_success_on_surrogate_is_no_obstacle():
    assert not list(list_surrogate_obstacles({"surrogate": create_outcomes(60)}, TARGETS[1:], 16))
