"""The page of the Python interface, from the docstrings of the public names."""

import dataclasses
import enum
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence

import coach_ext
from coach_ext.api.gym_options import NAME as TOWN_ID
from coach_ext.api.gym_options import TownOptions
from coach_ext.api.gym_town import TownEnv
from coach_ext.core.declared import Declared
from coach_ext.core.internal import is_internal
from reference.tables import cell, table

#: By title, the packages and modules of a section. A name goes into the last section that holds its module.
_SECTIONS = {
    "Functions and their results": ("api", "loader", "policy", "report", "graph.export", "data", "driving"),
    "Presets and schedules": ("graph.manager", "parameters.schedule", "parameters.visualization", "core.schedules"),
    "Agents": ("agents", *(f"parameters.{name}" for name in ("agent", "teachers", "continuous", "evolution"))),
    "Networks and layers": ("networks",),
    "Heads": ("networks.heads", "data.sampling"),
    "Filters and augmentation": ("filters",),
    "Environments and suites": (
        "parameters.driving",
        "parameters.tasks",
        "core.camera",
        "core.lidar",
        "core.privileged",
        "core.driving_spaces",
        "driving.sensors",
    ),
    "Scenarios": ("driving.scenarios", "driving.line", "driving.waypoint"),
    "Errors": ("core.errors",),
}
_OPENING = """\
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
#: The opening of the Python page describes these names, so they get no entry.
_NAMES_IN_OPENING = {"__version__", "ops"}
#: A default value with more characters than this is abridged.
_LONGEST_DEFAULT = 60

# The parts of a docstring that need translating into Markdown. A body is the indented lines that follow.
_ENTRY_LIST = re.compile(r"^(?P<heading>Args|Attributes):\n(?P<body>(?: {4}.*\n?)+)", re.MULTILINE)
_ENTRY_START = re.compile(r"^ {4}(?=\S)", re.MULTILINE)
_OUTCOME = re.compile(r"^(?P<heading>Returns|Raises):\n(?P<body>(?: {4}.*\n?)+)", re.MULTILINE)
_EXAMPLE = re.compile(r"::\n\n(?P<body>(?: {4}.*\n?|\n)+)")
#: The bracket in a name such as `loss_<head>`, which Markdown would take for the start of a tag.
_PLACEHOLDER_BRACKET = re.compile(r"(?<=_)<(?=\w+>)")

#: A class, a function or a method.
Documented = Callable[..., object]


def _abridged(value: object) -> str:
    """Return a value as Python. In a long one, an object is shown without its fields."""
    if len(repr(value)) <= _LONGEST_DEFAULT:
        return repr(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_abridged(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_abridged(part) for part in value) + "]"
    return f"{type(value).__name__}(...)"


def _default_cells(item: Documented) -> dict[str, str]:
    """Return by name the cell of the "Default" column, for each field or argument that is not required."""
    cells = {}
    if dataclasses.is_dataclass(item):
        for field in dataclasses.fields(item):
            default = field.default_factory() if callable(field.default_factory) else field.default
            if default is not dataclasses.MISSING:
                cells[field.name] = f"`{_abridged(default)}`"
    elif not isinstance(item, enum.EnumType):
        for parameter in inspect.signature(item).parameters.values():
            if parameter.kind is parameter.VAR_POSITIONAL:
                cells[parameter.name] = "None"
            elif parameter.default is not parameter.empty:
                cells[parameter.name] = f"`{_abridged(parameter.default)}`"
    return cells


def _entry_table(item: Documented, entry_list: re.Match[str]) -> str:
    """Return the "Args" or the "Attributes" of an item's docstring as a table."""
    _, *texts = _ENTRY_START.split(entry_list["body"])
    entries = [text.split(":", 1) for text in texts]
    if entry_list["heading"] == "Attributes":
        header = ["Attribute", "Meaning"]
        rows = [[f"`{name}`", cell(meaning)] for name, meaning in entries]
    else:
        defaults = _default_cells(item)
        header = ["Field" if dataclasses.is_dataclass(item) else "Argument", "Default", "Meaning"]
        rows = [[f"`{name}`", defaults.get(name, "Required"), cell(meaning)] for name, meaning in entries]
    return table(header, rows) + "\n"


def _outcome_paragraph(outcome: re.Match[str]) -> str:
    return f"**{outcome['heading']}:** {textwrap.dedent(outcome['body'])}"


def _code_block(example: re.Match[str]) -> str:
    code = textwrap.dedent(example["body"]).strip()
    return f":\n\n```python\n{code}\n```\n\n"


def _description(item: Documented, defaults_of: Documented | None = None) -> str:
    """Return an item's docstring as Markdown. `defaults_of` declares its arguments, if it only passes them on."""
    text = inspect.getdoc(item) or ""
    text = _ENTRY_LIST.sub(lambda entry_list: _entry_table(defaults_of or item, entry_list), text)
    text = _OUTCOME.sub(_outcome_paragraph, text)
    text = _EXAMPLE.sub(_code_block, text)
    return _PLACEHOLDER_BRACKET.sub("&lt;", text).strip()


def _signature(name: str, function: Documented) -> str:
    """Return how a function is called under this name, without `self` and without annotations."""
    parameters = inspect.signature(function).parameters.values()
    shown = [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
    return f"{name}{inspect.Signature(shown)}"


def _is_public(kind: type) -> bool:
    return kind.__name__ in coach_ext.__all__


def _own_methods(kind: type) -> Iterator[tuple[str, Documented]]:
    """Yield by name the public methods that a class introduces and describes. A public base lists the others."""
    public_bases = [base for base in kind.__mro__[1:] if _is_public(base)]
    for name in vars(kind):
        if name.startswith("_") or any(hasattr(base, name) for base in (*public_bases, Declared)):
            continue
        member = getattr(kind, name, None)
        is_marked_internal = any(is_internal(getattr(base, name, None)) for base in kind.__mro__)
        if inspect.isroutine(member) and callable(member) and member.__doc__ and not is_marked_internal:
            yield name, member


def _inner_parts(kind: type) -> Iterator[tuple[str, type]]:
    """Yield the name and the class of each of a class's own fields whose class is private, like DQN's `algorithm`."""
    if not dataclasses.is_dataclass(kind):
        return
    for field in dataclasses.fields(kind):
        default = field.default_factory() if callable(field.default_factory) else None
        is_own = field.name in inspect.get_annotations(kind)
        if is_own and isinstance(default, Declared) and not _is_public(type(default)):
            yield field.name, type(default)


def _entry(name: str) -> str:
    """Return all that the page says of one public name."""
    item = getattr(coach_ext, name)
    paragraphs = [f"### `{name}`"]
    if inspect.isfunction(item):
        paragraphs.append(f"`{_signature(name, item)}`")
    paragraphs.append(_description(item))
    if inspect.isclass(item):
        for field_name, kind in _inner_parts(item):
            paragraphs += [f"**`{name}.{field_name}`**", _description(kind)]
        for method_name, method in _own_methods(item):
            signature = _signature(f"{name}.{method_name}", method)
            paragraphs += [f"**`{signature}`**", _description(method)]
    return "\n\n".join(paragraphs)


def _section_of(name: str) -> str:
    """Return the title of the section in which a public name stands."""
    module = getattr(coach_ext, name).__module__.removeprefix("coach_ext.")
    titles = []
    for title, homes in _SECTIONS.items():
        if any(module == home or module.startswith(f"{home}.") for home in homes):
            titles.append(title)
    return titles[-1]


def _links(names: Sequence[str]) -> str:
    return ", ".join(f"[`{name}`](#{name.lower()})" for name in names)


def page() -> str:
    """Return the text of python.md: an index, and then the sections, each with its functions before its classes."""
    all_names = sorted(set(coach_ext.__all__) - _NAMES_IN_OPENING, key=lambda name: (name[0].isupper(), name.lower()))
    sections = {title: [name for name in all_names if _section_of(name) == title] for title in _SECTIONS}
    index = table(["Subject", "Names"], [[title, _links(names)] for title, names in sections.items()])
    paragraphs = [_OPENING.strip(), index]
    for title, names in sections.items():
        paragraphs.append(f"## {title}")
        paragraphs += [_entry(name) for name in names]
    paragraphs += ["## Gymnasium", f"### `{TOWN_ID}`", _description(TownEnv, defaults_of=TownOptions)]
    return "\n\n".join(paragraphs) + "\n"
