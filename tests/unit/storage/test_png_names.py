from hypothesis import given
from hypothesis import strategies as st

from ttp_lightning.storage.png_pairs import assign_png_names

SUFFIX_LISTS = st.lists(st.sampled_from([".jpg", ".png", ".JPG"]), min_size=1, max_size=3)


@given(st.sets(SUFFIX_LISTS.map(lambda suffixes: "a" + "".join(suffixes)), min_size=1))
def test_assign_png_names_returns_unique_names(names):
    png_names = assign_png_names(sorted(names))
    assert len(set(png_names.values())) == len(names)
    assert all(name.endswith(".png") for name in png_names.values())
