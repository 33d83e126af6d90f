"""The reproduce command: one table or figure of the paper, beside the published values."""

from collections.abc import Iterator

from ttp_lightning.config.schema import ReproduceSettings
from ttp_lightning.core.classes import Target
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import write_bytes
from ttp_lightning.data.batch_reader import read_spaced_images
from ttp_lightning.reports.console import format_path
from ttp_lightning.reports.figures import GalleryRow, save_gallery
from ttp_lightning.reports.plots import render_plot
from ttp_lightning.reports.table_files import format_text_table, list_file_names, save_table
from ttp_lightning.reproduction.comparison import build_comparison_table
from ttp_lightning.reproduction.estimate import format_estimate
from ttp_lightning.reproduction.plan import ReproductionPlan
from ttp_lightning.reproduction.runner import ReproductionRunner
from ttp_lightning.storage.generator_loading import load_generator
from ttp_lightning.storage.output_directory import claim_files, lock_output_directory

GALLERY_IMAGE_COUNT = 3


def run_reproduce(settings: ReproduceSettings) -> None:
    """Train and score what `settings.experiment` lacks, then save its table, plot and gallery."""
    plan = ReproductionPlan(settings)
    print(format_estimate(plan), flush=True)
    if settings.dry_run:
        return
    out, experiment = plan.output_directory, plan.experiment
    plot_path, gallery_path = out / f"{plan.name}.png", out / f"{plan.name}-gallery.png"
    with lock_output_directory(out):
        table_names = list_file_names(build_comparison_table(plan, {}))
        claim_files(out, [*table_names, plot_path.name, gallery_path.name])
        runner = ReproductionRunner(plan)
        for row in plan.rows:
            runner.run_row(row)
        table = build_comparison_table(plan, runner.load_errors)
        print(f"\n{format_text_table(table)}")
        is_measured = any(cell.value is not None for cell in table.cells)
        gallery_rows = list(_load_gallery_rows(plan)) if experiment.gallery else []
        if not is_measured and not gallery_rows:
            raise UserError(f"Nothing of {plan.name} could be measured. The reasons are above.")
        if is_measured:
            save_table(table, out)
            if experiment.plot:
                write_bytes(plot_path, render_plot(experiment.plot, table))
        if gallery_rows:
            images = plan.evaluator.images
            pixels = read_spaced_images(images, GALLERY_IMAGE_COUNT, plan.sampling.size)
            save_gallery(gallery_rows, pixels, gallery_path)
    print(f"Saved {plan.name} in {format_path(out)}")


def _load_gallery_rows(plan: ReproductionPlan) -> Iterator[GalleryRow]:
    for row in plan.rows:
        for job in row.runnable_jobs:
            if job.generator_path and isinstance(job.target, Target):
                label = f"{job.target.lemmas[0]}\n{row.label}\n{row.source}"
                trained = load_generator(job.generator_path, plan.settings.trust)
                yield GalleryRow(label, trained.select(job.target).perturber, job.budget)
