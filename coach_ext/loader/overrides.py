"""Applies `-cp "path=value; ..."`. The text is parsed, and nothing in it is executed."""

import ast
from typing import Any

from coach_ext.core.declared import Declared
from coach_ext.core.errors import InputError, unknown_name
from coach_ext.core.origins import OVERRIDE, declared_at
from coach_ext.core.plain import declared_classes
from coach_ext.graph.manager import BasicRLGraphManager
from coach_ext.parameters.driving import OFFICIAL_SUITES, Longest6, Town05Long
from coach_ext.parameters.run_length import LengthKeeper

_ROOTS = (
    "schedule_params",
    "agent_params",
    "env_params",
    "vis_params",
    "preset_validation_params",
    "visualization_parameters",
)
_EXAMPLE = """for example: -cp "improve_steps=TrainingSteps(4); env_params.level='Town02'\""""


def statements_of(text: str, source: str = "-cp") -> list[ast.stmt]:
    try:
        return ast.parse("\n".join(line.strip() for line in text.splitlines())).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{source} {text!r} cannot be read ({error}). Put text in quotes, {_EXAMPLE}") from None


def value_at_path(graph: BasicRLGraphManager, node: ast.expr) -> Any:
    holder, key = _locate(graph, node)
    if isinstance(holder, dict) and key not in holder:
        raise InputError(unknown_name("key", key, holder))
    return getattr(holder, key) if isinstance(holder, Declared) else holder[key]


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
    """Carry out the assignments of one text. `source` is for messages."""
    for statement in statements_of(text, source):
        origin = f"{source} {ast.unparse(statement)}"
        try:
            if not isinstance(statement, ast.Assign) or len(statement.targets) != 1:
                raise InputError(f"expected path=value, {_EXAMPLE}")
            with declared_at(origin):
                holder, key = _locate(graph, statement.targets[0])
                if isinstance(holder, Declared):
                    _assign(holder, key, _value(statement.value))
                elif isinstance(holder, tuple):
                    raise InputError("that sequence cannot be changed in part. Give all of it.")
                else:
                    holder[key] = _value(statement.value)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None


def _assign(holder: Declared, name: str, value: Any) -> None:
    """A field that this leaves without effect goes back to its default, as does such a field that is set to None."""
    unused = holder.unused_fields()
    setattr(holder, name, value)
    for other in holder.unused_fields():
        if other not in unused or (other == name and value is None):
            setattr(holder, other, getattr(type(holder), other))


def constructors() -> dict[str, Any]:
    """What a value may call: the package's classes of parameters, which only hold their fields, and the suites."""
    classes = {name: kind for name, kind in declared_classes().items() if name.isidentifier() and name[0] != "_"}
    return classes | OFFICIAL_SUITES | {"Longest6": Longest6, "Town05Long": Town05Long}


def _locate(graph: BasicRLGraphManager, node: ast.expr) -> tuple[Any, Any]:
    """The object that holds what a path names, and the field, key or index in it."""
    if isinstance(node, ast.Name):
        if node.id in _ROOTS:
            return graph, node.id
        if node.id not in graph.schedule_params.field_names():
            raise InputError(unknown_name("field", node.id, [*graph.schedule_params.field_names(), *_ROOTS[:-1]]))
        return graph.schedule_params, node.id
    if not isinstance(node, ast.Attribute | ast.Subscript):
        raise InputError("a path is made of field names and [keys] only.")
    holder = value_at_path(graph, node.value)
    if isinstance(node, ast.Attribute) and isinstance(holder, Declared):
        return holder, holder.field_named(node.attr)
    if isinstance(node, ast.Subscript):
        key = _value(node.slice)
        if isinstance(holder, dict) and isinstance(key, str):
            return holder, key
        if isinstance(holder, list | tuple):
            if type(key) is not int or not -len(holder) <= key < len(holder):
                raise InputError(f"{ast.unparse(node.value)} has {len(holder)} items. Index it from 0.")
            return holder, key
    raise InputError(f"{ast.unparse(node.value)} is a {type(holder).__name__}, and has no such part.")


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.List):
        return list(map(_value, node.elts))
    if isinstance(node, ast.Dict) and all(isinstance(key, ast.Constant) for key in node.keys):
        return {_literal(key): _value(item) for key, item in zip(node.keys, node.values, strict=True) if key}
    if not isinstance(node, ast.Call):
        return _literal(node)
    if not (kind := constructors().get(name := ast.unparse(node.func))):
        raise InputError(f"only parameters can be made here: {unknown_name('class', name, constructors())}")
    arguments, keywords = list(map(_value, node.args)), {str(item.arg): _value(item.value) for item in node.keywords}
    try:
        return kind(*arguments, **keywords)
    except TypeError:
        raise InputError(f"{name} takes {', '.join(getattr(kind, 'field_names', lambda: ['a town'])())}.") from None


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise InputError(
            f"{ast.unparse(node)} is not a literal. Write the value out, and put text in quotes."
        ) from None
