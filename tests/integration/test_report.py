import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from PIL import Image

from tests.factories import read_csv_rows
from tests.unit.reports.factories import UNLABELLED, create_record
from ttp_lightning.reports.outdated_files import MANIFEST_FILE
from ttp_lightning.storage.generator_loading import load_generator
from ttp_lightning.storage.output_directory import claim_files
from ttp_lightning.storage.records import add_records

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def write_results(directory, *records):
    """Write exactly these records, where add_records would merge them."""
    Path(directory).mkdir(exist_ok=True)
    lines = "".join(record.to_json_line() for record in records)
    Path(directory, "results.jsonl").write_text(lines)


def list_visible_files(directory):
    return {path.name for path in Path(directory).glob("[!.]*")}


def test_report_writes_every_format_with_escaped_labels(run_command):
    label = "=1+1 | <script>$x_$ \\input{a} 50%"
    records = [
        create_record(attack=label),
        create_record(eps=32, defense="jpeg", clean_correct=60),
        create_record(generator_digest="b", discriminators=["resnet18.tv_in1k"]),
    ]
    add_records(Path("results/nested/results.jsonl"), records)
    for _ in range(2):
        stdout = run_command("report", "results=results", "out=report").stdout
    assert "-10.0" in stdout
    row = read_csv_rows("report/all_source-eps16.csv")[0]
    assert (row["Attack"], row["value"], row["n"]) == (f"'{label}", "10.0", "100")
    assert r"=1+1 \| \<script\>\$x\_\$ \\input" in Path("report/all_source-eps16.md").read_text()
    latex = Path("report/all_source-eps16.tex").read_text()
    assert r"\$x\_\$ \textbackslash{}input\{a\} 50\%" in latex
    assert latex.isascii()
    for plot in ("eps16-bars", "eps16-heatmap", "budgets"):
        assert Image.open(f"report/all_source-{plot}.png").width > 400
    texts, parser = [], HTMLParser()
    parser.handle_data = texts.append
    parser.feed(Path("report/report.html").read_text())
    assert label in texts


def test_report_does_not_overwrite_unclaimed_page(run_failing_command):
    add_records(Path("results.jsonl"), [create_record()])
    Path("report.html").write_text("user content")
    assert "already holds report.html" in run_failing_command("report", "results=.", "out=.")
    assert Path("report.html").read_text() == "user content"


@pytest.mark.parametrize(
    ("version", "expected_cells"),
    [
        ("v1", [("ttp_fast", "555", "resnet18", "0.0", "3")]),
        (
            "v2",
            [
                ("mim", "555", "resnet18", "50.0", "2"),
                ("mim", "555", "resnet18 + jpeg", "0.0", "2"),
                ("ttp_fast", "99", "resnet18", "0.0", "2"),
            ],
        ),
        ("v3", [("ttp_fast", "555", "resnet18", "0.0", "2")]),
    ],
    ids=["v1", "v2", "v3"],
)
def test_report_tabulates_stored_results_of_each_version(run_command, version, expected_cells):
    run_command("report", f"results={STORED_DIRECTORY / version}", "out=report")
    rows = [row for path in Path("report").glob("*-eps16.csv") for row in read_csv_rows(path)]
    cells = [(r["Attack"], r["Target"].split()[0], r["column"], r["value"], r["n"]) for r in rows]
    assert sorted(cells) == expected_cells
    assert {(row["Source"], row["white_box"]) for row in rows} == {("resnet18", "True")}
    page = Path("report/report.html").read_text()
    for attack, _, column, rate, _ in expected_cells:
        assert f"<td>{attack}</td>" in page
        assert f'<th class="number">{column}</th>' in page
        assert f'<td class="number">{rate}*' in page


def test_report_page_starts_with_worst_black_box_result(run_command):
    details = {"attacked_correct": 40, "noise_hits": 0, "noise_correct": 65, "rms_change": 2.55}
    records = [
        create_record(
            generator_digest="b", white_box=True, hits=99, discriminators=["densenet121"]
        ),
        create_record(target=1, hits=2),
        create_record(**details),
    ]
    add_records(Path("results.jsonl"), records)
    run_command("report", "results=.", "out=report")
    page = Path("report/report.html").read_text()
    headline = page[page.index("<li>") : page.index("</li>")]
    for expected in (" 10.0% of 100", "5.5–17.4%", "black-box", "70.0% to 40.0%", "was 65.0%"):
        assert expected in headline
    assert "<td>40.0</td>" in page
    assert "does not prove robustness" in page
    assert not re.search(r'(src|href)="(?!data:)', page)


@pytest.mark.parametrize("current_directory", ["a", "z"])
def test_report_supersedes_replaced_generator(run_command, saturated_generator, current_directory):
    path, digest = str(saturated_generator), load_generator(saturated_generator).compute_digest()
    current = create_record(generator=path, generator_digest=digest, hits=90)
    write_results(current_directory, current)
    write_results("m", create_record(generator=path, generator_digest="replaced"))
    assert "was replaced: 1" in run_command("report", "results=.", "out=report").stdout
    assert [row["value"] for row in read_csv_rows("report/all_source-eps16.csv")] == ["90.0"]


def test_report_keeps_last_generator_of_each_file_if_path_is_missing(run_command):
    write_results("a", create_record(), create_record(generator_digest="second", hits=20))
    write_results("b", create_record(generator_digest="third", hits=30))
    run_command("report", "results=.", "out=report")
    rows = read_csv_rows("report/all_source-eps16.csv")
    assert [(row["Attack"], row["value"]) for row in rows] == [
        ("ttp (fingerprint=second)", "20.0"),
        ("ttp (fingerprint=third)", "30.0"),
    ]


@pytest.mark.parametrize("has_manifest", [True, False], ids=["current", "released"])
def test_report_removes_only_outdated_report_files(run_command, run_failing_command, has_manifest):
    other_surrogate = create_record(target=1, discriminators=["vgg16"])
    write_results("old", create_record(), create_record(eps=32), other_surrogate)
    write_results("new", create_record(eps=8, **UNLABELLED))
    run_command("report", "results=old", "out=report")
    if not has_manifest:
        Path("report", MANIFEST_FILE).unlink()
    other_command_files = ["per_image.csv", "table1.md", "custom-accuracy.md"]
    claim_files(Path("report"), other_command_files)
    retained = [*other_command_files, "all_source-eps4.md"]
    for name in retained:
        shutil.copy("report/all_source-eps16.md", f"report/{name}")
    edited = "all_source-eps32.tex"
    Path("report", edited).write_text("edited")

    run_command("report", "results=new", "out=report")
    current = [f"all_source-eps8{suffix}" for suffix in (".md", ".tex", ".csv", "-bars.png")]
    assert list_visible_files("report") == {"report.html", edited, *current, *retained}
    assert f"already holds {edited}" in run_failing_command("report", "results=old", "out=report")
    assert list_visible_files("report") >= set(current)


def test_report_keeps_outdated_table_with_appended_text(run_command):
    add_records(Path("results.jsonl"), [create_record()])
    run_command("report", "results=results.jsonl", "out=report")
    with Path("report/all_source-eps16.md").open("a") as table:
        table.write("A note.\n")
    write_results(".", create_record(eps=8))
    run_command("report", "results=results.jsonl", "out=report")
    assert [path.suffix for path in Path("report").glob("*eps16*")] == [".md"]
    assert "all_source-eps16.md" not in json.loads(Path("report", MANIFEST_FILE).read_text())


def test_report_does_not_average_targets_scored_on_different_files(run_command, imagenet):
    shutil.copytree(imagenet / "val", "val")
    overrides = ("attack=noise", "victims=resnet18", "data.val=val", "data.size=64", "out=results")
    run_command("evaluate", *overrides, "target=555")
    run_command("evaluate", *overrides, "target=99")
    shutil.copy("val/n04485082/0.JPEG", "val/n04485082/1.JPEG")
    run_command("evaluate", *overrides, "target=701")
    stdout = run_command("report", "results=results", "out=report").stdout
    assert re.findall(r"mean of \d", stdout) == ["mean of 2"]
    assert "701 parachute" in stdout
