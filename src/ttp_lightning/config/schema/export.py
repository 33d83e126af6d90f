"""The options of `export`."""

from pydantic.dataclasses import dataclass

from ttp_lightning.config.fields import (
    SCHEMA_CONFIG,
    Text,
    TrustValue,
    declare_option,
)
from ttp_lightning.config.schema.shared import (
    GENERATOR,
    TRUST,
)


@dataclass(config=SCHEMA_CONFIG, kw_only=True)
class ExportSettings:
    """Write a generator of the paper's architecture in the file layout of the paper's authors.

    python -m ttp_lightning.export generator=FILE out=DIR
    """

    generator: Text = GENERATOR
    domain: Text = declare_option("IN", "The label of the source images in the file name")
    trust: TrustValue = TRUST
    out: Text = declare_option("outputs/exported", "The output directory", quoted=True)
