"""Image classifiers in the transformers format, from Hugging Face or a directory."""

import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from ttp_lightning.core.errors import Unavailable, UserError, format_error
from ttp_lightning.core.extras import require_extra
from ttp_lightning.core.model_names import HUB_PREFIX
from ttp_lightning.core.trust import Source, Trust, is_trusted, require_trust
from ttp_lightning.models.weights.downloads import configure_hub_client


@dataclass(frozen=True)
class Preprocessing:
    """A model's input side length, and its normalization for RGB pixels in [0, 1]."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    is_bgr: bool = False


class HubClassifier(nn.Module):
    """Adapts a transformers classifier to map normalized RGB tensors to logits."""

    def __init__(self, inner: nn.Module, is_bgr: bool) -> None:
        super().__init__()
        self.inner = inner
        self.is_bgr = is_bgr

    def forward(self, images: Tensor) -> Tensor:
        return self.inner(pixel_values=images.flip(1) if self.is_bgr else images).logits


@dataclass(frozen=True)
class HubModel:
    """The model at `location`, a repository id or directory. See read_checkpoint for `owners`."""

    location: str
    trust: Trust = False
    owners: Sequence[Source] = ()

    def load_network(self) -> nn.Module:
        """Return the classifier in float32. Raise if the checkpoint lacks any tensor."""
        network, loading_info = self._load_pretrained(
            "AutoModelForImageClassification",
            output_loading_info=True,
            dtype=torch.float32,
            weights_only=not is_trusted(self.trust, self._list_sources()),
        )
        if missing := sorted(loading_info["missing_keys"]):
            raise UserError(
                f"{self.location} has no weights for {missing[0]}, so it is not a trained "
                "classifier."
            )
        return network

    def measure_preprocessing(self) -> Preprocessing:
        """Infer the preprocessing from solid colors, since processors' setting names vary."""
        is_grayscale = getattr(self._load_pretrained("AutoConfig"), "num_channels", 3) == 1
        mode = "L" if is_grayscale else "RGB"
        images = [Image.new(mode, (64, 64), color) for color in ("black", "white", "red")]
        pixels = self._load_pretrained("AutoImageProcessor")(images, return_tensors="pt")[
            "pixel_values"
        ]
        black, white, red = pixels[..., pixels.shape[-2] // 2, pixels.shape[-1] // 2]
        is_bgr = bool((red - black).abs().argmax() != 0)
        if is_bgr:
            black, white = black.flip(0), white.flip(0)
        std = 1 / (white - black)
        mean = -black * std
        return Preprocessing(pixels.shape[-1], tuple(mean.tolist()), tuple(std.tolist()), is_bgr)

    def _load_pretrained(self, class_name: str, **options: Any) -> Any:
        require_extra("huggingface", "transformers", f"The Hugging Face model {self.location}")
        # Deferred: the import takes seconds.
        import transformers

        transformers.logging.disable_progress_bar()
        load = getattr(transformers, class_name).from_pretrained
        options["trust_remote_code"] = is_trusted(self.trust, self._list_sources())
        try:
            # By default transformers revalidates cached files. A cache miss raises OSError.
            with suppress(OSError):
                return load(self.location, local_files_only=True, **options)
            configure_hub_client()
            return load(self.location, **options)
        except Exception as error:  # The download layers share no narrower base class.
            if isinstance(error, pickle.UnpicklingError) or "trust_remote_code" in str(error):
                reason = f"{self.location} has code or pickles that run when it is loaded."
                require_trust(self.trust, self._list_sources(), reason)
            raise Unavailable(
                f"{self.location} could not be loaded: {format_error(error)}"
            ) from error

    def _list_sources(self) -> list[Source]:
        directories = [Path(self.location)] if Path(self.location).is_dir() else []
        return [*self.owners, HUB_PREFIX + self.location, *directories]
