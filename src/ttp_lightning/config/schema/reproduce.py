"""The options of `reproduce`."""

from omegaconf import MISSING
from pydantic.dataclasses import dataclass

from ttp_lightning.config.fields import (
    SCHEMA_CONFIG,
    Boolean,
    Count,
    EpsList,
    Integer,
    Text,
    TextList,
    TrustValue,
    declare_option,
)
from ttp_lightning.config.name_validation import (
    check_model_names,
    check_target,
)
from ttp_lightning.config.schema.evaluate import get_class_query
from ttp_lightning.config.schema.shared import (
    DATA_ROOT,
    DATA_SOURCE,
    DATA_TARGET,
    DATA_VAL,
    DEVICE,
    PRECISION,
    SEED,
    TRUST,
    Precision,
    declare_path_option,
)


@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class ReproduceDataSettings:
    """The `data.*` options of `reproduce`."""

    root: Text | None = DATA_ROOT
    source: Text | None = DATA_SOURCE
    target: Text | None = DATA_TARGET
    val: Text | None = DATA_VAL
    paintings: Text | None = declare_path_option("A directory of paintings, for the Ours-P rows")
    limit: Count | None = declare_option(None, "Score a seeded sample of this many images")


@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class ReproduceSettings:
    """Rerun a table or figure of the paper, and print the results beside the published ones.

    python -m ttp_lightning.reproduce experiment=table1 data.root=/data/imagenet dry_run=true
    python -m ttp_lightning.reproduce experiment=table1 rows=[PGD,Ours] method=ttp_fast
    python -m ttp_lightning.reproduce experiment=transferattack data.val=TransferAttack/data
    """

    experiment: Text = declare_option(
        MISSING,
        "table1 to table4, table1_small, figure3 to figure7, appendix_targets, "
        "appendix_batchnorm, appendix_iterative, appendix_defense_accuracy, "
        "appendix_robust_accuracy, appendix_patterns, appendix_evolution, transferattack, or a "
        "YAML file",
        quoted=True,
        example="table1",
    )
    dry_run: Boolean = declare_option(
        False, "Only list the jobs, the missing inputs and a time estimate"
    )
    rows: TextList | None = declare_option(None, "Keep only the rows with these labels")
    discriminator: TextList | None = declare_option(
        None, "Keep only the rows with these surrogates", quoted=True
    )
    target: TextList | None = declare_option(
        None, "Replaces the experiment's targets. per_image reads them from the labels", quoted=True
    )
    victims: TextList | None = declare_option(
        None, "Replaces the experiment's victims", quoted=True
    )
    defenses: TextList | None = declare_option(None, "Replaces the experiment's defenses")
    eps: EpsList | None = declare_option(None, "Replaces the experiment's budgets")
    generators: TextList | None = declare_option(
        None, "Generator files or directories to score in additional rows", quoted=True
    )
    seed: Integer = SEED
    trust: TrustValue = TRUST
    precision: Precision = PRECISION
    device: Text = DEVICE
    out: Text = declare_option(
        "outputs/reproduce", "The output directory, which all experiments share", quoted=True
    )
    # The command line collects the overrides that start with `list_forwarded_prefixes()` here.
    passed_on: TextList = declare_option([], "")
    data: ReproduceDataSettings

    def __post_init__(self) -> None:
        check_model_names("discriminator", self.discriminator or [])
        check_model_names("victims", self.victims or [])
        check_target(get_class_query(self.target), self.discriminator or [])

    @property
    def method(self) -> str | None:
        """The forwarded `method=`, which replaces the rows' `ttp` and `ttp_multi`."""
        overrides = [override for override in self.passed_on if override.startswith("method=")]
        return overrides[-1].removeprefix("method=") if overrides else None

    @property
    def overrides(self) -> list[str]:
        """The forwarded overrides, except `method=`."""
        return [override for override in self.passed_on if not override.startswith("method=")]
