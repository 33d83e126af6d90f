import inspect

import pytest
import timm
from pytorch_lightning import Trainer

from ttp_lightning.config.name_validation import (
    check_model_names,
    is_possible_timm_name,
    list_trainer_arguments,
)
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.model_names import PUBLISHED_NAMES
from ttp_lightning.models.published import PUBLISHED


def test_list_trainer_arguments_matches_signature():
    assert list_trainer_arguments() == list(inspect.signature(Trainer).parameters)


def test_is_possible_timm_name_accepts_every_pretrained_model():
    tagged_names = timm.list_pretrained()
    names = {*tagged_names, *(name.partition(".")[0] for name in tagged_names)}
    assert [name for name in names if not is_possible_timm_name(name)] == []


def test_published_names_match_published_models():
    assert list(PUBLISHED_NAMES) == list(PUBLISHED)


def test_check_model_names_accepts_built_in_and_custom_models():
    check_model_names("victims", ["vit_b16", "vgg_ens", "moco_v2", "card.YML", "hf:owner/model"])


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("resnet5", "Did you mean resnet50"),
        ("resnet50.tv_in1", "Did you mean resnet50.tv_in1k"),
        ("microsoft/resnet-50", "hf:microsoft/resnet-50"),
        ("qqqq", "timm.list_pretrained"),
    ],
)
def test_check_model_names_suggests_remedy(name, remedy):
    with pytest.raises(UserError, match=f"^victims={name} is not a timm model.*{remedy}"):
        check_model_names("victims", [name])
