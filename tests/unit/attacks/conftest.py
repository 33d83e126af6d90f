"""The context of an attack on a pretrained ResNet-18."""

import pytest

from tests.unit.attacks.factories import FP32, TARGET
from ttp_lightning.attacks.aim import AttackContext
from ttp_lightning.data.splits import DataPaths, select_training_images
from ttp_lightning.models.ensemble import Ensemble


@pytest.fixture(scope="module")
def context(resnet18, imagenet):
    images = select_training_images(DataPaths(root=str(imagenet)), TARGET, None, None, 0)
    return AttackContext(Ensemble([resnet18.optimize_for(FP32)]), TARGET, images)
