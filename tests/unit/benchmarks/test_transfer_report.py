from pathlib import Path

from benchmarks.transfer_report import Measurement, format_tables


def parse_table(text):
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in text.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_format_tables_gives_mean_and_worst_target():
    rates = {(24, "a"): 90.0, (24, "b"): 1.0, (99, "a"): 20.0, (99, "b"): 4.0}
    rows = [Measurement("r", 0, *key, rate, 3e12, Path()) for key, rate in rates.items()]
    (means,), (targets,) = map(parse_table, format_tables(rows).split("\n\n"))
    columns = ("a", "b", "a, worst target", "TFLOP")
    assert [means[column] for column in columns] == ["55.0", "2.5", "20.0", "3.0"]
    assert (targets["24"], targets["99"]) == ("90.0", "20.0")
