import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.reports.factories import create_record, create_run_record
from ttp_lightning.reports.differences import describe_differences
from ttp_lightning.reports.html_page import save_page
from ttp_lightning.reports.names import DisplayNames
from ttp_lightning.reports.summary import summarize_records
from ttp_lightning.reports.table_files import save_table

OPTIONS = {
    **{"method.optimizer.lr": 0.1, "method.window": 0.5, "method.scales": [0.6, 1.3]},
    **{"method.smoothing.size": 3, "method.smoothing.sigma": 1.0, "method.int8": True},
}
UNSMOOTHED = {key: value for key, value in OPTIONS.items() if "smoothing" not in key}


def list_labels(*records):
    return [row[1] for row in summarize_records(records).tables[0].format_grid()[1:]]


def describe_options(*rows):
    return describe_differences([{"options": row} for row in rows], DisplayNames())


def test_rows_are_labeled_with_differing_options():
    other = create_run_record(options=OPTIONS | {"method.optimizer.lr": 0.2}, recipe="other")
    assert list_labels(create_run_record(options=OPTIONS), other) == [
        "ttp (method.optimizer.lr=0.1)",
        "ttp (method.optimizer.lr=0.2)",
    ]


def test_options_outside_recipe_separate_rows():
    clipped = create_run_record(seed=1, options=OPTIONS | {"trainer.gradient_clip_val": 1})
    assert list_labels(create_run_record(options=OPTIONS), clipped) == [
        "ttp (trainer.gradient_clip_val=null)",
        "ttp (trainer.gradient_clip_val=1)",
    ]


def test_removed_section_is_one_option():
    assert describe_options(OPTIONS, UNSMOOTHED) == [
        "method.smoothing=set",
        "method.smoothing=null",
    ]


def test_ablation_rows_show_only_their_own_change():
    changes = [{}, {"method.window": 1}, {"method.scales": [1, 1]}, {"method.int8": False}]
    assert describe_options(*(OPTIONS | change for change in changes), UNSMOOTHED) == [
        *("", "method.window=1", "method.scales=[1,1]", "method.int8=false"),
        "method.smoothing=null",
    ]


@given(
    st.lists(
        st.dictionaries(
            st.sampled_from(["m.a", "m.b", "m.c.x", "m.c.y", "m.d.e.z", "t.a"]), st.integers(0, 1)
        ),
        min_size=1,
        max_size=8,
        unique_by=lambda row: frozenset(row.items()),
    )
)
def test_distinct_options_have_distinct_labels(rows):
    assert len(set(describe_options(*rows))) == len(rows)


def test_records_without_options_join_equal_recipe_and_otherwise_show_it():
    older, newer = create_run_record(seed=0), create_run_record(seed=1, options=OPTIONS)
    assert list_labels(older, newer) == ["ttp"]
    assert list_labels(older, create_run_record(recipe="s")) == ["ttp (recipe=r)", "ttp (recipe=s)"]


def test_paths_are_shortened_to_distinct_suffixes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = {
        "/srv/data/imagenet/val": "imagenet/val",
        "/srv/a/my card.yaml": "a/my card.yaml",
        "/srv/b/my card.yaml": "b/my card.yaml",
        "the val shards of /srv/parquet": "the val shards of parquet",
        f"{tmp_path}/photos": "photos",
        "/srv/photos": "srv/photos",
        "hf:microsoft/resnet-50": "hf:microsoft/resnet-50",
    }
    names = DisplayNames(expected)
    assert {text: names.format_path(text) for text in expected} == expected


@pytest.mark.parametrize(
    ("pinned_name", "expected"),
    [
        ("inception_v3.tv_in1k", "inception_v3"),
        ("efficientnet_b0.ra_in1k", "efficientnet_b0"),
        ("resnet50.a1_in1k", "resnet50.a1_in1k"),
    ],
)
def test_model_name_omits_tag_only_if_implied(pinned_name, expected):
    assert DisplayNames().format_models([pinned_name]) == expected


def test_report_files_contain_no_absolute_path(tmp_path):
    paths = {"images": "/private/val/photos", "victim": "/private/victim.yaml"}
    paths["discriminators"] = ["/private/surrogate.yaml"]
    records = [
        create_record(
            **paths,
            generator=f"/private/{name}/generator.safetensors",
            generator_digest=name,
            variant={"sources": f"/private/{name[0]}"},
        )
        for name in ("a1", "a2", "b")
    ]
    summary = summarize_records(records)
    save_page(summary, {}, tmp_path)
    for table in summary.tables:
        save_table(table, tmp_path)
    assert "generator=a2/generator.safetensors" in (tmp_path / "report.html").read_text()
    assert [path.name for path in tmp_path.iterdir() if "/private" in path.read_text()] == []
