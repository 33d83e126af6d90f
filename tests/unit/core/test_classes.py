"""Class lookup, and recognizing ImageNet class lists."""

import pytest
import timm
from hypothesis import example, given
from hypothesis import strategies as st
from timm.data import ImageNetInfo, infer_imagenet_subset
from torchvision.models import ResNet18_Weights

from ttp_lightning.core.classes import get_class_table, identify_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.model_names import SHORT_NAMES, implies_imagenet

TARGETS = get_class_table().targets
LIST_FORMATS = {
    "synsets": lambda target: target.wnid,
    "synset_words": lambda target: f"{target.wnid} {', '.join(target.lemmas)}",
    "lemmas": lambda target: ", ".join(target.lemmas),
    "keras": lambda target: target.lemmas[0].replace(" ", "_"),
    "numbered": lambda target: f"{target.index}: {', '.join(target.lemmas)!r},",
    "torchvision": lambda target: ResNet18_Weights.DEFAULT.meta["categories"][target.index],
}


@pytest.mark.parametrize(
    "query", ["fire_truck", "fire_engine", "Fire-Truck", "fire truck", 555, "555", "n03345487"]
)
def test_resolve_accepts_name_index_and_wnid(query):
    assert get_class_table().resolve(query).index == 555


def test_resolve_all_maps_paper_names_to_paper10():
    names = ["Grey-Owl", "Goose", "French Bulldog", "Hippopotamus", "Cannon", "Fire Engine"]
    names += ["Model T", "Parachute", "Snowmobile", "Street Sign"]
    assert get_class_table().resolve_all(names) == get_class_table().resolve_all("paper10")


def test_paper100_contains_paper10():
    targets = get_class_table().resolve_all("paper100")
    assert len(targets) == 100
    assert set(get_class_table().resolve_all("paper10")) < set(targets)


def test_resolve_round_trips_every_slug():
    assert all(
        get_class_table().resolve(target.slug) == target for target in get_class_table().targets
    )


def test_resolve_lists_matches_of_ambiguous_name():
    with pytest.raises(UserError, match=r"(?s)ambiguous.*target=638.*target=639"):
        get_class_table().resolve("maillot")


@pytest.mark.parametrize("query", [1000, -1, "5.5", "", "zzzzqq", "²"])
def test_resolve_rejects_unknown_class(query):
    with pytest.raises(UserError, match="is not a class"):
        get_class_table().resolve(query)


@pytest.mark.parametrize("count", [1000, 11221, 11821, 21841, 21842, 21843])
def test_class_table_matches_timm(count):
    info = ImageNetInfo(name := infer_imagenet_subset({"num_classes": count}))
    targets = get_class_table(name).targets
    assert [target.wnid for target in targets] == info.label_names()
    assert [", ".join(target.lemmas) for target in targets] == info.label_descriptions()


@pytest.mark.slow
def test_implies_imagenet_matches_timm_configs():
    model_names = list(filter(implies_imagenet, [*timm.list_pretrained(), *SHORT_NAMES]))
    assert len(model_names) > 1000
    for name in model_names:
        config = timm.get_pretrained_cfg(SHORT_NAMES.get(name, name))
        assert config.num_classes - (config.label_offset or 0) in (0, 1000), name


@pytest.mark.parametrize("list_format", LIST_FORMATS)
def test_identify_class_table_recognizes_imagenet_lists(list_format):
    assert identify_class_table(list(map(LIST_FORMATS[list_format], TARGETS))) == "imagenet-1k"


@given(st.sets(st.integers(0, 999), min_size=2, max_size=2), st.sampled_from(list(LIST_FORMATS)))
@example({134, 517}, "torchvision")
@example({638, 639}, "lemmas")
@example({593, 594}, "keras")
@example({657, 744}, "keras")
def test_identify_class_table_detects_swapped_classes(indices, list_format):
    names = list(map(LIST_FORMATS[list_format], TARGETS))
    first_index, second_index = indices
    names[first_index], names[second_index] = names[second_index], names[first_index]
    try:
        table = get_class_table(identify_class_table(names))
    except UserError as error:
        assert "differs from ImageNet's order" in str(error)
    else:
        assert table.find_class(names[first_index]).index == first_index
        assert table.is_custom


def test_identify_class_table_keeps_replaced_class():
    table = get_class_table(
        identify_class_table(["widget", *(target.wnid for target in TARGETS[1:])])
    )
    assert [table.resolve(name).index for name in ("widget", "parachute")] == [0, 701]
