import html

from tests.unit.reports.factories import create_record
from ttp_lightning.reports import superseded
from ttp_lightning.reports.console import format_results_table
from ttp_lightning.reports.html_page import save_page
from ttp_lightning.reports.summary import summarize_records

PER_IMAGE = {"target": None, "target_name": "per-image targets", "protocol": "per_image"}


def test_thousand_targets_are_one_row_and_a_short_console_table():
    records = [create_record(target=target, hits=target % 100) for target in range(1000)]
    means, by_target, _ = summarize_records(records).tables
    assert means.format_grid()[1:] == [["resnet50", "ttp", "mean of 1000", "49.5"]]
    assert len(by_target.cells) == 1000
    text = format_results_table(records)
    assert "mean of 1000" in text
    assert len(text.splitlines()) < 120


def test_replaced_many_target_file_is_read_once(monkeypatch):
    paths = []
    monkeypatch.setattr(superseded, "_read_digest", lambda path: paths.append(path) or "new")
    old, new = (
        [create_record(target=target, generator_digest=digest) for target in range(3)]
        for digest in ("old", "new")
    )
    assert superseded.drop_superseded([new, old]) == new
    assert len(paths) == 1


def test_per_image_records_have_their_own_tables(tmp_path):
    attack = create_record(**PER_IMAGE, attack="mim", generator="", generator_digest="mim")
    records = [create_record(**PER_IMAGE, hits=40), attack, create_record()]
    summary = summarize_records(records)
    grids = {table.name: table.format_grid()[1:] for table in summary.tables}
    assert grids["per_image-eps16"][0] == ["resnet50", "ttp", "per-image targets", "40.0"]
    assert len(grids["all_source-eps16"]) == 1
    save_page(summary, {}, tmp_path)
    page = html.unescape((tmp_path / "report.html").read_text())
    assert "40.0% of 100 perturbed images as each image's own target" in page
    assert "None" not in format_results_table(records)
