"""`init=`: the weights that a run takes from a trained generator."""

from torch import Tensor, cat

from ttp_lightning.config.schema import MethodSettings
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.errors import UserError
from ttp_lightning.models.perturber import Perturber
from ttp_lightning.models.weights.torch_files import load_strictly
from ttp_lightning.storage.generator_file import TrainedGenerator


def get_conditioned_design(init: TrainedGenerator) -> dict[str, object]:
    """Return the design of the class-conditioned generator that can hold the weights of `init`."""
    design = init.perturber.design
    if design["generator"].get("architecture") != "pattern":
        raise UserError(
            f"init= has the generator {design['generator']}, but only a pattern generator can "
            "hold several targets. Use a file of method=ttp_multi or method=ttp_fast."
        )
    return {**design, "generator": {**design["generator"], "conditioned": True}}


def require_unchanged_output(
    init: TrainedGenerator, method: MethodSettings, budget: Budget
) -> None:
    """Raise if `method` or `budget` would change the output of the targets that are not trained."""
    for key, stored_value in get_conditioned_design(init).items():
        if getattr(method, key) != stored_value:
            raise UserError(
                f"method.{key}={getattr(method, key)} would change the output for the targets of "
                f"init=, which has {stored_value}. Remove the override."
            )
    if budget != init.budget:
        raise UserError(
            f"eps={budget.levels} would change the default output for the targets of init=. Add "
            f"eps={init.budget.levels}."
        )


def load_initial_weights(perturber: Perturber, init: TrainedGenerator, origin: str) -> None:
    """Load `init` into the shared parameters and the first rows. Errors name `origin`."""
    weights: dict[str, Tensor] = init.perturber.generator.state_dict()
    stored_count = init.perturber.row_count
    for name, table in perturber.generator.get_row_parameters().items():
        stored_rows, new_rows = table.detach().tensor_split([stored_count])
        # An unconditioned generator has no conditioning, and its gate has no row dimension.
        values = weights.get(name, stored_rows)
        if values.numel() == stored_rows.numel():
            weights[name] = cat([values.reshape(stored_rows.shape).to(table.device), new_rows])
    error_prefix = f"{origin} does not hold the weights of {perturber.design['generator']}"
    load_strictly(perturber.generator, weights, error_prefix)
