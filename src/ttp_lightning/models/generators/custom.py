"""A user's own nn.Module as a generator."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ttp_lightning.core.errors import UserError, format_error
from ttp_lightning.models.generators.base import BaseGenerator


class CustomGenerator(BaseGenerator):
    """Wraps the module that `config` describes by `_target_`, which imports and calls user code.

    The module is the submodule `network`, so `method.optimizer.lr_of.network` applies to it.
    """

    # `Tensor.view` in user code fails on channels-last activations.
    supports_channels_last = False

    def __init__(self, config: Mapping[str, Any]) -> None:
        # Imported here, so that loading a built-in generator does not import Hydra.
        from ttp_lightning.config.loading import instantiate_object

        super().__init__(locality=None)
        self.name = config["_target_"]
        network = instantiate_object(dict(config), "method.generator")
        if not isinstance(network, nn.Module):
            raise UserError(
                f"method.generator: {self.name} returned a {type(network).__name__}, but a "
                "generator must be a torch.nn.Module."
            )
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        # A copy, because an in-place layer would otherwise change the center of the projection.
        output = self.network(images.contiguous().clone())
        if not isinstance(output, Tensor) or output.shape != images.shape:
            actual = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise UserError(
                f"method.generator: {self.name} returned {actual} for an input of shape "
                f"{tuple(images.shape)}. It must return a tensor of the same shape."
            )
        return output


def list_parameter_names(target_name: str) -> list[str]:
    """Import the class or function `target_name`, and return the names of its parameters."""
    from hydra.utils import get_object

    try:
        return list(inspect.signature(get_object(target_name)).parameters)
    except (ImportError, TypeError, ValueError) as error:
        reason = format_error(error.__cause__ or error)
        raise UserError(f"method.generator._target_={target_name} is invalid: {reason}") from error
