"""Temporary modifications of a surrogate that make its gradients more transferable."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from timm.models.densenet import DenseLayer
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ttp_lightning.core.errors import UserError
from ttp_lightning.models.ensemble import Ensemble
from ttp_lightning.models.frozen import FrozenModel

Block = BasicBlock | Bottleneck


class ModelChange(Protocol):
    """A modification of the surrogate that lasts for the attack on one batch."""

    def check(self, model: Ensemble) -> None:
        """Raise UserError if the change is not defined for the architecture of `model`."""

    def modify_model(self, model: Ensemble, clean: Tensor) -> AbstractContextManager[None]:
        """Return a context within which `model` is modified for the batch `clean`."""
        ...


@dataclass(frozen=True)
class SkipGradient(ModelChange):
    """SGM (Wu et al., 2020): the gradient through each residual branch is multiplied by `decay`.

    The first block of each ResNet stage is unchanged, as in its authors' code.
    """

    decay: float = 0.5

    def check(self, model: Ensemble) -> None:
        for member in model.members:
            if not any(isinstance(module, Block | DenseLayer) for module in member.modules()):
                raise UserError(f"SGM is defined for ResNets and DenseNets, not {member.name}.")

    @contextmanager
    def modify_model(self, model: Ensemble, clean: Tensor) -> Iterator[None]:
        def scale_input(module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            return self._scale_gradient(*inputs)

        def scale_output(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
            return self._scale_gradient(output)

        with ExitStack() as hooks:
            for name, module in model.named_modules():
                if isinstance(module, Block) and not name.endswith(".0"):
                    hooks.enter_context(module.conv1.register_forward_pre_hook(scale_input))
                elif isinstance(module, DenseLayer):
                    hooks.enter_context(module.register_forward_hook(scale_output))
            yield

    def _scale_gradient(self, features: Tensor) -> Tensor:
        branch = features.view_as(features)
        branch.register_hook(lambda gradient: gradient * self.decay)
        return branch


@dataclass(frozen=True)
class LinearBackward(ModelChange):
    """LinBP (Guo et al., 2020): from block `start` on, backward skips the branches' ReLUs.

    Each branch's gradient is rescaled to `decay` times the L2 norm of its exact gradient.
    """

    start: str = "layer3.1"
    decay: float = 0.5

    def check(self, model: Ensemble) -> None:
        for member in model.members:
            self._select_blocks(member)

    @contextmanager
    def modify_model(self, model: Ensemble, clean: Tensor) -> Iterator[None]:
        with ExitStack() as stack:
            for member in model.members:
                for name, block in self._select_blocks(member):
                    member.network.set_submodule(name, _LinearBlock(block, self.decay))
                    stack.callback(member.network.set_submodule, name, block)
            yield

    def _select_blocks(self, member: FrozenModel) -> list[tuple[str, Block]]:
        blocks = [
            (name, module)
            for name, module in member.network.named_modules()
            if isinstance(module, Block)
        ]
        names = [name for name, _ in blocks]
        is_standard = all(
            block.se is None and type(block.aa) is nn.Identity and type(block.act1) is nn.ReLU
            for _, block in blocks
        )
        if self.start not in names or not is_standard:
            raise UserError(
                f"LinBP is defined for ResNets with ReLUs, no SE or anti-aliasing layers, and a "
                f"block '{self.start}'. {member.name} is not one."
            )
        return blocks[names.index(self.start) :]


class _LinearBlock(nn.Module):
    def __init__(self, block: Block, decay: float) -> None:
        super().__init__()
        depth = 3 if isinstance(block, Bottleneck) else 2
        self.layers = [
            nn.Sequential(block.get_submodule(f"conv{n}"), block.get_submodule(f"bn{n}"))
            for n in range(1, depth + 1)
        ]
        self.shortcut = block.downsample or nn.Identity()
        self.decay = decay

    def forward(self, features: Tensor) -> Tensor:
        branch = _LinearBranch.apply(features, self.layers, self.decay)
        return (branch + self.shortcut(features)).relu_()


class _LinearBranch(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, features: Tensor, layers: Sequence[nn.Module], decay: float
    ) -> Tensor:
        context.decay, context.layer_graphs = decay, []
        for index, layer in enumerate(layers):
            inputs = (features.relu() if index else features).detach().requires_grad_()
            with torch.enable_grad():
                features = layer(inputs)
            context.layer_graphs.append((inputs, features))
        return features.detach()

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # `exact` passes through the ReLU masks, and `linear` skips them.
        exact = linear = gradient
        while context.layer_graphs:
            inputs, output = context.layer_graphs.pop()
            is_last_layer = exact is linear
            (linear,) = torch.autograd.grad(output, inputs, linear, retain_graph=True)
            exact = linear if is_last_layer else torch.autograd.grad(output, inputs, exact)[0]
            if context.layer_graphs:
                exact = exact * (inputs > 0)
        exact_norm, linear_norm = (g.float().flatten(1).norm(dim=1) for g in (exact, linear))
        factor = (
            context.decay * exact_norm / linear_norm.clamp(min=torch.finfo(linear_norm.dtype).tiny)
        )
        return linear * factor.view(-1, 1, 1, 1).to(linear.dtype), None, None


@dataclass(frozen=True)
class CleanFeatureMixup(ModelChange):
    """CFM (Byun et al., 2023): with `probability`, a layer mixes in shuffled clean features.

    Each channel's mixing ratio is uniform in [0, `most`]. It applies to linear layers, and to
    convolutions whose output is at most a quarter of the input's width.
    """

    probability: float = 0.1
    most: float = 0.75

    @contextmanager
    def modify_model(self, model: Ensemble, clean: Tensor) -> Iterator[None]:
        clean_features: dict[nn.Module, Tensor] = {}

        def store_features(layer: nn.Module, inputs: object, output: Tensor) -> None:
            if isinstance(layer, nn.Linear) or output.shape[-1] <= clean.shape[-1] // 4:
                clean_features[layer] = output.clone()

        def mix_features(layer: nn.Module, inputs: object, output: Tensor) -> Tensor:
            if torch.rand(()) >= self.probability:
                return output
            ratios = output.new_empty(*output.shape[:2], *[1] * (output.ndim - 2))
            shuffled = clean_features[layer][torch.randperm(len(output))]
            return output.lerp(shuffled, ratios.uniform_(0, self.most))

        with ExitStack() as hooks, torch.no_grad():
            for layer in model.modules():
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    hooks.enter_context(layer.register_forward_hook(store_features))
            model(clean)
        with ExitStack() as hooks:
            for layer in clean_features:
                hooks.enter_context(layer.register_forward_hook(mix_features))
            yield
