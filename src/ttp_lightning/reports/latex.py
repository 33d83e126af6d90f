"""Formatting a table as LaTeX that compiles in any document, with pdflatex and no package."""

import re
import unicodedata
from itertools import batched

from tabulate import LATEX_ESCAPE_RULES

from ttp_lightning.reports.table import Table

ESCAPES = {
    **LATEX_ESCAPE_RULES,
    **{"|": r"\textbar{}", "†": r"$\dagger$", "‡": r"$\ddagger$", "ε": r"$\epsilon$"},
    **{"×": r"$\times$", "±": r"$\pm$", "∞": r"$\infty$", "–": "--", "—": "---"},
    **{"“": "``", "”": "''", "\u2018": "`", "\u2019": "'"},
    **{"ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}"},
    # After the row separator, LaTeX would parse either as that command's argument.
    **{"[": "{[}", "*": "{*}"},
}
ACCENT_COMMANDS = {
    **{"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u"},
    **{"\u0307": ".", "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0327": "c"},
}
FALLBACK_DEFINITIONS = (
    "% For documents without booktabs or graphicx.",
    *(rf"\providecommand{{\{rule}}}{{\hline}}" for rule in ("toprule", "midrule", "bottomrule")),
    r"\providecommand{\resizebox}[3]{#3}",
)
# A float cannot break across pages.
MAX_ROWS_PER_FLOAT = 35


def format_latex_table(table: Table) -> str:
    """Return a `table` environment labeled `tab:NAME`, followed by more if the rows need them."""
    header, *body = (" & ".join(map(escape_latex, row)) + r" \\" for row in table.format_grid())
    alignment = "l" * len(table.headings) + "r" * len(table.columns)
    label = re.sub(r"[^A-Za-z0-9_.-]", "-", table.name)
    floats = []
    for index, rows in enumerate(list(batched(body, MAX_ROWS_PER_FLOAT)) or [()]):
        caption = ["(continued)"] if index else table.all_notes
        lines = [
            *(r"\begin{table}", r"\centering", *FALLBACK_DEFINITIONS),
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}"),
            rf"\caption{{{escape_latex(' '.join([f'{table.title}.', *caption]))}}}",
            rf"\label{{tab:{label}{f'-{index + 1}' if index else ''}}}",
            r"\end{table}",
        ]
        floats.append("\n".join(lines) + "\n")
    # LaTeX queues a limited number of floats.
    return "\\clearpage\n".join(floats)


def escape_latex(text: str) -> str:
    """Return `text` as ASCII LaTeX. A character that the default fonts lack becomes U+XXXX."""
    return "".join(map(_escape_character, unicodedata.normalize("NFC", " ".join(text.split()))))


def _escape_character(character: str) -> str:
    if character in ESCAPES:
        return ESCAPES[character]
    if character.isascii() and character.isprintable():
        return character
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if (
        letter.isascii()
        and letter.isalpha()
        and len(accents) == 1
        and accents[0] in ACCENT_COMMANDS
    ):
        return rf"\{ACCENT_COMMANDS[accents[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"
