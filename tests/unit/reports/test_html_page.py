import html
import re
from base64 import b64decode

from tests.unit.reports.factories import create_record
from ttp_lightning.reports.console import format_results_table
from ttp_lightning.reports.html_page import save_page
from ttp_lightning.reports.page_content import PageContent
from ttp_lightning.reports.summary import summarize_records

NOISE = {"attack": "noise", "generator": "", "generator_digest": "noise", "discriminators": []}


def build_content(*records):
    return PageContent(summarize_records(records).results)


def render_page(directory, *records, gallery_images=None):
    save_page(summarize_records(records), gallery_images or {}, directory)
    return html.unescape((directory / "report.html").read_text())


def test_headline_is_never_noise(tmp_path):
    content = build_content(create_record(**NOISE, hits=1), create_record(white_box=True, hits=99))
    (headline,) = content.list_headlines()
    assert "99.0%" in headline
    assert "a white-box attack: ttp" in headline
    assert [row["Attack"] for row in content.list_worst_targets()] == ["ttp"]
    page = render_page(tmp_path, create_record(**NOISE))
    assert "was not attacked" in page
    assert "worst" not in page.lower()


def test_headline_omits_sample_checks(tmp_path):
    sample_check = create_record(images="starter", sample_check=True, hits=99)
    page = render_page(tmp_path, sample_check, create_record())
    summary = page[: page.index("Rates by victim")]
    assert "classified 10.0% of 100" in summary
    assert "99.0" not in summary
    assert "ε = 16, sample check" in page
    (headline,) = build_content(sample_check).list_headlines()
    assert "sample check" in headline
    assert "%" not in headline
    assert "sample check" in format_results_table([sample_check])


def test_page_counts_excluded_training_images(tmp_path):
    record = create_record(excluded=3, skipped=2, n=95, labelled=95, images_stamp="fewer")
    attack = create_record(attack="mim", generator="", generator_digest="mim", hits=1)
    page = render_page(tmp_path, record, attack)
    assert "3 training images were left out" in page
    assert "Training images left out of a generator's n: 3." in page
    assert "revision" not in page
    for text in (page, format_results_table([record])):
        assert "95 (2 unreadable, 3 training images left out)" in text


def test_page_embeds_only_images_that_records_name(tmp_path):
    gallery_images = {name: tmp_path / name for name in ("named", "other")}
    for name, path in gallery_images.items():
        path.write_text(name)
    example = {"picture": "named", "image": "0.jpg", "clean": "cat", "attacked": "dog"}
    page = render_page(tmp_path, create_record(examples=[example]), gallery_images=gallery_images)
    assert list(map(b64decode, re.findall(r'base64,([\w=]{1,20})"', page))) == [b"named"]
