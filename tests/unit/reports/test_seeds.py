import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.container import BarContainer

from tests.factories import read_csv_rows
from tests.unit.reports.factories import create_record, create_run_record
from ttp_lightning.reports.console import format_results_table
from ttp_lightning.reports.html_page import save_page
from ttp_lightning.reports.plots import PLOT_FUNCTIONS
from ttp_lightning.reports.summary import summarize_records
from ttp_lightning.reports.table_files import save_table


def summarize_rates(hits_by_seed_and_target):
    records = [
        create_run_record(seed=seed, target=target, hits=hits)
        for (seed, target), hits in hits_by_seed_and_target.items()
    ]
    return summarize_records(records).tables


@given(st.lists(st.lists(st.integers(0, 100), min_size=3, max_size=3), min_size=2, max_size=5))
def test_cell_has_mean_and_std_of_each_seeds_mean_over_targets(hits):
    rates = np.array(hits)
    (cell,) = summarize_rates({key: int(value) for key, value in np.ndenumerate(rates)})[0].cells
    assert cell.value == pytest.approx(rates.mean())
    assert cell.std == pytest.approx(rates.mean(axis=1).std(ddof=1), abs=1e-9)
    assert (cell.seed_count, cell.targets, cell.marks) == (len(hits), 3, "")


def test_cell_omits_seed_that_lacks_a_target():
    means, by_target, _ = summarize_rates(
        {(0, 1): 10, (0, 2): 90, (1, 1): 14, (1, 2): 94, (2, 1): 6}
    )
    assert means.format_grid()[1][2:] == ["mean of 2", "3", "52.0 ± 2.8‡"]
    assert [str(cell) for cell in by_target.cells] == ["10.0 ± 4.0", "92.0 ± 2.8‡"]


def test_cell_weights_targets_equally_if_no_seed_has_all():
    (cell,) = summarize_rates({(0, 1): 10, (1, 1): 30, (2, 2): 80})[0].cells
    assert str(cell) == "50.0‡"


def test_interval_does_not_shrink_with_seeds():
    (one,), (three,) = (
        summarize_rates({(seed, 1): 10 for seed in range(count)})[0].cells for count in (1, 3)
    )
    assert (three.low, three.high) == pytest.approx((one.low, one.high))
    assert str(one) == "10.0"


def test_repeated_seed_is_not_counted_twice():
    records = [create_run_record(seed=seed, hits=10 * seed) for seed in range(3)]
    records.append(create_run_record(seed=0, hits=99, generator="again", generator_digest="again"))
    cells = summarize_records(records).tables[0].cells
    assert [str(cell) for cell in cells] == ["15.0 ± 7.1", "0.0", "99.0"]


def create_sampled_record(seed, sample_seed):
    sample = {"sample": f"100 with seed {sample_seed}", "dataset_identity": str(sample_seed)}
    return create_run_record(seed=seed, hits=10 * seed, images_stamp=str(sample_seed), **sample)


@pytest.mark.parametrize(
    ("seed_pairs", "expected"),
    [
        ([(0, 0), (1, 1), (2, 2)], ["10.0 ± 10.0"]),
        ([(0, 0), (1, 0), (2, 0)], ["10.0 ± 10.0"]),
        ([(0, 0), (1, 1), (2, 2), (1, 0)], ["5.0 ± 7.1", "10.0 ± 10.0"]),
        ([(1, 1), (1, 2)], ["10.0", "10.0"]),
    ],
    ids=["train sweep", "one evaluation", "both", "one generator"],
)
def test_samples_are_pooled_only_if_each_follows_its_runs_seed(seed_pairs, expected):
    tables = summarize_records([create_sampled_record(*pair) for pair in seed_pairs]).tables
    assert [str(c) for t in tables if t.name.endswith("eps16") for c in t.cells] == expected


def test_per_image_attack_is_averaged_over_seeds():
    records = [
        create_record(generator="", generator_digest=str(seed), variant={"seed": seed}, hits=seed)
        for seed in (1, 3)
    ]
    assert summarize_records(records).tables[0].format_grid()[1][-1] == "2.0 ± 1.4"


def test_every_format_shows_std(tmp_path):
    records = [create_run_record(seed=seed, hits=10 + 2 * seed) for seed in range(3)]
    summary = summarize_records(records)
    save_table(table := summary.tables[0], tmp_path)
    save_page(summary, {}, tmp_path)
    for name in ("all_source-eps16.md", "report.html"):
        assert "12.0 ± 2.0" in (tmp_path / name).read_text()
    assert "12.0 ± 2.0" in format_results_table(records)
    assert r"12.0 $\pm$ 2.0" in (tmp_path / "all_source-eps16.tex").read_text()
    (row,) = read_csv_rows(tmp_path / "all_source-eps16.csv")
    assert (row["value"], row["std"], row["seed_count"]) == ("12.0", "2.0", "3")
    (axes,) = PLOT_FUNCTIONS["bars"](table).axes
    (bars,) = (each for each in axes.containers if isinstance(each, BarContainer))
    assert bars.errorbar.lines[2][0].get_segments()[0][:, 1].tolist() == [10, 14]
