"""Converting what a classifier returns into one logit for each class."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ttp_lightning.core.errors import UserError

MIN_PROBABILITY = 1e-30
# Autograd nodes that only rearrange their input.
LAYOUT_NODES = (
    *("Alias", "Cat", "Clone", "Reshape", "Select", "Slice", "Squeeze"),
    *("ToCopy", "UnsafeView", "Unsqueeze", "View"),
)


class NoGradients(UserError):
    """A model that runs outside torch received an input that requires gradients."""


@dataclass(frozen=True)
class OutputAdapter:
    """Maps a tensor, tuple, list or mapping of outputs to float32, N × `class_count`.

    A single output for two classes is the score of the second.
    """

    class_count: int | None = None
    is_probability: bool = False

    def __call__(self, outputs: object, batch_size: int) -> Tensor:
        scores = self.select_scores(outputs, batch_size)
        if self.class_count == 2 and scores.shape[1] == 1:
            scores = torch.cat(
                [1 - scores, scores] if self.is_probability else [-scores, scores], 1
            )
            # Halved, so that softmax gives the sigmoid of the single logit.
            scores = scores if self.is_probability else scores / 2
        return scores.clamp(min=MIN_PROBABILITY).log() if self.is_probability else scores

    def select_scores(self, outputs: object, batch_size: int) -> Tensor:
        """Return the first tensor of the expected shape, since auxiliary logits come later."""
        tensors = _list_tensors(outputs)
        if self.class_count is None:
            matrices = [t for t in tensors if t.ndim == 2 or t is outputs]
            if len({matrix.shape for matrix in matrices}) == 1:
                return matrices[0].float()
        else:
            for width in (2, 1) if self.class_count == 2 else (self.class_count,):
                expected = [length for length in (batch_size, width) if length != 1]
                for tensor in tensors:
                    if list(tensor.squeeze().shape) == expected:
                        return tensor.reshape(batch_size, width).float()
        shapes = " and ".join(str(list(tensor.shape[1:])) for tensor in tensors)
        description = f"outputs of shape {shapes}" if tensors else "no floating-point tensor"
        classes = f"each of {self.class_count} classes" if self.class_count else "each class"
        raise UserError(
            f"The model returns {description} for an image. It must return one tensor with a "
            f"number for {classes}."
        )


def detect_adapter(
    network: Callable[[Tensor], object], inputs: Tensor, class_count: int
) -> OutputAdapter:
    """Run `network` on `inputs`, and return the adapter for the kind of scores that it returns."""
    adapter = OutputAdapter(class_count)

    def compute_scores(batch: Tensor) -> Tensor:
        return adapter.select_scores(network(batch), len(batch))

    with torch.no_grad():
        scores, repeated = compute_scores(inputs.clone()), compute_scores(inputs.clone())
    if not scores.isfinite().all():
        raise UserError("The model returns NaN or infinite outputs. Check its weights.")
    if not torch.allclose(scores, repeated, rtol=1e-3, atol=1e-4):
        raise UserError("The model is not deterministic. Call eval() before exporting it.")
    if not _is_in_unit_range(scores):
        return adapter
    if scores.shape[1] == 1:
        return replace(adapter, is_probability=_is_sigmoid(compute_scores, inputs))
    sums = scores.sum(dim=1)
    return replace(adapter, is_probability=torch.allclose(sums, torch.ones_like(sums), atol=1e-4))


def _is_sigmoid(compute_scores: Callable[[Tensor], Tensor], inputs: Tensor) -> bool:
    """A logit may lie in [0, 1] by chance, and its decision threshold is 0 instead of 0.5."""
    with torch.no_grad():
        if not all(_is_in_unit_range(compute_scores(scale * inputs)) for scale in (-1e3, 1e3)):
            return False
    try:
        with torch.enable_grad():
            node = compute_scores(inputs.clone().requires_grad_().clone()).grad_fn
    except NoGradients:
        # There is no autograd graph to inspect. A logit in [0, 1] would predict only one class.
        return True
    while node is not None and node.name().startswith(LAYOUT_NODES):
        node = node.next_functions[0][0]
    operation = "" if node is None else node.name()
    if not operation.startswith(("Sigmoid", "Softmax", "Addmm", "Mm", "Convolution")):
        raise UserError(
            "The model's single output stays within [0, 1], so it could be a logit or a "
            "probability. Return one logit for each of the two classes."
        )
    return operation.startswith(("Sigmoid", "Softmax"))


def _is_in_unit_range(scores: Tensor) -> bool:
    return not ((scores < 0) | (scores > 1 + 1e-4)).any()


def _list_tensors(outputs: object) -> list[Tensor]:
    if isinstance(outputs, Tensor):
        return [outputs] if outputs.is_floating_point() else []
    if hasattr(outputs, "logits"):
        return _list_tensors(outputs.logits)
    if isinstance(outputs, Mapping):
        # The sort is stable: auxiliary entries move last, and the others keep their order.
        keys = ["logits"] if "logits" in outputs else sorted(outputs, key=lambda k: "aux" in str(k))
        outputs = [outputs[key] for key in keys]
    items = outputs if isinstance(outputs, tuple | list) else ()
    return [tensor for item in items for tensor in _list_tensors(item)]
