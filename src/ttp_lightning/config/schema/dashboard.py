"""The options of `dashboard`."""

from pydantic.dataclasses import dataclass

from ttp_lightning.config.fields import (
    SCHEMA_CONFIG,
    Text,
    TextList,
    declare_option,
)
from ttp_lightning.config.name_validation import (
    check_model_names,
)
from ttp_lightning.core.errors import UserError


@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class DashboardSettings:
    """Add a workspace to a W&B project: target rates by target, victim and eps, and curves.

    python -m ttp_lightning.dashboard entity=my-team victims=[densenet121,vgg19_bn]
    """

    entity: Text | None = declare_option("${oc.env:WANDB_ENTITY,null}", "The W&B user or team")
    project: Text = declare_option("${oc.env:WANDB_PROJECT,ttp-lightning}", "The W&B project")
    victims: TextList = declare_option(
        ["densenet121"], "The models that the runs score", quoted=True
    )

    def __post_init__(self) -> None:
        if self.entity is None:
            raise UserError("An option is missing. Add entity=YOUR_TEAM")
        check_model_names("victims", self.victims)
