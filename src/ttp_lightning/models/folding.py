"""Folding a frozen model's BatchNorm layers into the convolutions that feed them."""

from collections import Counter

import torch
from timm.layers import BatchNormAct2d, Conv2dSame
from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.nn.utils.fusion import fuse_conv_bn_weights

# Exact types: a subclass may standardize its weights, which would undo the fold.
CONVOLUTIONS = (nn.Conv2d, Conv2dSame)
NORMS = (nn.BatchNorm2d, BatchNormAct2d)


def fold_batch_norms(model: nn.Module, example: Tensor) -> None:
    """Fold an eval-mode `model` in place, preserving its function. `example` is one input."""
    for convolution_name, norm_name in _find_foldable_pairs(model, example):
        convolution, norm = model.get_submodule(convolution_name), model.get_submodule(norm_name)
        assert isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
        if norm.running_mean is None or norm.running_var is None:
            continue
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            convolution.weight,
            convolution.bias,
            norm.running_mean,
            norm.running_var,
            norm.eps,
            norm.weight,
            norm.bias,
        )
        activation = norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity()
        model.set_submodule(norm_name, activation)


@torch.enable_grad()
def _find_foldable_pairs(model: nn.Module, example: Tensor) -> list[tuple[str, str]]:
    """Return (convolution, norm) names where the norm is the convolution's only consumer.

    The pairs come from the autograd graph, since attribute order does not imply data flow.
    """
    names = {module: name for name, module in model.named_modules()}
    producers: dict[Node | None, nn.Module] = {}
    norm_inputs: dict[nn.Module, Node | None] = {}
    call_counts: Counter[nn.Module] = Counter()

    def record_call(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        call_counts[module] += 1
        if type(module) in NORMS:
            norm_inputs[module] = inputs[0].grad_fn
        else:
            producers[output.grad_fn] = module

    hooks = [
        module.register_forward_hook(record_call)
        for module in names
        if type(module) in CONVOLUTIONS + NORMS
    ]
    consumer_counts = _count_consumers(model(example.detach().requires_grad_()).grad_fn)
    for hook in hooks:
        hook.remove()
    return [
        (names[producers[node]], names[norm])
        for norm, node in norm_inputs.items()
        if node in producers
        if consumer_counts[node] == call_counts[norm] == call_counts[producers[node]] == 1
    ]


def _count_consumers(root: Node) -> Counter[Node | None]:
    consumer_counts: Counter[Node | None] = Counter()
    pending = [root]
    while pending:
        for node, _ in pending.pop().next_functions:
            if node is not None:
                consumer_counts[node] += 1
                if consumer_counts[node] == 1:
                    pending.append(node)
    return consumer_counts
