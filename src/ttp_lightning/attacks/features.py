"""Selection of a model's intermediate layers, and extraction of their features."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from ttp_lightning.core.budget import to_unit_range
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.batch_reader import BatchReader
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.models.frozen import FrozenModel


class _StopForward(Exception):
    """Ends a forward pass after the last requested layer."""


def resolve_layer_names(model: FrozenModel, layers: Sequence[str | float]) -> list[str]:
    """Return the distinct module names of `layers`.

    A number is a fraction of the depth: 0.44 of ResNet-50's 16 blocks is `layer2.3`.
    """
    modules, blocks = dict(model.network.named_modules()), _list_block_names(model.network)
    names = []
    for layer in layers:
        if not isinstance(layer, str) and 0 < layer <= 1 and blocks:
            layer = blocks[max(0, round(layer * len(blocks)) - 1)]
        if layer not in modules:
            raise UserError(
                f"{model.name} has no layer '{layer}'. Use a fraction of the depth in (0, 1], or "
                f"a name such as {', '.join(blocks[:3])}."
            )
        names.append(str(layer))
    return list(dict.fromkeys(names))


def extract_features(
    model: FrozenModel, images: Tensor, names: Sequence[str], with_outputs: bool = False
) -> list[Tensor]:
    """Return the float32 output of each layer in `names`, then the model's if `with_outputs`."""
    features: dict[str, Tensor] = {}

    def store_output(name: str, module: nn.Module, inputs: object, output: Tensor) -> None:
        # A copy, because the next layer may work in place.
        features[name] = output.float().clone()
        if len(features) == len(names) and not with_outputs:
            raise _StopForward

    outputs = []
    with ExitStack() as hooks, suppress(_StopForward):
        for name in names:
            layer = model.network.get_submodule(name)
            hooks.enter_context(layer.register_forward_hook(partial(store_output, name)))
        outputs.append(model(images))
    return [*(features[name] for name in names), *outputs]


@torch.no_grad()
def extract_image_features(
    model: FrozenModel,
    images: ImageSet,
    size: int,
    names: Sequence[str],
    transform: Callable[[Tensor], Tensor],
) -> list[Tensor]:
    """Return `transform` of each layer's features, for all readable `images` cropped to `size`."""
    batches = []
    for _, pixels in BatchReader(images.samples, size, batch_size=16):
        inputs = to_unit_range(pixels.to(model.mean.device))
        batches.append(list(map(transform, extract_features(model, inputs, names))))
    if not batches:
        raise UserError(f"None of the {images} can be read.")
    return [torch.cat(chunks) for chunks in zip(*batches, strict=True)]


def _list_block_names(network: nn.Module) -> list[str]:
    """Return, in order, the modules that no skip connection bypasses."""
    layers = dict(network.named_modules())
    names = list(layers)
    candidates_by_architecture = (
        [name for name in names if isinstance(layers[name], BasicBlock | Bottleneck)],
        [name for name in names if name.rpartition(".")[2].startswith(("denseblock", "transit"))],
        [name for name in names if name.rpartition(".")[0].endswith("blocks")],
        [name for name in names if name.startswith("features.") and type(layers[name]) is nn.ReLU],
        [stage["module"] for stage in getattr(network, "feature_info", [])],
    )
    return next(filter(None, candidates_by_architecture), [])
