"""The export command: write a generator in the file layout of the paper's authors."""

from ttp_lightning.config.schema import ExportSettings
from ttp_lightning.core.budget import PAPER_BUDGET
from ttp_lightning.core.digest import compute_weights_digest
from ttp_lightning.core.errors import UserError
from ttp_lightning.data.splits import resolve_path
from ttp_lightning.reports.console import format_path
from ttp_lightning.storage.authors_file import format_authors_file_name, write_authors_file
from ttp_lightning.storage.generator_loading import find_one_generator, load_generator


def run_export(settings: ExportSettings) -> None:
    """Write the file unless it exists, and verify that it has the generator's weights."""
    generator = load_generator(find_one_generator(resolve_path(settings.generator)), settings.trust)
    path = resolve_path(settings.out) / format_authors_file_name(generator, settings.domain)
    if not path.exists():
        write_authors_file(generator, path)
    expected_digest = compute_weights_digest(generator.perturber.state_dict())
    exported = load_generator(path, settings.trust)
    if compute_weights_digest(exported.perturber.state_dict()) != expected_digest:
        raise UserError(f"{path} already contains another generator. Choose another out=.")
    print(f"Saved {format_path(path)}")
    if generator.budget != PAPER_BUDGET:
        print(f"This layout stores no budget: pass eps={generator.budget.levels} when you use it.")
