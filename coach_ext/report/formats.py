"""A comparison as a file of CSV, Markdown or LaTeX. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from coach_ext.core.console import Table, harmless
from coach_ext.report.comparison import Comparison
from coach_ext.report.tables import comparison_tables, remarks, tables_by_method

_SIGNATURE = "coach-ext comparison"
#: A spreadsheet would run this as a formula: at a cell's start, and after a semicolon where that is the separator.
_FORMULA = re.compile(r"(?P<boundary>^|;)(?P<opening> ?\"*[=+@-])")
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$#]")
_MINUS_SIGN = re.compile(r"(?<![\w.])-(?=\d)")
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "`": r"\textasciigrave{}",
    # After the end of a row, these three would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def _one_line(text: str) -> str:
    return " ".join(harmless(text).split())


def to_csv(comparison: Comparison) -> str:
    """Return CSV with a row for each record, of which there must be one. It has neither the settings nor the notes."""
    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow(comparison[0].keys())
    for record in comparison:
        writer.writerow([_csv_cell(value) for value in record.values()])
    return content.getvalue()


def _csv_cell(value: object) -> object:
    if isinstance(value, str):
        return _FORMULA.sub(r"\g<boundary>'\g<opening>", _one_line(value))  # The apostrophe makes it text.
    if isinstance(value, float):
        return f"{value:.6g}"
    return value


def to_markdown(comparison: Comparison) -> str:
    """Return Markdown with each table under a heading, and then the remarks as a list."""
    lines = [f"<!-- {_SIGNATURE} -->", ""]
    for table in comparison_tables(comparison):
        lines += [f"### {_markdown_text(table.title)}", ""]
        lines.append(_markdown_row(table.header))
        lines.append(_markdown_row(["---"] * len(table.header)))
        lines += [_markdown_row(row) for row in table.rows]
        lines.append("")
    lines += [f"- {_markdown_text(remark)}" for remark in remarks(comparison)]
    return "\n".join(lines) + "\n"


def _markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(_markdown_text(cell) for cell in cells) + " |"


def _markdown_text(text: str) -> str:
    """Return the text on one line, with a backslash before each character that Markdown would act on."""
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", _one_line(text))


def to_latex(comparison: Comparison) -> str:
    """Return LaTeX to paste into a paper: tabulars with a row for each method, and then a paragraph for each remark."""
    paragraphs = [rf"% {_SIGNATURE}. It needs \usepackage{{booktabs}}."]
    paragraphs += [_latex_table(table) for table in tables_by_method(comparison)]
    paragraphs += [_latex_text(remark) for remark in remarks(comparison)]
    return "\n\n".join(paragraphs) + "\n"


def _latex_table(table: Table) -> str:
    columns = len(table.header)
    alignments = "l" * columns
    lines = [
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        # The title is a row, so that the backend's label goes wherever the tabular is pasted.
        rf"\multicolumn{{{columns}}}{{l}}{{{_latex_text(table.title)}}} \\",
        r"\midrule",
        _latex_row(table.header),
        r"\midrule",
        *(_latex_row(row) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\medskip",
    ]
    return "\n".join(lines)


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(_latex_text(cell) for cell in cells) + r" \\"


def _latex_text(text: str) -> str:
    """Return the text on one line, with LaTeX's special characters escaped, and a true minus before a number."""
    escaped = _one_line(text).translate(str.maketrans(_LATEX_ESCAPES))
    return _MINUS_SIGN.sub("$-$", escaped)


class FileFormat(NamedTuple):
    to_text: Callable[[Comparison], str]
    #: Its files begin with this, by which an earlier comparison is told from a user's own file.
    signature: str


#: The formats by the suffix of their files.
FORMATS = {
    ".csv": FileFormat(to_csv, "experiment,backend_label,suite,metric,"),
    ".md": FileFormat(to_markdown, f"<!-- {_SIGNATURE}"),
    ".tex": FileFormat(to_latex, f"% {_SIGNATURE}"),
}
