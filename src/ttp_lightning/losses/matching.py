"""Distribution matching (Eqs. 3 and 4) and neighbourhood matching (Eqs. 5–8).

Every input is a batch of surrogate outputs: N × n logits or features. In each term, `view` names
the perturbed view that it reads, and `weight` multiplies its value.
"""

from collections.abc import Mapping, Sequence

from torch import Tensor
from torch.nn import functional

from ttp_lightning.core.errors import UserError

RUNNER_UP_COUNT = 20
RUNNER_UP_TEMPERATURE = 2.0


def symmetric_kl(first: Tensor, second: Tensor) -> Tensor:
    """Return KL(p‖q) + KL(q‖p), shape N, where p and q are the softmaxes of paired rows."""
    log_p, log_q = first.log_softmax(dim=1), second.log_softmax(dim=1)
    return ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(dim=1)


def compute_expected_logits(logits: Tensor, target_logits: Tensor) -> Tensor:
    """Return softmax(target_logits) · logits for paired rows, shape N."""
    return (target_logits.softmax(dim=1) * logits).sum(dim=1)


def compute_runner_up_logits(logits: Tensor, target_logits: Tensor) -> Tensor:
    """Return logsumexp(logits / 2), shape N, over the 20 classes after the target row's first."""
    ranked_classes = target_logits.topk(min(RUNNER_UP_COUNT + 1, logits.shape[1])).indices
    return (logits.gather(1, ranked_classes[:, 1:]) / RUNNER_UP_TEMPERATURE).logsumexp(dim=1)


def compute_cosine_similarities(first: Tensor, second: Tensor) -> Tensor:
    """Return the N × N cosine similarities of Eqs. 5 and 6."""
    return functional.normalize(first, dim=1) @ functional.normalize(second, dim=1).T


def compute_shared_norm_similarities(first: Tensor, second: Tensor) -> Tensor:
    """Return N × N dot products divided by Σᵢ ‖firstᵢ‖ ‖secondᵢ‖, as the authors' code does."""
    return first @ second.T / (first.norm(dim=1) * second.norm(dim=1)).sum()


SIMILARITIES = {
    "cosine": compute_cosine_similarities,
    "shared_norm": compute_shared_norm_similarities,
}
REDUCTIONS = {"sum": Tensor.sum, "mean": Tensor.mean}


class DistributionMatching:
    """The mean symmetric KL to the target outputs: Eq. 3, or Eq. 4 on an augmented view."""

    def __init__(self, view: str, weight: float = 1.0) -> None:
        self.views: Sequence[str] = (view,)
        self.weight = weight

    def __call__(self, outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
        return self.weight * symmetric_kl(outputs[self.views[0]], target).mean()


class LogitMatching:
    """The mean of −softmax(target) · logits: the cross-entropy without its log-sum-exp.

    A KL term can decrease by lowering the source class's logit, which transfers poorly, and its
    gradient vanishes once the surrogate predicts the target. This term does neither.
    """

    def __init__(self, view: str, weight: float = 1.0) -> None:
        self.views: Sequence[str] = (view,)
        self.weight = weight

    def __call__(self, outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
        return -self.weight * compute_expected_logits(outputs[self.views[0]], target).mean()


class RunnerUpPenalty:
    """The mean of `compute_runner_up_logits`.

    `LogitMatching` also rewards what the target shares with similar classes, such as the pug for
    the French bulldog, and victims then predict those.
    """

    def __init__(self, view: str, weight: float = 1.0) -> None:
        self.views: Sequence[str] = (view,)
        self.weight = weight

    def __call__(self, outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
        return self.weight * compute_runner_up_logits(outputs[self.views[0]], target).mean()


class DirectionMatching:
    """The mean cosine distance to the paired target image's features.

    It replaces KL for features, whose softmax would be dominated by their few largest entries.
    """

    def __init__(self, view: str, weight: float = 1.0) -> None:
        self.views: Sequence[str] = (view,)
        self.weight = weight

    def __call__(self, outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
        cosines = functional.cosine_similarity(outputs[self.views[0]], target)
        return self.weight * (1 - cosines).mean()


class NeighbourhoodMatching:
    """Eq. 8: the symmetric KL between two N × N `similarity` matrices, reduced over rows.

    One matrix compares the two `views`, and the other compares the target outputs with themselves.
    """

    def __init__(
        self,
        views: Sequence[str],
        similarity: str = "cosine",
        reduction: str = "sum",
        weight: float = 1.0,
    ) -> None:
        if len(views) != 2 or similarity not in SIMILARITIES or reduction not in REDUCTIONS:
            raise UserError(
                f"A neighbourhood term takes two views, a similarity ({', '.join(SIMILARITIES)}) "
                f"and a reduction ({', '.join(REDUCTIONS)})."
            )
        self.views: Sequence[str] = tuple(views)
        self.compute_similarities = SIMILARITIES[similarity]
        self.reduce = REDUCTIONS[reduction]
        self.weight = weight

    def __call__(self, outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
        source_similarities = self.compute_similarities(*(outputs[view] for view in self.views))
        target_similarities = self.compute_similarities(target, target)
        return self.weight * self.reduce(symmetric_kl(source_similarities, target_similarities))
