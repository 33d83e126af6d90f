import pytest

from ttp_lightning.core.budget import PAPER_BUDGET
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.evaluation.attackers import Attacker
from ttp_lightning.reproduction.stored_generators import plan_generator_rows


def plan_rows(*seeds_and_windows):
    target = get_class_table().resolve(555)
    variants = [{"seed": s, "options": {"method.window": w}} for s, w in seeds_and_windows]
    attackers = [Attacker("ttp", target, (), "file", "digest", each, None) for each in variants]
    generators = dict.fromkeys(attackers, PAPER_BUDGET)
    return list(plan_generator_rows(generators, [target], [], [PAPER_BUDGET]))


def test_seeds_share_a_row_that_is_labeled_by_its_options():
    rows = plan_rows((0, 0.5), (1, 0.5), (0, 1))
    assert [(row.label, row.seed_count, len(row.jobs)) for row in rows] == [
        ("Custom 1: ttp (method.window=0.5)", 2, 2),
        ("Custom 2: ttp (method.window=1)", 1, 1),
    ]


def test_repeated_seed_is_rejected():
    with pytest.raises(UserError, match="would fill the same cell"):
        plan_rows((0, 0.5), (0, 0.5))
