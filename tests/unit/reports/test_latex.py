import re
import shutil
import subprocess

import pytest

from ttp_lightning.reports.latex import escape_latex, format_latex_table
from ttp_lightning.reports.table import Cell, Table

SPECIAL_NAMES = ["[a] *b", '*_&%$#{}~^\\<>|"`', "café Ångström ß 模型 😀 \x01", "ε ± † ‡ × “q”"]


def build_table(row_count):
    cells = [
        Cell({"Attack": f"{SPECIAL_NAMES[index % 4]} {index}"}, column, 1.0, std=0.5)
        for index in range(row_count)
        for column in SPECIAL_NAMES
    ]
    return Table("my table_1 %", SPECIAL_NAMES[1], cells, SPECIAL_NAMES)


def test_escape_latex_returns_ascii():
    assert escape_latex("é_模\n5%") == r"\'{e}\_(U+6A21) 5\%"


def test_long_table_is_split_into_labeled_floats():
    latex = format_latex_table(build_table(36))
    assert re.findall(r"\\label\{(.*)\}", latex) == ["tab:my-table_1--", "tab:my-table_1---2"]
    assert latex.count(r"1.0 $\pm$ 0.5") == 36 * 4


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("preamble", ["", r"\usepackage{booktabs,graphicx}"], ids=["bare", "full"])
def test_table_compiles(tmp_path, preamble):
    body = format_latex_table(build_table(40))
    document = rf"\documentclass{{article}}{preamble}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document)
    argv = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    process = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    assert r"\newlabel{tab:my-table_1--}{{1}" in (tmp_path / "paper.aux").read_text()
