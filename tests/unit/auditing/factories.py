"""Outcomes of a three-class task, built without a model."""

from types import SimpleNamespace

from ttp_lightning.auditing.worst_case import Measurement
from ttp_lightning.core.classes import get_class_table, identify_class_table
from ttp_lightning.evaluation.outcomes import Outcome

CLASSES = get_class_table(identify_class_table(["cat", "dog", "a/b"]))


def create_measurement(role, hits, count=100, eps=16, target=1, already_target=(), skipped=0):
    """Images `0` to `count` − 1 have label 0. Those in `hits` are moved to `target`."""
    outcomes = {}
    for index in range(count):
        clean = target if index in already_target else 0
        outcomes[str(index)] = Outcome(0, target, clean, target if index in hits else clean, None)
    record = SimpleNamespace(attack=role.value, eps=eps, target=target, n=count, skipped=skipped)
    return Measurement(role, record, outcomes)
