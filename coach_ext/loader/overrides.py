"""Applies `-cp "path=value; ..."`. The text is parsed, and nothing in it is executed."""

import ast
from collections.abc import Callable
from dataclasses import dataclass

from coach_ext.core.declared import Declared
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.origins import OVERRIDE, declared_at
from coach_ext.core.plain import declared_classes
from coach_ext.graph.manager import BasicRLGraphManager
from coach_ext.parameters.driving import OFFICIAL_SUITES, Longest6, Town05Long
from coach_ext.parameters.run_length import LengthKeeper

#: A path begins with one of these fields of the graph manager, or with a field of its schedule.
_ROOTS = ("schedule_params", "agent_params", "env_params", "vis_params", "preset_validation_params")
#: Coach's name for `vis_params` serves too, but messages do not offer it.
_ROOT_ALIAS = "visualization_parameters"
_EXAMPLE = """for example: -cp "improve_steps=TrainingSteps(4); env_params.level='Town02'\""""


def apply_overrides(graph: BasicRLGraphManager, *texts: str) -> None:
    """Apply the texts in order. What lasted as long as the run still does afterwards."""
    if not any(texts):
        return
    lengths = LengthKeeper(graph.agent_params, graph.schedule_params)
    for text in texts:
        assign_fields(graph, text)
    if graph.schedule_params.improve_steps != lengths.length:
        graph.agent_params.validate()
        graph.schedule_params.validate()
        lengths.follow(graph.agent_params, graph.schedule_params)


def assign_fields(graph: BasicRLGraphManager, text: str, source: str = OVERRIDE) -> None:
    """Carry out the assignments of one text. `source` is the flag that gave it, for messages."""
    for statement in statements_of(text, source):
        origin = f"{source} {ast.unparse(statement)}"
        try:
            if not isinstance(statement, ast.Assign) or len(statement.targets) != 1:
                raise InputError(f"expected path=value, {_EXAMPLE}")
            with declared_at(origin):
                place = _locate(graph, statement.targets[0])
                place.assign(statement.value)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None


def statements_of(text: str, source: str = "-cp") -> list[ast.stmt]:
    """Parse a text as Python, however its lines are indented. `source` is the flag that gave it, for messages."""
    unindented = "\n".join(line.strip() for line in text.splitlines())
    try:
        return ast.parse(unindented).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{source} {text!r} cannot be read ({error}). Put text in quotes, {_EXAMPLE}") from None


def value_at_path(graph: BasicRLGraphManager, node: ast.expr) -> object:
    """Return what a preset holds at a path, such as `agent_params.network_wrappers['main']`."""
    return _locate(graph, node).read()


def constructors() -> dict[str, Callable[..., object]]:
    """Return what a value may call: the package's classes of parameters, which only hold fields, and the suites."""
    # The stored name of a user's class has a colon, so it is no identifier.
    public_classes = {
        name: kind for name, kind in declared_classes().items() if name.isidentifier() and not name.startswith("_")
    }
    return {**public_classes, **OFFICIAL_SUITES, "Longest6": Longest6, "Town05Long": Town05Long}


@dataclass(frozen=True)
class _Field:
    """The place of a field in an object of parameters."""

    holder: Declared
    name: str

    def read(self) -> object:
        return getattr(self.holder, self.name)

    def assign(self, node: ast.expr) -> None:
        """Set the field. Any field that this leaves without effect goes back to its default.

        So does this field itself, if it has no effect and is set to None.
        """
        value = _value(node)
        unused_before = self.holder.unused_fields()
        setattr(self.holder, self.name, value)
        for name in self.holder.unused_fields():
            is_cleared = name == self.name and value is None
            if name not in unused_before or is_cleared:
                default = getattr(type(self.holder), name)
                setattr(self.holder, name, default)


@dataclass(frozen=True)
class _Key:
    """The place of a key in a dict. An assignment may add it."""

    holder: dict[str, object]
    key: str

    def read(self) -> object:
        if self.key not in self.holder:
            raise InputError(unknown_name("key", self.key, self.holder))
        return self.holder[self.key]

    def assign(self, node: ast.expr) -> None:
        self.holder[self.key] = _value(node)


@dataclass(frozen=True)
class _Index:
    """The place of an item in a list or a tuple."""

    holder: list[object] | tuple[object, ...]
    index: int

    def read(self) -> object:
        return self.holder[self.index]

    def assign(self, node: ast.expr) -> None:
        if isinstance(self.holder, tuple):
            raise InputError("that sequence cannot be changed in part. Give all of it.")
        self.holder[self.index] = _value(node)


def _locate(graph: BasicRLGraphManager, node: ast.expr) -> _Field | _Key | _Index:
    """Return the place in a preset that a path names."""
    if isinstance(node, ast.Name):
        return _locate_root(graph, node.id)
    if not isinstance(node, ast.Attribute | ast.Subscript):
        raise InputError("a path is made of field names and [keys] only.")
    holder = value_at_path(graph, node.value)
    if isinstance(node, ast.Attribute) and isinstance(holder, Declared):
        return _Field(holder, holder.field_named(node.attr))
    if isinstance(node, ast.Subscript):
        key = _value(node.slice)
        if isinstance(holder, dict) and isinstance(key, str):
            return _Key(holder, key)
        if isinstance(holder, list | tuple):
            if type(key) is not int or not -len(holder) <= key < len(holder):
                raise InputError(f"{ast.unparse(node.value)} has {len(holder)} items. Index it from 0.")
            return _Index(holder, key)
    raise InputError(f"{ast.unparse(node.value)} is a {type(holder).__name__}, and has no such part.")


def _locate_root(graph: BasicRLGraphManager, name: str) -> _Field:
    if name in _ROOTS or name == _ROOT_ALIAS:
        return _Field(graph, name)
    schedule_fields = graph.schedule_params.field_names()
    if name not in schedule_fields:
        raise InputError(unknown_name("field", name, [*schedule_fields, *_ROOTS]))
    return _Field(graph.schedule_params, name)


def _value(node: ast.expr) -> object:
    """Return the value that a node spells out: a literal, a call of `constructors`, or a list or dict of such."""
    if isinstance(node, ast.List):
        return [_value(element) for element in node.elts]
    if isinstance(node, ast.Dict):
        keys = [key for key in node.keys if isinstance(key, ast.Constant)]
        if len(keys) == len(node.keys):
            return {key.value: _value(value) for key, value in zip(keys, node.values, strict=True)}
    if isinstance(node, ast.Call):
        return _constructed(node)
    return _literal(node)


def _constructed(call: ast.Call) -> object:
    name = ast.unparse(call.func)
    constructor = constructors().get(name)
    if not constructor:
        raise InputError(f"only parameters can be made here: {unknown_name('class', name, constructors())}")
    arguments = [_value(argument) for argument in call.args]
    keywords = {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    try:
        return constructor(*arguments, **keywords)
    except TypeError:
        if isinstance(constructor, type) and issubclass(constructor, Declared):
            raise InputError(f"{name} takes {', '.join(constructor.field_names())}.") from None
        raise InputError(f"{name} takes a town.") from None  # It makes a suite.


def _literal(node: ast.expr) -> object:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise InputError(
            f"{ast.unparse(node)} is not a literal. Write the value out, and put text in quotes."
        ) from None
