import pytest
from matplotlib.colors import to_hex
from matplotlib.container import BarContainer

from tests.unit.reports.factories import create_record, create_run_record
from ttp_lightning.reports.colors import BUILT_IN_ATTACKS, get_attack_color
from ttp_lightning.reports.plots import PLOT_FUNCTIONS
from ttp_lightning.reports.summary import summarize_records


def list_bars(table):
    (axes,) = PLOT_FUNCTIONS["bars"](table).axes
    return [each for each in axes.containers if isinstance(each, BarContainer)]


def test_built_in_attacks_have_distinct_colors():
    names = [*BUILT_IN_ATTACKS, "noise"]
    assert len(set(map(get_attack_color, names))) == len(names)


def test_row_keeps_its_color_in_plots_that_lack_other_rows():
    records = [create_run_record(recipe="a"), create_run_record(recipe="b")]
    records += [create_run_record(recipe="b", eps=32), create_run_record(recipe="b", size=96)]
    plots = summarize_records(records).plots.values()
    (first, second), *others = (
        [to_hex(bars[0].get_facecolor()) for bars in list_bars(table)]
        for kind, table in plots
        if kind == "bars"
    )
    assert first == get_attack_color("ttp") != second
    assert others == [[second], [second]]
    (lines,) = (PLOT_FUNCTIONS[kind](table) for kind, table in plots if kind == "lines")
    assert [line.get_color() for line in lines.legends[0].legend_handles] == [first, second]


@pytest.mark.parametrize(("hits", "expected"), [(10, [5.52, 17.44]), (100, [96.30, 100])])
def test_bar_of_one_seed_has_wilson_interval(hits, expected):
    (bars,) = list_bars(summarize_records([create_record(hits=hits)]).tables[0])
    assert bars.errorbar.lines[2][0].get_segments()[0][:, 1] == pytest.approx(expected, abs=0.01)
