"""The interface that every generator architecture implements."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from torch import Tensor, nn


class Locality(NamedTuple):
    """What tiled inference needs to reproduce the output for a whole image, in pixels.

    An output pixel depends only on the inputs within `receptive_radius`, and on its own
    coordinates modulo `period`.
    """

    receptive_radius: int
    period: int


class BaseGenerator(nn.Module, ABC):
    """Base class of the generator architectures.

    A subclass takes the keys of `method.generator` as constructor arguments, and raises ValueError
    for invalid values. Its layers' attribute names are stored in generator files and checkpoints.
    """

    # Whether `compile=auto` may apply torch.compile: true if the generator dominates a step.
    benefits_from_compile: ClassVar[bool] = False
    supports_channels_last: ClassVar[bool] = True

    def __init__(self, locality: Locality | None) -> None:
        """Without a `locality`, inference never splits a large image into tiles."""
        super().__init__()
        self.locality = locality

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """Map (N, 3, H, W) `images` in [0, 1], of any size, to a proposal of the same shape.

        `Perturber.project` turns the proposal into adversarial images within the budget.
        """

    @property
    def tile_side(self) -> int | None:
        """Side length of the learned tile in pixels, or None if the architecture has no tile."""
        return None

    def get_row_parameters(self) -> dict[str, nn.Parameter]:
        """Return the parameters that have one row for each target, by name.

        A generator that has any is class-conditioned: its `forward` also takes `rows`, shape (N,).
        """
        return {}

    def initialize_tile(self, image: Tensor, row: int = 0) -> None:
        """Initialize a tile from a (3, tile_side, tile_side) `image` (`method.photo_start`)."""
        raise NotImplementedError(f"{type(self).__name__} has no tile to initialize.")
