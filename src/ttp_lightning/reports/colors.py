"""The color of each attack, which is the same in every plot."""

import zlib
from collections.abc import Hashable, Mapping
from itertools import chain, cycle

from matplotlib import color_sequences
from matplotlib.colors import to_hex

NOISE_COLOR = "#7f7f7f"
_TAB20 = list(map(to_hex, color_sequences["tab20"]))
# The dark shades come first. Gray is reserved for the noise control.
PALETTE = [color for color in (*_TAB20[::2], *_TAB20[1::2]) if color not in _TAB20[14:16]]
PALETTE += ["#00796b", "#5e35b1"]
BUILT_IN_ATTACKS = (
    *("ttp_fast", "ttp_multi", "cfm", "pgd", "ttp", "mim", "logit", "gap", "cda"),
    *("ttp_released", "dim", "dim_ti", "po_trip", "aa", "fda_fd", "fda_n", "sgm", "sgm_linbp"),
    *("transfer", "white_box"),
)


def get_attack_color(attack_name: str) -> str:
    """Return a hex color that depends only on `attack_name`. Built-in attacks all differ."""
    if attack_name == "noise":
        return NOISE_COLOR
    if attack_name in BUILT_IN_ATTACKS:
        return PALETTE[BUILT_IN_ATTACKS.index(attack_name)]
    return PALETTE[zlib.crc32(attack_name.encode()) % len(PALETTE)]


def assign_colors[Key: Hashable](attack_names: Mapping[Key, str]) -> dict[Key, str]:
    """Give each row its attack's color or, if an earlier row has that, an unused one."""
    keys_by_color: dict[str, Key] = {}
    for key, name in attack_names.items():
        keys_by_color.setdefault(get_attack_color(name), key)
    colors = {key: color for color, key in keys_by_color.items()}
    spare_colors = chain((color for color in PALETTE if color not in keys_by_color), cycle(PALETTE))
    return {key: colors.get(key) or next(spare_colors) for key in attack_names}
