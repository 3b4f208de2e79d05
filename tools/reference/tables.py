"""Markdown tables."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table of cells that are escaped already."""
    rule = "|" + "---|" * len(header)
    return "\n".join([_table_row(header), rule, *(_table_row(row) for row in rows)])


def _table_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def cell(text: str) -> str:
    """Return a text on one line, escaped for a table. Outside code, Markdown would take `<label>` for a tag."""
    one_line = " ".join(text.split())
    pieces = one_line.replace("|", r"\|").split("`")
    pieces[::2] = [prose.replace("<", "&lt;") for prose in pieces[::2]]  # Prose and code alternate.
    return "`".join(pieces)
