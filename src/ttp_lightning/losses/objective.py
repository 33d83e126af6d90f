"""Eq. 9: the loss as a sum of named terms."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor

from ttp_lightning.core.errors import UserError


class LossTerm(Protocol):
    """One summand of the loss. `views` names the entries of `method.views` that it reads."""

    views: Sequence[str]

    def __call__(self, outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
        """Return a scalar from the surrogate's N × n outputs, by view, and N × n target outputs."""
        ...


class ClassTerm:
    """A term whose `target` is the N images' class indices. It needs a surrogate with logits.

    For each view in `clean_views`, `outputs[get_clean_key(view)]` has the unperturbed logits.
    """

    clean_views: Sequence[str] = ()


def get_clean_key(view: str) -> str:
    """Return the key of the outputs on the unperturbed `view`."""
    return f"{view} (clean)"


class Objective:
    """The sum of `terms`. A term that is None is disabled."""

    def __init__(self, terms: Mapping[str, LossTerm | None]) -> None:
        self.terms = {name: term for name, term in terms.items() if term is not None}
        if not self.terms:
            raise UserError("Every loss term is null. Keep at least one of method.terms.")
        # Views that no term reads are never computed.
        self.views = list(
            dict.fromkeys(view for term in self.terms.values() for view in term.views)
        )
        class_terms = [term for term in self.terms.values() if isinstance(term, ClassTerm)]
        self.clean_views = list(
            dict.fromkeys(view for term in class_terms for view in term.clean_views)
        )
        self.needs_classifier = bool(class_terms)
        self.needs_distribution = len(class_terms) < len(self.terms)

    def __call__(
        self,
        outputs: Mapping[str, Tensor],
        target: Tensor,
        target_index: int | Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Return each term's value by name, and their sum as `loss`.

        `target_index` is the class of all images, or a tensor with the class of each.
        """
        values = {}
        for name, term in self.terms.items():
            if isinstance(term, ClassTerm):
                assert target_index is not None
                classes = target.new_zeros(len(target), dtype=torch.long) + target_index
                values[name] = term(outputs, classes)
            else:
                values[name] = term(outputs, target)
        first, *others = values.values()
        return {"loss": sum(others, first), **values}
