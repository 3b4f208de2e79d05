"""A search space: lines of -cp whose values may be drawn, or calculated from others. Nothing in it is executed."""

import ast
import copy
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.graph.manager import BasicRLGraphManager
from coach_ext.loader.overrides import assign_fields, constructors, statements_of, value_at_path

SEED, SOURCE = "seed", "--space"
_RANGES = ("Uniform", "LogUniform", "RandInt")
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: lambda base, power: (
        int(found) if (found := math.pow(base, power)).is_integer() and type(base) is int else found
    ),
}
_MOST_TRIALS = 10_000


@dataclass(frozen=True)
class Point:
    """One trial's place in the space."""

    #: As text, by the left side of each line.
    values: dict[str, str]
    #: The lines that set the preset's fields, as -cp takes them.
    overrides: str
    seed: int


def _called(node: ast.AST) -> str:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""


def _literal(value: Any) -> ast.expr:
    return ast.parse(repr(value), mode="eval").body


def _number(node: ast.expr) -> Any:
    try:
        if type(value := ast.literal_eval(node)) in (int, float):
            return value
    except (ValueError, TypeError):
        pass
    raise InputError(f"{ast.unparse(node)} is not a number.")


@dataclass
class _Resolver(ast.NodeTransformer):
    """Turns the right side of a line into one that -cp takes."""

    graph: BasicRLGraphManager
    #: For each Grid, by its place in the text, which of its values this trial has.
    cell: dict[tuple[int, int], int]
    random: np.random.Generator
    known: dict[str, ast.expr]

    def visit_Call(self, node: ast.Call) -> Any:
        if (name := _called(node)) == "Grid":
            return self.visit(node.args[self.cell[node.lineno, node.col_offset]])
        if name == "Choice":
            return self.visit(node.args[self.random.integers(len(node.args))])
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [ast.keyword(item.arg, self.visit(item.value)) for item in node.keywords]
        return _literal(self._draw(name, [*map(_number, node.args)])) if name in _RANGES else node

    def _draw(self, name: str, bounds: list[Any]) -> float:
        if len(bounds) != 2 or not -math.inf < bounds[0] < bounds[1] < math.inf:
            raise InputError(f"{name} takes the lowest value and then the highest.")
        if name == "RandInt":
            if float in map(type, bounds):
                raise InputError("RandInt takes whole numbers. For others, use Uniform.")
            return int(self.random.integers(bounds[0], bounds[1], endpoint=True))
        if name == "LogUniform" and bounds[0] <= 0:
            raise InputError("LogUniform takes numbers above 0. For others, use Uniform.")
        drawn = self.random.uniform(*bounds) if name == "Uniform" else math.exp(self.random.uniform(*np.log(bounds)))
        # A thousandth of the range is fine enough, and short to read and to type.
        spacing = (bounds[1] - bounds[0] if name == "Uniform" else drawn) / 1000
        return float(np.clip(round(drawn, -math.floor(math.log10(spacing))), *bounds))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        if type(node.op) not in _OPERATORS:
            raise InputError("the operators are + - * / // and **.")
        try:
            found = _OPERATORS[type(node.op)](_number(self.visit(node.left)), _number(self.visit(node.right)))
        except ArithmeticError as error:
            raise InputError(f"it cannot be calculated ({error}).") from None
        return _literal(float(f"{found:.12g}") if isinstance(found, float) else found)

    def _look_up(self, node: ast.expr) -> ast.expr:
        if (name := ast.unparse(node)) in self.known:
            return copy.deepcopy(self.known[name])
        if isinstance(node, ast.Name) and name not in self.graph.schedule_params.field_names():
            raise InputError(f"{name} is not set by an earlier line. If it is text, put it in quotes.")
        value = value_at_path(self.graph, node)
        if not isinstance(value, int | float | str | None):
            raise InputError(f"{name} is a {type(value).__name__}. Name one of its numbers.")
        return _literal(value)

    visit_Name = visit_Attribute = visit_Subscript = _look_up


class SearchSpace:
    def __init__(self, text: str) -> None:
        self._lines: list[ast.Assign] = []
        for line in statements_of(text, SOURCE):
            if not isinstance(line, ast.Assign) or len(line.targets) != 1:
                raise InputError(f"{SOURCE} {ast.unparse(line)}: expected path=value, such as seed=Grid(0, 1, 2).")
            self._lines.append(line)
        nodes = [node for line in self._lines for node in ast.walk(line.value)]
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        for call in calls:
            if (name := _called(call)) in ("Grid", "Choice") and (not call.args or call.keywords):
                raise InputError(f"{SOURCE} {ast.unparse(call)}: list the values to try, as {name}(1, 2, 3).")
            if name not in ("Grid", "Choice", *_RANGES, *constructors()):
                raise InputError(
                    f"{SOURCE}: {unknown_name('draw', ast.unparse(call.func), ['Grid', 'Choice', *_RANGES])}"
                )
        self._grids = {(call.lineno, call.col_offset): len(call.args) for call in calls if _called(call) == "Grid"}
        self._is_random = any(_called(call) in ("Choice", *_RANGES) for call in calls)
        #: A name that later lines use needs to be no field.
        self._used = {node.id for node in nodes if isinstance(node, ast.Name)}

    def points(self, make_graph: Callable[[], BasicRLGraphManager], samples: int, seed: int) -> Iterator[Point]:
        """Every cell of the grid, `samples` times. If nothing is drawn, repetitions get seeds of their own."""
        if (count := samples * math.prod(self._grids.values())) > _MOST_TRIALS:
            raise InputError(
                f"That makes {count:,} trials, and a sweep has at most {_MOST_TRIALS:,}. Use Choice for Grid."
            )
        random = np.random.default_rng(seed)
        for sample, *cell in itertools.product(range(samples), *map(range, self._grids.values())):
            resolver = _Resolver(make_graph(), dict(zip(self._grids, cell, strict=True)), random, {})
            # Without random draws, only the seed can tell the grid's repetitions apart.
            trial_seed = seed if self._is_random else seed + sample
            yield self._point(resolver, trial_seed)

    def _point(self, resolver: _Resolver, seed: int) -> Point:
        overrides, graph = [], resolver.graph
        for line in self._lines:
            name = ast.unparse(line.targets[0])
            try:
                resolver.known[name] = value = resolver.visit(copy.deepcopy(line.value))
                if name == SEED and not (type(seed := _number(value)) is int and 0 <= seed < 2**32):
                    raise InputError("a seed is a whole number, 0 or more.")
            except ValueError as error:
                raise InputError(f"{SOURCE} {ast.unparse(line)}: {error}") from None
            if name != SEED and (name not in self._used or name in graph.schedule_params.field_names()):
                overrides.append(f"{name}={ast.unparse(value)}")
                assign_fields(graph, overrides[-1], SOURCE)
        return Point({name: ast.unparse(value) for name, value in resolver.known.items()}, "; ".join(overrides), seed)
