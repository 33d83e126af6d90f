"""The report command: tables, plots and report.html from stored results."""

from pathlib import Path

from ttp_lightning.config.schema import ReportSettings
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.file_tree import list_files
from ttp_lightning.core.files import write_bytes
from ttp_lightning.data.splits import resolve_path
from ttp_lightning.evaluation.details import GALLERY_DIRECTORY
from ttp_lightning.reports.console import format_path
from ttp_lightning.reports.html_page import PAGE_FILE, save_page
from ttp_lightning.reports.outdated_files import replace_report_files
from ttp_lightning.reports.page_content import list_gallery_images
from ttp_lightning.reports.summary import summarize_records
from ttp_lightning.reports.superseded import drop_superseded
from ttp_lightning.reports.table_files import format_text_table, list_file_names, save_table
from ttp_lightning.storage.output_directory import lock_output_directory
from ttp_lightning.storage.records import RESULTS_FILE, read_records


def run_report(settings: ReportSettings) -> None:
    """Write one report in `settings.out` for every results file in `settings.results`."""
    files = [file for path in settings.results for file in _find_results_files(resolve_path(path))]
    records_by_file = [read_records(file) for file in files]
    if not (records := drop_superseded(records_by_file)):
        paths = ",".join(settings.results)
        raise UserError(f"results={paths} holds no results. Run evaluate first.")
    summary, out = summarize_records(records), resolve_path(settings.out)
    galleries = (list_gallery_images(file.parent / GALLERY_DIRECTORY) for file in files)
    gallery_images = {name: path for gallery in galleries for name, path in gallery.items()}
    file_names = [name for table in summary.tables for name in list_file_names(table)]
    file_names += [f"{stem}.png" for stem in summary.plots]
    with lock_output_directory(out), replace_report_files(out, PAGE_FILE, file_names):
        for table in summary.tables:
            save_table(table, out)
            print(format_text_table(table), end="\n\n")
        for stem, png in save_page(summary, gallery_images, out).items():
            write_bytes(out / f"{stem}.png", png)
    if superseded_count := sum(map(len, records_by_file)) - len(records):
        print(f"Records left out because their generator file was replaced: {superseded_count}.")
    page_path = format_path(out / PAGE_FILE)
    print(f"Saved {page_path}, with each table beside it as Markdown, LaTeX and CSV.")


def _find_results_files(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"results: the path {path} does not exist. Check it.")
    if path.is_file():
        return [path]
    names = list_files(path, (RESULTS_FILE,))
    return [path / name for name in names if Path(name).name == RESULTS_FILE]
