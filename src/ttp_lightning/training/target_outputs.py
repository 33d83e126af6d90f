"""The surrogates' outputs for the target distribution Q, computed once before training."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ttp_lightning.core.budget import to_unit_range
from ttp_lightning.core.classes import Target, get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.core.model_names import is_custom_model
from ttp_lightning.core.tensor_cache import get_cache_path, load_tensors, save_tensors
from ttp_lightning.core.versions import get_versions
from ttp_lightning.data.batch_reader import BatchReader
from ttp_lightning.data.content_digests import compute_images_identity
from ttp_lightning.data.image_set import ImageSet, Sample
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.frozen import PAPER_SIZE, FrozenModel
from ttp_lightning.models.identity import compute_model_identity
from ttp_lightning.models.registry import get_class_table_name
from ttp_lightning.training.pattern_init import select_initial_image

# A classifier's typical logit for an unambiguous image of a class.
DERIVED_LOGIT = 20.0
# Increment it whenever the outputs or the selection of the initial image change.
CACHE_REVISION = 2
INITIAL_IMAGE_KEY = "photo"  # Stored in cache files.


class TargetData(NamedTuple):
    """Each member's M × n outputs on the M target images, and the pattern's initial image."""

    outputs: list[Tensor]
    initial_image: Tensor | None


def precompute_target_data(
    ensemble: Ensemble, images: ImageSet, initial_image_side: int | None, hardware: Hardware
) -> TargetData:
    """Compute the data or read it from the cache. Without a side, no initial image is selected."""
    members = ensemble.members
    key = [
        [CACHE_REVISION, *get_versions().values()],
        # These affect rounding, and a run's result must not depend on which run filled the cache.
        [hardware.device.type, hardware.precision, torch.get_num_threads()],
        [compute_model_identity(member) for member in members],
        compute_images_identity(images.samples),
        initial_image_side,
    ]
    path = get_cache_path("targets", key)
    if path.exists():
        tensors = {name: tensor.to(hardware.device) for name, tensor in load_tensors(path).items()}
        outputs = [tensors[str(index)] for index in range(len(members))]
        return TargetData(outputs, tensors.get(INITIAL_IMAGE_KEY))

    outputs, readable = compute_target_outputs(ensemble, images)
    tensors = {str(index): member_outputs for index, member_outputs in enumerate(outputs)}
    if initial_image_side:
        model, has_logits = members[0], get_class_table_name(members[0].name) is not None
        image = select_initial_image(model, has_logits, readable, outputs[0], initial_image_side)
        # The cache returns contiguous tensors, and reductions round differently in another layout.
        tensors[INITIAL_IMAGE_KEY] = image.contiguous()
    # An unreadable file must be reported by every run, and custom code may change undetected.
    if len(readable) == len(images) and all(member.is_optimizable for member in members):
        save_tensors(path, tensors)
    return TargetData(outputs, tensors.get(INITIAL_IMAGE_KEY))


@torch.no_grad()
def compute_target_outputs(ensemble: Ensemble, images: ImageSet) -> tuple[list[Tensor], ImageSet]:
    """Return each member's outputs, without augmentation (Sec. 3.2), and the readable images."""
    batch_outputs = []
    readable: list[Sample] = []
    size, crop = _select_preprocessing(ensemble)
    for samples, pixels in BatchReader(images.samples, size, 8, crop):
        inputs = to_unit_range(pixels.to(ensemble.members[0].mean.device))
        batch_outputs.append([member(inputs) for member in ensemble.members])
        readable += samples
    if not readable:
        raise UserError(f"data.target: none of the {images} can be read.")
    outputs = [torch.cat(chunks) for chunks in zip(*batch_outputs, strict=True)]
    return outputs, replace(images, samples=readable)


@torch.no_grad()
def derive_target_outputs(surrogate: FrozenModel, *targets: Target) -> Tensor:
    """Return a row of logits for each target: W · relu(W[target]) for the head's weights W.

    Each row is scaled so that its target's logit is `DERIVED_LOGIT`.
    """
    class_count = len(get_class_table(targets[0].class_table).targets)
    indices = torch.tensor([target.index for target in targets], device=surrogate.mean.device)
    logits = functional.one_hot(indices, class_count).to(surrogate.mean)
    if head_weights := _list_head_weights(surrogate.network, class_count):
        weights = torch.stack(head_weights).mean(dim=0)
        head_logits = weights[indices].relu() @ weights.T
        # With few classes, another class may have larger weights in the same direction.
        logits = head_logits.where((head_logits.argmax(dim=1) == indices)[:, None], logits)
    return logits * DERIVED_LOGIT / logits.gather(1, indices[:, None])


def _select_preprocessing(ensemble: Ensemble) -> tuple[int, str]:
    """Return the size and crop mode: a custom model's input size, or else the paper's protocol."""
    sizes = {member.size if is_custom_model(member.name) else None for member in ensemble.members}
    if len(sizes) == 1 and (size := sizes.pop()) is not None:
        return size, "auto"
    return PAPER_SIZE, "center"


def _list_head_weights(network: nn.Module, class_count: int) -> list[Tensor]:
    classifier = network.get_classifier() if hasattr(network, "get_classifier") else network  # type: ignore[operator]
    weights = []
    # A distilled transformer averages two heads.
    for head in classifier if isinstance(classifier, tuple) else (classifier,):
        layers = [layer for layer in head.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        if layers and len(layers[-1].weight) == class_count:
            weights.append(layers[-1].weight.float().flatten(1))
    return weights
