"""Rendering report.html, a self-contained page with every table, plot and example image."""

import base64
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from ttp_lightning.core.files import write_text
from ttp_lightning.reports.page_content import PageContent
from ttp_lightning.reports.plots import render_plot
from ttp_lightning.reports.summary import Summary

PAGE_FILE = "report.html"


def save_page(
    summary: Summary, gallery_images: Mapping[str, Path], directory: Path
) -> dict[str, bytes]:
    """Write report.html in `directory`, and return each plot's PNG by its file stem.

    `gallery_images` comes from `list_gallery_images`.
    """
    content = PageContent(summary.results)
    plots = {stem: render_plot(kind, table) for stem, (kind, table) in summary.plots.items()}
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["encode_data_url"] = encode_data_url
    template = (files("ttp_lightning.reports") / "page.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        headlines=content.list_headlines(),
        setups=content.setups,
        worst_targets=content.list_worst_targets(),
        affected_classes=content.list_affected_classes(),
        details=content.list_details(),
        record_count=len(summary.results),
        examples=content.list_examples(gallery_images),
        provenance=content.list_provenance(),
        tables=summary.tables,
        plots=[(plots[stem], table.title) for stem, (_, table) in summary.plots.items()],
    )
    write_text(directory / PAGE_FILE, page)
    return plots


def encode_data_url(png: bytes) -> str:
    """Return a URL that embeds `png` in a page."""
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
