"""The classifiers under evaluation, and the defenses applied to their inputs."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor

from ttp_lightning.core.digest import compute_digest, compute_weights_digest
from ttp_lightning.core.hardware import Hardware, disable_tf32
from ttp_lightning.defenses.registry import FILTERS, NO_DEFENSE, Defense
from ttp_lightning.models.frozen import FrozenModel
from ttp_lightning.models.identity import (
    Signature,
    compute_behavior_signature,
    compute_model_identity,
    draw_probe_pixels,
)

# In logits. bf16 rounding rarely moves a margin this far: see docs/speed.md.
FP32_RECHECK_MARGIN = 0.3
DEFENSE_PROBE_SIZE = 32


class Victim:
    """A classifier that runs in bf16 if `hardware` does, with an fp32 recheck of small margins."""

    def __init__(self, model: FrozenModel, hardware: Hardware) -> None:
        self.name = model.name
        self.weights_digest = model.weights_digest
        self.identity = compute_model_identity(model)
        self.fp32_model = model.optimize_for(Hardware(hardware.device, bf16=False))
        self.bf16_model = model.optimize_for(hardware) if hardware.bf16 else None

    @cached_property
    def signature(self) -> Signature:
        return compute_behavior_signature(self.fp32_model)

    def compute_output_digest(self) -> str | None:
        """Digest a custom model's outputs, since its code may read files that no card lists."""
        return None if self.fp32_model.is_optimizable else compute_digest(self.signature)

    @torch.inference_mode()
    def predict(self, images: Tensor, counted_classes: Tensor) -> Tensor:
        """Return the top-1 class of each of `images`, N × 3 × H × W in [0, 1].

        `counted_classes` (N × k) holds the classes counted for each image. If one of them wins or
        loses by less than FP32_RECHECK_MARGIN in bf16, the image is classified again in fp32.
        """
        if self.bf16_model is None:
            return self._compute_fp32_logits(images).argmax(dim=1)
        logits = self.bf16_model(images)
        top_logit, second_logit = logits.topk(2, dim=1).values.unbind(dim=1)
        is_near_top = (
            logits.gather(1, counted_classes).amax(dim=1) > top_logit - FP32_RECHECK_MARGIN
        )
        needs_recheck = is_near_top & (top_logit - second_logit < FP32_RECHECK_MARGIN)
        if needs_recheck.any():
            logits[needs_recheck] = self._compute_fp32_logits(images[needs_recheck])
        return logits.argmax(dim=1)

    @disable_tf32()
    def _compute_fp32_logits(self, images: Tensor) -> Tensor:
        return self.fp32_model(images)


class VictimSet:
    """Loaded `victims` and `defenses`, by name. The defense "none" is always included."""

    def __init__(self, victims: Sequence[Victim], defenses: Mapping[str, Defense]) -> None:
        self.victims = {victim.name: victim for victim in victims}
        self.defenses = {NO_DEFENSE: FILTERS[NO_DEFENSE], **defenses}
        self._defense_digests: dict[str, str] = {}

    @torch.inference_mode()
    def compute_defense_digest(self, name: str, device: torch.device) -> str:
        """Digest the defense's output on a fixed image, which covers its weights and its code."""
        if name not in self._defense_digests:
            probe = draw_probe_pixels("defense", DEFENSE_PROBE_SIZE).to(device)
            output_digest = compute_weights_digest({name: self.defenses[name](probe).half()})
            self._defense_digests[name] = compute_digest([name, output_digest])
        return self._defense_digests[name]
