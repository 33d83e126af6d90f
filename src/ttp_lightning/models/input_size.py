"""Lets a fixed-size timm transformer classify a window of an image at the image's scale."""

from timm.models import Beit, Eva, SwinTransformer, VisionTransformer

from ttp_lightning.models.frozen import FrozenModel

# Their set_input_size resamples the position embeddings, and accepts any side length.
RESIZABLE_NETWORKS = (Beit, Eva, SwinTransformer, VisionTransformer)


def supports_windows(model: FrozenModel) -> bool:
    """Return whether `model` accepts a window, at least after `adapt_to_window`."""
    is_resizable = model.is_optimizable and type(model.network) in RESIZABLE_NETWORKS
    return is_resizable or not model.fixed_size


def adapt_to_window(model: FrozenModel, window: float) -> None:
    """Shrink the input of a fixed-size `model`, in place, to the fraction `window` of its side."""
    if not model.fixed_size or window == 1:
        return
    network = model.network
    assert isinstance(network, RESIZABLE_NETWORKS)
    patch_side: int = network.patch_embed.patch_size[0]  # type: ignore[index, assignment]
    model.size = patch_side * max(1, round(window * model.size / patch_side))
    model.is_window_sized = True
    network.set_input_size(img_size=(model.size, model.size))
