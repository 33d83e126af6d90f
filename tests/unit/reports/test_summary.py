import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.reports.factories import UNLABELLED, create_record
from ttp_lightning.reports.page_content import PageContent
from ttp_lightning.reports.summary import summarize_records


def format_table_rows(*records):
    return {table.name: table.format_grid()[1:] for table in summarize_records(records).tables}


def list_rates(*records):
    tables = summarize_records(records).tables
    rate_tables = [table for table in tables if not table.name.endswith(("accuracy", "targets"))]
    return sorted(cell.value for table in rate_tables for cell in table.cells)


def test_summary_weights_targets_equally_whatever_their_image_count():
    tables = format_table_rows(create_record(), create_record(target=1, n=10, hits=5))
    assert tables["all_source-eps16"] == [["resnet50", "ttp", "mean of 2", "30.0"]]
    assert [row[-1] for row in tables["all_source-eps16-targets"]] == ["10.0", "50.0"]


@pytest.mark.parametrize(
    "fields",
    [
        {"eps": 32},
        {"protocol": "subset_source"},
        {"images": "other", "images_digest": "j"},
        {"sample": "100 with seed 1"},
        {"variant": {"sources": "paintings"}},
        {"discriminators": ["resnet18.tv_in1k"]},
        {"defense": "jpeg"},
        {"victim_digest": "retrained"},
        {"surrogate_digest": "retrained", "generator": "b", "generator_digest": "b"},
        {"crop": "resize"},
        {"size": 96},
        UNLABELLED,
        {"sample_check": True},
        {"format_version": 2},
        {"white_box": True, "generator_digest": "b"},
    ],
    ids=str,
)
def test_summary_averages_only_over_targets(fields):
    tables = summarize_records([create_record(), create_record(target=1, hits=90, **fields)]).tables
    rate_tables = [table for table in tables if "accuracy" not in table.name]
    assert {cell.value for table in rate_tables for cell in table.cells} == {10, 90}
    assert len({table.name for table in tables}) == len(tables)


def test_summary_has_one_row_for_each_generator_and_none_for_copies():
    second = create_record(generator="b", generator_digest="b", hits=20)
    tables = format_table_rows(create_record(), second, replace(second, generator="c"))
    assert [(row[1], row[-1]) for row in tables["all_source-eps16"]] == [
        ("ttp (generator=a)", "10.0"),
        ("ttp (generator=c)", "20.0"),
    ]


def test_summary_marks_white_box_and_partial_cells():
    white_box = create_record(victim="resnet50.tv_in1k", white_box=True, hits=99)
    tables = format_table_rows(create_record(), create_record(target=1), white_box)
    (row,) = tables["all_source-eps16"]
    assert row[-2:] == ["10.0", "99.0*†"]


@pytest.mark.parametrize(
    "fields",
    [
        {"victim_digest": "retrained"},
        {"victim_identity": "other std"},
        {"victim_identity": None},
        {"crop": "resize"},
        {"size": 96},
        {"images_stamp": "replaced files"},
        {"images_digest": "other names"},
        UNLABELLED,
    ],
    ids=str,
)
def test_summary_separates_changed_inputs(fields):
    card = {"victim": "/card.yaml", "victim_identity": "original"}
    records = create_record(**card), create_record(**card | fields, hits=90)
    assert list_rates(*records) == [10, 90]
    headlines = PageContent(summarize_records(records).results).list_headlines()
    assert [re.search(r"classified (\S+)", text)[1] for text in headlines] == ["90.0%", "10.0%"]
    rate_pattern = r"classified .*? perturbed|\(95%.*?\)"
    assert len({re.sub(rate_pattern, "", text) for text in headlines}) == 2


@given(st.lists(st.tuples(*[st.integers(0, 1)] * 5), min_size=1, max_size=8))
def test_summary_averages_only_records_with_equal_inputs(choices):
    # Any mean over different inputs is not one of these powers of 10.
    records = [
        create_record(
            **UNLABELLED,
            target=target,
            victim_digest=f"victim {victim}",
            generator="",
            generator_digest=f"surrogate {surrogate}",
            images_stamp=f"images {images}",
            crop=("center", "resize")[crop],
            n=10**15,
            hits=10 ** (8 * victim + 4 * surrogate + 2 * images + crop),
        )
        for target, victim, surrogate, images, crop in choices
    ]
    assert list_rates(*records) == sorted({record.rate for record in records})


def test_summary_averages_targets_whose_classes_are_omitted_from_one_dataset():
    other_target = create_record(target=1, hits=30, images_digest="j", generator_digest="b")
    assert list_rates(create_record(), other_target) == [20]


def test_summary_has_one_name_for_pinned_victim_across_format_versions():
    records = create_record(format_version=2), create_record(victim_identity="identity")
    assert {result.victim for result in summarize_records(records).results} == {"densenet121"}


@pytest.mark.parametrize("fields", [{"eps": 8}, {"victim": "resnet18.tv_in1k"}], ids=str)
def test_summary_distinguishes_generators_across_budgets_and_victims(fields):
    other = create_record(generator="b", generator_digest="b", **fields)
    labels = {result.attack for result in summarize_records([create_record(), other]).results}
    assert labels == {"ttp (generator=a)", "ttp (generator=b)"}
