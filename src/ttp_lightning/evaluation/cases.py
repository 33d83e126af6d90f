"""Evaluation cases, and the record fields and identity that are known before measuring one."""

from dataclasses import dataclass
from typing import NamedTuple

from ttp_lightning.config.schema.evaluate import PER_IMAGE
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.classes import Target
from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.core.versions import get_versions
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.labels.targets import get_target_name
from ttp_lightning.evaluation.attackers import Attacker
from ttp_lightning.evaluation.sampling import Sampling, Selection
from ttp_lightning.evaluation.victim import VictimSet
from ttp_lightning.storage.records import Record

# Increment it whenever the same inputs give other counts, so that stored records are not reused.
SCORING_REVISION = 1


class EvaluationCase(NamedTuple):
    """The combination that one record measures. `victim` and `defense` are keys of a VictimSet."""

    attacker: Attacker
    budget: Budget
    victim: str
    defense: str


@dataclass(frozen=True)
class RecordTemplates:
    """Builds records without counts. Their `identity` digests every input of the measurement."""

    images: ImageSet
    sampling: Sampling
    hardware: Hardware
    victim_set: VictimSet

    def build_template(self, case: EvaluationCase, selection: Selection) -> Record:
        attacker, sampling = case.attacker, self.sampling
        target, victim = attacker.target, self.victim_set.victims[case.victim]
        crop = self.images.resolve_crop(sampling.crop)
        is_sampled = len(selection.names) == sampling.limit
        target_key: object
        if isinstance(target, Target):
            target_index, target_key, protocol = target.index, target.index, sampling.protocol
        else:
            target_key = {name: target.by_name[name].index for name in selection.names}
            target_index, protocol = None, PER_IMAGE
        identity = {
            "attack": [attacker.digest, target.class_table, target_key, case.budget.levels],
            "victim": [victim.identity, victim.compute_output_digest()],
            "defense": self.victim_set.compute_defense_digest(case.defense, self.hardware.device),
            "images": [selection.identity, sampling.size, crop],
            "options": [sampling.protocol, sampling.seed, self.hardware.precision],
            "software": [SCORING_REVISION, get_versions()],
        }
        return Record(
            attack=attacker.name,
            target=target_index,
            target_name=get_target_name(target),
            victim=case.victim,
            defense=case.defense,
            eps=case.budget.levels,
            protocol=protocol,
            white_box=attacker.is_white_box(victim),
            discriminators=list(attacker.discriminators or ()),
            generator=attacker.file,
            generator_digest=attacker.digest,
            victim_digest=victim.weights_digest,
            images=self.images.origin,
            images_digest=selection.names_digest,
            precision=self.hardware.precision,
            variant=dict(attacker.variant),
            sample=f"{sampling.limit} with seed {sampling.seed}" if is_sampled else "all",
            images_stamp=selection.identity,
            size=sampling.size,
            versions=get_versions(),
            crop=crop,
            sample_check=self.images.is_starter,
            excluded=selection.excluded_count,
            victim_identity=victim.identity,
            identity=compute_digest(identity),
            dataset_identity=selection.dataset_identity,
            surrogate_digest=compute_digest(sorted(attacker.surrogate_digests)),
        )
