"""Locating the files of timm's pretrained weights, which timm would revalidate on every load."""

from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch
from timm.models import PretrainedCfg

from ttp_lightning.models.weights.downloads import (
    download_file,
    fetch_hub_file,
    find_cached_hub_file,
)

# In timm's order of preference.
HUB_FILENAMES = ("model.safetensors", "pytorch_model.bin")


def fetch_weights(config: PretrainedCfg) -> dict[str, Any]:
    """Download the weights unless cached. Return the `pretrained_cfg_overlay` that loads them."""
    if config.hf_hub_id:
        path = fetch_hub_file(config.hf_hub_id, _list_hub_filenames(config))
        # `custom_load` describes the .npz file at `url`. The hub's copy is a state dict.
        return {"file": str(path), "custom_load": False}
    # timm reads this cache itself, but its download has no timeout.
    download_file(get_source_url(config), _get_torch_hub_path(config))
    return {}


def is_cached(config: PretrainedCfg) -> bool:
    """Return whether the weights can be loaded without a download."""
    if config.hf_hub_id:
        return find_cached_hub_file(config.hf_hub_id, _list_hub_filenames(config)) is not None
    return _get_torch_hub_path(config).exists()


def get_source_url(config: PretrainedCfg) -> str:
    """Return the URL of the Hugging Face repository, or else of the weights file."""
    return f"https://huggingface.co/{config.hf_hub_id}" if config.hf_hub_id else str(config.url)


def _list_hub_filenames(config: PretrainedCfg) -> tuple[str, ...]:
    return (config.hf_hub_filename,) if config.hf_hub_filename else HUB_FILENAMES


def _get_torch_hub_path(config: PretrainedCfg) -> Path:
    filename = Path(urlparse(get_source_url(config)).path).name
    return Path(torch.hub.get_dir(), "checkpoints", filename)
