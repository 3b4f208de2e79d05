"""Writes the two reference pages that come from the code: the Python interface, and the commands' flags."""

import argparse
import dataclasses
import enum
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import coach_ext
from coach_ext.cli.commands import COMMANDS
from coach_ext.cli.parser import Parser
from coach_ext.core.declared import Declared
from coach_ext.core.internal import is_internal

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
#: Each name goes under the last of these packages or modules that holds it.
_SECTIONS = {
    "Functions and their results": ("api", "loader", "policy", "report", "graph.export", "data", "driving"),
    "Presets and schedules": ("graph.manager", "parameters.schedule", "parameters.visualization", "core.schedules"),
    "Agents": ("agents", *(f"parameters.{name}" for name in ("agent", "teachers", "continuous", "evolution"))),
    "Networks and layers": ("networks",),
    "Heads": ("networks.heads", "data.sampling"),
    "Filters and augmentation": ("filters",),
    "Environments and suites": ("parameters.driving", "parameters.tasks", "core.camera", "core.driving_spaces"),
    "Errors": ("core.errors",),
}
_PYTHON_OPENING = """\
# The Python interface

These names are public, and keep working in later releases. Every submodule of `coach_ext` is private. This page has the
text that `help()` shows, and `python tools/write_reference.py` writes it.

```python
import coach_ext as coach

result = coach.load_preset("CARLA_CIL_Lite", "env_params.test_suite=None").improve(seed=1)
policy = coach.load_policy(result["run_folder"])  # It runs on ONNX Runtime, and does not load TensorFlow.
frame = coach.open_dataset("datasets/carla_cil_lite")[0]
steer, throttle, brake = policy.act(frame)
```

`coach.__version__` is the release's number. `coach.ops` is `keras.ops`, which is loaded at its first use. The fields
of a preset's classes can be given as keywords, or assigned later.
"""
_FLAGS_OPENING = """\
# Flags

This page lists every flag of every command, as `--help` does. [Commands](commands.md) explains how they work together,
and `python tools/write_reference.py` writes this page.

    coach -p CARLA_Quick --seed 1 -e first_try
    coach benchmark pretrained --suite NoCrash --town Town02 -o results
"""
_RETURNS = re.compile(r"^(Returns|Raises):\n((?: {4}.*\n?)+)", re.MULTILINE)
_SECTION = re.compile(r"^(Args|Attributes):\n((?: {4}.*\n?)+)", re.MULTILINE)
_EXAMPLE = re.compile(r"::\n\n((?: {4}.*\n?|\n)+)")


def _text(words: str) -> str:
    """For a table's cell. Outside code, Markdown would take `<label>` for a tag."""
    parts = " ".join(words.split()).replace("|", r"\|").split("`")
    return "`".join(part if index % 2 else part.replace("<", "&lt;") for index, part in enumerate(parts))


def _brief(value: Any) -> str:
    """A long value is shown without the fields of its parts."""
    if len(repr(value)) <= 60:
        return repr(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_brief(part)}" for key, part in value.items()) + "}"
    return f"[{', '.join(map(_brief, value))}]" if isinstance(value, list) else f"{type(value).__name__}(...)"


def _default(value: Any) -> str:
    return f"`{_brief(value)}`"


def _defaults(item: Any) -> dict[str, str]:
    if dataclasses.is_dataclass(item):
        return {
            field.name: _default(field.default_factory() if callable(field.default_factory) else field.default)
            for field in dataclasses.fields(item)
            if field.default is not dataclasses.MISSING or callable(field.default_factory)
        }
    parameters = () if isinstance(item, enum.EnumType) else inspect.signature(item).parameters.values()
    found = {part.name: "None" for part in parameters if part.kind is part.VAR_POSITIONAL}
    return found | {part.name: _default(part.default) for part in parameters if part.default is not part.empty}


def _described(item: Any) -> str:
    def table(section: re.Match[str]) -> str:
        entries = [entry.split(":", 1) for entry in re.split(r"^ {4}(?=\S)", section[2], flags=re.MULTILINE)[1:]]
        if section[1] == "Attributes":
            rows = ["| Attribute | Meaning |", "|---|---|", *(f"| `{key}` | {_text(text)} |" for key, text in entries)]
        else:
            defaults = _defaults(item)
            rows = [
                f"| {'Field' if dataclasses.is_dataclass(item) else 'Argument'} | Default | Meaning |",
                "|---|---|---|",
            ]
            rows += [f"| `{key}` | {defaults.get(key, 'Required')} | {_text(text)} |" for key, text in entries]
        return "\n".join(rows) + "\n"

    text = _SECTION.sub(table, inspect.getdoc(item) or "")
    text = _RETURNS.sub(lambda section: f"**{section[1]}:** {textwrap.dedent(section[2])}", text)
    text = _EXAMPLE.sub(lambda example: f":\n\n```python\n{textwrap.dedent(example[1]).strip()}\n```\n\n", text)
    return re.sub(r"(?<=_)<(?=\w+>)", "&lt;", text).strip()


def _call(name: str, function: Any) -> str:
    parts = [part for part in inspect.signature(function).parameters.values() if part.name != "self"]
    return f"{name}{inspect.Signature([part.replace(annotation=part.empty) for part in parts])}"


def _is_internal(kind: type, name: str) -> bool:
    return any(is_internal(getattr(base, name, None)) for base in kind.__mro__)


def _methods(kind: type) -> Iterator[tuple[str, Any]]:
    """Those that a class introduces and describes. A public base has the others."""
    inherited = [base for base in kind.__mro__[1:] if base.__name__ in coach_ext.__all__]
    for name in vars(kind):
        member = getattr(kind, name, None)
        is_new = not name.startswith("_") and not any(hasattr(base, name) for base in (*inherited, Declared))
        if is_new and inspect.isroutine(member) and member.__doc__ and not _is_internal(kind, name):
            yield name, member


def _inner_parts(kind: type) -> Iterator[tuple[str, type]]:
    """The fields that it declares whose classes are private, such as DQN's `algorithm`."""
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        value = field.default_factory() if callable(field.default_factory) else None
        is_own = field.name in inspect.get_annotations(kind)
        if is_own and isinstance(value, Declared) and type(value).__name__ not in coach_ext.__all__:
            yield field.name, type(value)


def _entry(name: str) -> str:
    item = getattr(coach_ext, name)
    parts = [f"### `{name}`", *([f"`{_call(name, item)}`"] if inspect.isfunction(item) else []), _described(item)]
    for field, kind in _inner_parts(item) if inspect.isclass(item) else ():
        parts += [f"**`{name}.{field}`**", _described(kind)]
    for method, member in _methods(item) if inspect.isclass(item) else ():
        parts += [f"**`{_call(f'{name}.{method}', member)}`**", _described(member)]
    return "\n\n".join(parts)


def _section_of(name: str) -> str:
    module = f"{getattr(coach_ext, name).__module__.removeprefix('coach_ext.')}."
    return [title for title, homes in _SECTIONS.items() if module.startswith(tuple(f"{home}." for home in homes))][-1]


def python_page() -> str:
    names = sorted(set(coach_ext.__all__) - {"__version__", "ops"}, key=lambda name: (name[0].isupper(), name.lower()))
    sections = {title: [name for name in names if _section_of(name) == title] for title in _SECTIONS}
    index = [f"| {title} | {', '.join(f'[`{n}`](#{n.lower()})' for n in found)} |" for title, found in sections.items()]
    parts = [_PYTHON_OPENING.strip(), "\n".join(["| Subject | Names |", "|---|---|", *index])]
    for title, found in sections.items():
        parts += [f"## {title}", *map(_entry, found)]
    return "\n\n".join(parts) + "\n"


_SHARED_FLAGS = ("help", "nocolor", "trust_code")


def _flag_row(action: argparse.Action) -> str:
    value = str(action.metavar or "") or ("|".join(map(str, action.choices)) if action.choices else action.dest.upper())
    value = f"[{value}]" if action.nargs == "?" else value
    spellings = [flag if action.nargs == 0 else f"{flag} {value}" for flag in action.option_strings] or [value]
    return f"| {_text(', '.join(f'`{word}`' for word in spellings))} | {_text((action.help or '') % vars(action))} |"


def flags_page() -> str:
    parts = [
        _FLAGS_OPENING.strip(),
        "Every command also takes `-h` or `--help`, `--nocolor` to print without colour, and `--trust-code` to run "
        "[code that a received policy or sweep names](../guides/extending.md#saving).",
    ]
    for command in ("train", *COMMANDS):
        module = importlib.import_module(f"coach_ext.cli.{command}")
        module.add_arguments(parser := Parser("", None))
        rows = [_flag_row(action) for action in parser._actions if action.dest not in _SHARED_FLAGS]
        parts += [
            "## `coach`" if command == "train" else f"## `coach {command}`",
            inspect.getdoc(module) or "",
            "\n".join(["| Argument | Meaning |", "|---|---|", *rows]),
        ]
    return "\n\n".join(parts) + "\n"


PAGES = {"python.md": python_page, "flags.md": flags_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (FOLDER / page).write_text(write(), encoding="utf-8")
