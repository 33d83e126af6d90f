"""The losses of GAP and CDA, whose target is a class index instead of a distribution."""

from collections.abc import Mapping, Sequence

from torch import Tensor
from torch.nn import functional

from ttp_lightning.losses.objective import ClassTerm, get_clean_key

# Keeps the logarithm finite once a whole batch is classified with certainty.
LOG_EPSILON = 1e-12


class CrossEntropy(ClassTerm):
    """`weight` times the mean cross-entropy of the N × n logits on `view` with the target class.

    `logarithm` (GAP) takes the log of that mean. `relativistic` (CDA) first subtracts the logits
    on the unperturbed view.
    """

    def __init__(
        self, view: str, relativistic: bool = False, logarithm: bool = False, weight: float = 1.0
    ) -> None:
        self.views: Sequence[str] = (view,)
        self.clean_views = self.views if relativistic else ()
        self.logarithm = logarithm
        self.weight = weight

    def __call__(self, outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
        logits = outputs[self.views[0]]
        if self.clean_views:
            logits = logits - outputs[get_clean_key(self.views[0])]
        loss = functional.cross_entropy(logits, target)
        return self.weight * ((loss + LOG_EPSILON).log() if self.logarithm else loss)
