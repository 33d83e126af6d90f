"""The options that count in the run hash."""

from ttp_lightning.training.identity import select_hashed_options


def test_hashed_options_ignore_an_unset_option():
    config = {"seed": 0, "method": {"name": "ttp"}}
    unset, enabled = ({"seed": 0, "method": {"name": "ttp", "new": v}} for v in (None, 0))
    assert select_hashed_options(unset) == select_hashed_options(config)
    assert select_hashed_options(enabled) != select_hashed_options(config)
