"""A comparison as tables for people, and as CSV, Markdown and LaTeX. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Callable, Sequence

from coach_ext.core.console import Table, counted, harmless
from coach_ext.report.comparison import Comparison, Record
from coach_ext.report.experiments import grouped

_TITLES = {
    "success": "success (%)",
    "success_without_collision": "success without collision (%)",
    "route_completion": "route completion (%)",
    "validation_error": "validation error (lower is better)",
}
_KEY = "Scores are mean ± standard deviation over seeds."
_INTERVAL_KEY = (
    "Brackets hold the 95% interval of a difference, which counts the luck of seeds and of any routes. "
    "A star marks one that excludes 0; by chance, up to one in twenty does."
)
_SIGNATURE = "coach-ext comparison"
_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "`": r"\textasciigrave{}",
    "[": "{[}", "]": "{]}", "*": "{*}",  # After the end of a row, these would be read as its options.
}  # fmt: skip


def _figure(record: Record, key: str, sign: str = "") -> str:
    # Adding 0.0 drops the sign of a negative zero.
    if record["suite"] or abs(record[key]) >= 1000:
        return f"{round(record[key], 1) + 0.0:{sign}.1f}"
    return f"{round(record[key], 9) + 0.0:{sign}.4g}"


def _score(record: Record | None, seeds: int) -> str:
    if not record:
        return "-"
    text = _figure(record, "mean")
    if record["std"] is not None:
        text += f" ± {_figure(record, 'std')}"
    if record["seeds"] != seeds:
        text += f" ({counted(record['seeds'], 'seed')})"
    return text


def _difference(record: Record | None) -> str:
    if not record or record["difference"] is None:
        return "-"
    if record["significant"] is None:
        return _figure(record, "difference", "+")
    centre, low, high = (_figure(record, f"difference{end}", "+") for end in ("", "_low", "_high"))
    star = " *" if record["significant"] else ""
    return f"{centre} [{low}, {high}]{star}"


def _score_table(records: Sequence[Record], names: Sequence[str]) -> Table:
    """Of one metric. The backend stands in the title, or where there are several, over each column."""
    first, labels = records[0], {record["backend_label"] for record in records}
    keys = ["condition", "task"] if first["suite"] else ["condition"]
    lines = grouped(records, lambda record: (record["condition"], record["task"]))
    header, rows = list(keys), [[line[0][key] for key in keys] for line in lines]
    for name in names:
        cells = [next((record for record in line if record["experiment"] == name), None) for line in lines]
        if own := [record for record in cells if record]:
            seeds = max(record["seeds"] for record in own)
            backend = f"; {own[0]['backend_label']}" if len(labels) > 1 else ""
            columns = {f"{name} ({counted(seeds, 'seed')}{backend})": [_score(cell, seeds) for cell in cells]}
            if any(record["difference"] is not None for record in own):
                columns[f"difference from {names[0]}"] = list(map(_difference, cells))
            header += columns
            rows = [[*row, *added] for row, *added in zip(rows, *columns.values(), strict=True)]
    label = first["backend_label"] if len(labels) == 1 else "different backends"
    subject = f"{first['suite']} ({label})" if first["suite"] else label
    return Table(f"{subject}: {_TITLES.get(first['metric'], first['metric'].replace('_', ' '))}", header, rows)


def comparison_tables(comparison: Comparison) -> list[Table]:
    metrics = grouped(comparison, lambda record: (record["suite"], record["metric"]))
    tables = [_score_table(records, comparison.experiments) for records in metrics]
    if settings := grouped(comparison.settings, lambda record: record["setting"]):
        rows = [
            [line[0]["setting"], *("-" if record["value"] is None else str(record["value"]) for record in line)]
            for line in settings
        ]
        tables.append(Table("Settings that differ", ["setting", *(item["experiment"] for item in settings[0])], rows))
    return tables


def remarks(comparison: Comparison) -> list[str]:
    """How to read the tables, and the notes."""
    has_intervals = any(record["significant"] is not None for record in comparison)
    key = f"{_KEY} {_INTERVAL_KEY}" if has_intervals else _KEY
    return [key, *comparison.notes]


def _one_line(text: str) -> str:
    return " ".join(harmless(text).split())


def to_csv(comparison: Comparison) -> str:
    def cell(value: object) -> object:
        if not isinstance(value, str):
            return f"{value:.6g}" if isinstance(value, float) else value
        # A spreadsheet would run it as a formula, also after a semicolon where that is the separator.
        return re.sub(r"(^|;)( ?\"*[=+@-])", r"\1'\2", _one_line(value))

    writer = csv.writer(content := io.StringIO())
    writer.writerows([comparison[0], *(map(cell, record.values()) for record in comparison)])
    return content.getvalue()


def to_markdown(comparison: Comparison) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", _one_line(text))

    lines = [f"<!-- {_SIGNATURE} -->"]
    for title, header, rows in comparison_tables(comparison):
        grid = (f"| {' | '.join(map(escaped, row))} |" for row in [header, ["---"] * len(header), *rows])
        lines += ["", f"### {escaped(title)}", "", *grid]
    return "\n".join([*lines, "", *(f"- {escaped(text)}" for text in remarks(comparison)), ""])


def to_latex(comparison: Comparison) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"(?<![\w.])-(?=\d)", "$-$", _one_line(text).translate(str.maketrans(_LATEX)))

    lines = [rf"% {_SIGNATURE}. It needs \usepackage{{booktabs}}."]
    for title, header, rows in comparison_tables(comparison):
        head, *body = (" & ".join(map(escaped, row)) + r" \\" for row in [header, *rows])
        # The title is a row, so that the backend's label goes wherever the tabular is pasted.
        heading = rf"\multicolumn{{{len(header)}}}{{l}}{{{escaped(title)}}} \\"
        lines += ["", rf"\begin{{tabular}}{{{'l' * len(header)}}}", r"\toprule", heading, r"\midrule", head]
        lines += [r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\medskip"]
    return "\n".join([*lines, *(f"\n{escaped(text)}" for text in remarks(comparison)), ""])


#: By suffix: the writer, and how its files begin.
FORMATS: dict[str, tuple[Callable[[Comparison], str], str]] = {
    ".csv": (to_csv, "experiment,backend_label,suite,metric,"),
    ".md": (to_markdown, f"<!-- {_SIGNATURE}"),
    ".tex": (to_latex, f"% {_SIGNATURE}"),
}
