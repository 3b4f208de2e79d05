import json
from pathlib import Path

import pytest

from tests.support import ROOT


def test_a_finished_command_is_kept_and_a_failed_one_is_repeated(script):
    workbench = script("workbench")
    bench = workbench.Workbench(Path("out"))
    command = "echo run >> count && test -e ready && echo the figure"
    with pytest.raises(workbench.CommandError, match="logs"):
        bench.run(command)
    Path("out/ready").touch()
    assert [bench.run(command).text for _ in range(2)] == ["the figure\n"] * 2
    assert Path("out/count").read_text() == "run\nrun\n"


def test_a_digest_follows_a_presets_values_and_not_its_words(script):
    preset = Path("preset.py").resolve()
    digests = []
    for text in ('"""One."""\nsteps = 1', '"""Two."""\nsteps = 1  # A reason.', '"""One."""\nsteps = 2'):
        preset.write_text(text)
        digests.append(script("workbench").Measurement(list, [str(preset)]).digest())
    assert digests[0] == digests[1] != digests[2]


def test_a_stale_figure_is_left_out_of_the_page(script):
    figures = script("figures")
    row = {"table": "speed", "cells": ["A run", "5 minutes"], "command": "coach -p X", "seeds": "0"}
    stored = {"digest": figures.MEASUREMENTS["quick"].digest(), "processor": "Zen", "commit": "abc", "rows": [row]}
    Path("figures.json").write_text(json.dumps({"quick": stored, "path": stored}))
    store = figures.read_store(Path("figures.json"))
    page = figures.with_tables("Before\n<!-- table: speed -->\nold\n<!-- end -->\nAfter", store)
    assert page.splitlines()[4:] == ["| A run | 5 minutes | `coach -p X` | 0 | Zen | abc |", "<!-- end -->", "After"]


def test_the_page_has_every_table_and_no_stale_figure(script):
    figures = script("figures")
    page = figures.PAGE.read_text()
    assert [name for name in figures.HEADERS if f"<!-- table: {name} -->" not in page] == []
    remedy = "Run python benchmarks/figures.py, or with --write to drop the stale figures."
    assert page == figures.with_tables(page, figures.read_store(figures.STORE)), remedy


def test_the_readmes_figures_are_those_of_the_page(script):
    table = (ROOT / "README.md").read_text().partition("## Figures")[2].partition("\n## ")[0]
    cells = [line.split("|")[-2] for line in table.splitlines() if line.startswith("| `")]
    numbers = [word.strip(",;") for cell in cells for word in cell.split() if word[0].isdigit()]
    measured = script("figures").STORE.read_text()
    assert len(numbers) >= 6
    assert [number for number in numbers if f'"{number}' not in measured] == []
