"""The manual's links lead somewhere, its reference is complete, and its tutorials run."""

import ast
import dataclasses
import importlib
import inspect
import re
import runpy
import typing
from pathlib import Path

import pytest

import coach_ext
from coach_ext.cli.commands import COMMANDS
from coach_ext.cli.parser import Parser
from coach_ext.core.declared import Declared
from tests.data.recordings import long_tub
from tests.support import ROOT
from tests.tutorials import WITH_CARLA, run_coach, save_files, shell_lines

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
GENERATED = ["python.md", "flags.md", "limits.md", "scenarios.md"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    for link in re.findall(r"\]\(([^) ]+)\)", prose(page)):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    assert [link for link in links(page) if not link[0].exists() or (link[1] and link[1] not in anchors(link[0]))] == []


def test_the_readme_names_every_page():
    assert set(PAGES[1:]) - {target for target, _ in links(PAGES[0])} == set()


@pytest.mark.parametrize("name", GENERATED)
def test_the_written_reference_is_up_to_date(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    written = runpy.run_path(str(ROOT / "tools" / "write_reference.py"))["PAGES"][name]()
    assert (DOCS / "reference" / name).read_text() == written, "Run python tools/write_reference.py"


def test_the_manual_is_short():
    words = {page.name: len(page.read_text().split()) for page in PAGES if page.name not in GENERATED}
    assert words["README.md"] <= 800
    assert words["figures.md"] <= 1400
    assert sum(words.values()) <= 28_000


def declared_classes(hint, found):
    """All that a field of this type can hold."""
    if isinstance(hint, type) and issubclass(hint, Declared) and hint not in found:
        found.add(hint)
        hints = typing.get_type_hints(hint)
        for field in dataclasses.fields(hint):
            declared_classes(hints[field.name], found)
    for argument in typing.get_args(hint):
        declared_classes(argument, found)


def test_the_reference_has_every_public_name_and_field():
    page, classes = (DOCS / "reference" / "python.md").read_text(), set()
    assert [name for name in coach_ext.__all__ if f"### `{name}`" not in page and f"`coach.{name}`" not in page] == []
    for name in coach_ext.__all__:
        declared_classes(getattr(coach_ext, name), classes)
    fields = {field for kind in classes for field in kind.field_names()}
    assert len(fields) > 200 and {field for field in fields if f"| `{field}` |" not in page} == set()


def flags_of(command):
    parser = Parser("", None)
    importlib.import_module(f"coach_ext.cli.{command}").add_arguments(parser)
    return {flag for action in parser._actions for flag in action.option_strings}


def test_the_reference_has_every_flag_under_its_command():
    sections = dict(re.findall(r"^## `(.*?)`(.*?)(?=^## |\Z)", (DOCS / "reference/flags.md").read_text(), re.M | re.S))
    commands = {"coach": flags_of("train")} | {f"coach {name}": flags_of(name) for name in COMMANDS}
    assert sections.keys() == commands.keys()
    for name, flags in commands.items():
        own = flags - {"-h", "--help", "--nocolor", "--trust-code"}
        assert own == set(re.findall(r"`(--?[\w-]+)[ `]", sections[name].partition("|---|")[2])) & set(flags), name


def shown_commands(text):
    """The words after `coach` in each command line that a page shows, in a block or in a sentence."""
    text = text.replace("\\\n", " ")
    lines = re.findall(r"^ *(?:\$ )?coach (.*)", text, re.MULTILINE) + re.findall(r"`coach ([^`\n]*)`", text)
    return [re.sub(r"""(["']).*?\1|#.*|[|&].*""", " ", line).split() for line in lines]


def unknown_in_commands(text):
    unknown = []
    for words in filter(None, shown_commands(text)):
        command = "train" if words[0].startswith("-") else words[0]
        if command.isupper():
            continue
        if command not in ("train", *COMMANDS):
            unknown.append(command)
            continue
        flags = [word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)]
        unknown += [f"{command} {flag}" for flag in flags if flag not in flags_of(command)]
    return unknown


def unknown_in_snippets(text):
    """The names of `coach` that a page's Python uses and the package lacks, and likewise their keywords."""
    unknown = [name for name in re.findall(r"`coach\.(\w+)", text) if name not in coach_ext.__all__]
    for source in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module == "coach_ext":
                unknown += [item.name for item in node.names if item.name not in coach_ext.__all__]
            if is_public_name(node) and node.attr not in coach_ext.__all__:
                unknown.append(node.attr)
            if isinstance(node, ast.Call) and is_public_name(node.func) and node.func.attr in coach_ext.__all__:
                keywords = {keyword.arg: None for keyword in node.keywords}
                try:
                    inspect.signature(getattr(coach_ext, node.func.attr)).bind_partial(*node.args, **keywords)
                except TypeError as error:
                    unknown.append(f"{node.func.attr} {error}")
    return unknown


def is_public_name(node):
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "coach"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_command_flag_name_and_keyword_that_a_page_shows_exists(page):
    text = page.read_text()
    assert unknown_in_commands(text) + unknown_in_snippets(text) == []


def test_a_page_that_shows_what_does_not_exist_is_noticed():
    assert unknown_in_commands("    coach replay RUN DATA --fast\nTry `coach judge`.") == ["replay --fast", "judge"]
    assert len(unknown_in_snippets("```python\ncoach.Dense(4, width=2)\ncoach.Sparse(4)\n```")) == 2


TUTORIALS = sorted(page.stem for page in (DOCS / "tutorials").glob("*.md") if page.stem not in WITH_CARLA)


@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial_runs_as_it_is_written(name):
    save_files(name)
    if name == "clone-a-tub":
        long_tub(Path("my_tub"))
    lines = shell_lines(name)
    assert len(lines) >= 3
    for line in lines:
        run_coach(line)
