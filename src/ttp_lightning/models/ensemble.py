"""One or more frozen models, used together as the surrogate (the paper's discriminator)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ttp_lightning.core.errors import UserError
from ttp_lightning.models.frozen import FrozenModel

FUSIONS = ("outputs", "losses", "draw")


def resolve_fusion(fusion: str, member_count: int, all_classify: bool) -> str:
    """Validate `fusion` and resolve "auto". Only logits can be averaged across models."""
    if fusion not in ("auto", *FUSIONS):
        raise UserError(f"fusion={fusion} is unknown. Use auto, {', '.join(FUSIONS)}.")
    if member_count == 1:
        return "outputs"
    if fusion == "auto":
        return "outputs" if all_classify else "losses"
    if fusion == "outputs" and not all_classify:
        raise UserError(
            "fusion=outputs averages logits, and a model without a classifier has none. Use "
            "fusion=losses or fusion=draw."
        )
    return fusion


class Ensemble(nn.Module):
    """Maps (N, 3, H, W) images to one or more (N, D) outputs, each with a separate loss.

    With `fusion="outputs"` the only output is the mean over `members`. Otherwise each member has
    one: "losses" evaluates all members at every step, and "draw" a random one.
    """

    def __init__(self, members: Sequence[FrozenModel], fusion: str = "outputs") -> None:
        super().__init__()
        # The list keeps the element type; the ModuleList registers the submodules.
        self.members = list(members)
        self.registered = nn.ModuleList(members)
        self.fusion = fusion

    @property
    def accepts_windows(self) -> bool:
        """Whether no member would resize a window to the size of a whole image."""
        return all(member.is_window_sized or not member.fixed_size for member in self.members)

    def forward(self, images: Tensor) -> Tensor:
        """Return the mean of the members' outputs, regardless of `fusion`."""
        return _average_tensors([member(images) for member in self.members])

    def list_selections(self) -> list[list[int]]:
        """Return each list of output indices that a training step may use, all equally likely."""
        indices = [0] if self.fusion == "outputs" else list(range(len(self.members)))
        return [[index] for index in indices] if self.fusion == "draw" else [indices]

    def select_members(self, random_integer: int) -> list[int]:
        """Return the indices of the outputs that one training step uses."""
        selections = self.list_selections()
        return selections[random_integer % len(selections)]

    def compute_outputs(self, images: Tensor, member_indices: Sequence[int]) -> list[Tensor]:
        """Return one output for each of `member_indices`, as `select_members` returns them."""
        if self.fusion == "outputs":
            return [self(images)]
        return [self.members[index](images) for index in member_indices]

    def fuse_outputs(self, member_outputs: Sequence[Tensor]) -> list[Tensor]:
        """Apply `fusion` to precomputed outputs, one for each member."""
        if self.fusion == "outputs":
            return [_average_tensors(member_outputs)]
        return list(member_outputs)


def _average_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.stack(list(tensors)).mean(dim=0)
