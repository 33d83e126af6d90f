"""Builds the budgets, loss, optimizer and views that the `method.*` options describe."""

from ttp_lightning.config.loading import instantiate_object
from ttp_lightning.config.schema import MethodSettings
from ttp_lightning.core.budget import Budget
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.views import View, Warp
from ttp_lightning.losses.objective import Objective
from ttp_lightning.training.module import Recipe
from ttp_lightning.training.optimizer import build_optimizer_recipe, build_scheduler_recipe

# Every method has these, so that a user's loss term works with any of them.
DEFAULT_VIEWS = {"plain": {"_target_": "ttp_lightning.data.views.Plain"}}


def resolve_budgets(method: MethodSettings, eps: int | None) -> tuple[Budget, Budget]:
    """Return the training budget and the inference budget. `eps` overrides both."""
    return Budget(eps or method.train_eps or method.eps), Budget(eps or method.eps)


def build_recipe(method: MethodSettings, budget: Budget, has_logits: bool = True) -> Recipe:
    """Unless every surrogate `has_logits`, `method.feature_terms` replaces `method.terms`."""
    option = "terms" if has_logits or not method.feature_terms else "feature_terms"
    terms = {
        name: instantiate_object(config, f"method.{option}.{name}")
        for name, config in getattr(method, option).items()
    }
    try:
        warp = Warp(**method.warp) if method.warp else None
        optimizer = build_optimizer_recipe(method.optimizer)
    except (TypeError, ValueError) as error:
        raise UserError(f"method.warp or method.optimizer is invalid: {error}.") from error
    scheduler = build_scheduler_recipe(method.scheduler)
    return Recipe(Objective(terms), optimizer, budget, warp, method.fade_in, scheduler)


def build_views(method: MethodSettings, objective: Objective) -> dict[str, View]:
    """Instantiate the views that the terms of `objective` read."""
    configs = {name: config for name, config in (DEFAULT_VIEWS | method.views).items() if config}
    for name in objective.views:
        if name not in configs:
            raise UserError(
                f"A loss term reads the view '{name}', which method.views lacks. The views are: "
                f"{', '.join(configs)}."
            )
    return {
        name: instantiate_object(configs[name], f"method.views.{name}") for name in objective.views
    }
