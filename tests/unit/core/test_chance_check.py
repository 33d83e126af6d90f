"""The sanity check of clean accuracy in core.statistics."""

import pytest

from ttp_lightning.core.errors import UserError
from ttp_lightning.core.statistics import require_better_than_chance


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ((0, 8, 1000), "guessing.*off by one"),
        ((1, 16, 1000), "guessing"),
        ((0, 3, 1000, 3, 0), "off by one.*label - 1 on 3"),
        ((1, 7, 10, 0, 5), r"off by one.*label \+ 1 on 5"),
    ],
)
def test_chance_check_rejects_wrong_labels_on_small_samples(counts, message):
    with pytest.raises(UserError, match=message):
        require_better_than_chance("victim", *counts)


@pytest.mark.parametrize(
    "counts", [(0, 4, 1000, 1, 1), (1, 8, 1000), (4, 10, 1000, 6, 0), (0, 3, 2, 3, 0), (5, 8, 2)]
)
def test_chance_check_accepts_plausible_small_samples(counts):
    assert require_better_than_chance("victim", *counts) is None
