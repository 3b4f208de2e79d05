"""Writes the pages of docs/reference that come from the code."""

from pathlib import Path

from reference import flags, limits, python, scenarios

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
#: By file name, the function that returns a page's text.
PAGES = {"python.md": python.page, "flags.md": flags.page, "limits.md": limits.page, "scenarios.md": scenarios.page}

if __name__ == "__main__":
    for file_name, page_text in PAGES.items():
        (FOLDER / file_name).write_text(page_text(), encoding="utf-8")
