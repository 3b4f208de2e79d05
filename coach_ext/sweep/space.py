"""A search space: lines of -cp whose values may be drawn, or calculated from others. Nothing in it is executed."""

import ast
import copy
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from coach_ext.core.errors import InputError, unknown_name
from coach_ext.graph.manager import BasicRLGraphManager
from coach_ext.loader.overrides import assign_fields, constructors, statements_of, value_at_path

#: The left side of the line that sets a trial's seed.
SEED = "seed"
#: Messages name a search space by its flag.
SOURCE = "--space"
#: These draws list their values.
_LISTS = ("Grid", "Choice")
#: These draws take the lowest value and the highest.
_RANGES = ("Uniform", "LogUniform", "RandInt")
_MOST_TRIALS = 10_000
_SEED_COUNT = 2**32
#: A drawn number is rounded to about one part in so many. That is fine enough, and short to read and to type.
_RESOLUTION = 1000


def _power(base: float, exponent: float) -> float:
    """Return a power, as an int if it is whole and the base is one. Unlike `**`, it raises on a vast result."""
    result = math.pow(base, exponent)
    if type(base) is int and result.is_integer():
        return int(result)
    return result


_OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: _power,
}


@dataclass(frozen=True)
class Point:
    """One trial's place in the space."""

    #: The value of each line as text, by the line's left side.
    values: dict[str, str]
    #: The lines that set the preset's fields, as -cp takes them.
    overrides: str
    seed: int


def _called_name(call: ast.Call) -> str:
    """Return the name that is called, such as "Grid". It is empty if that is not a plain name."""
    return call.func.id if isinstance(call.func, ast.Name) else ""


def _place(call: ast.Call) -> tuple[int, int]:
    """Return the line and the column of a call, by which it is known in a copy of the tree too."""
    return call.lineno, call.col_offset


def _literal(value: object) -> ast.expr:
    return ast.parse(repr(value), mode="eval").body


def _number(node: ast.expr) -> float:
    """Return the int or the float that a node spells out. Raises InputError for anything else, such as True."""
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError):
        value = None
    if type(value) not in (int, float):
        raise InputError(f"{ast.unparse(node)} is not a number.")
    return value


def _seed(node: ast.expr) -> int:
    seed = _number(node)
    if not isinstance(seed, int) or not 0 <= seed < _SEED_COUNT:
        raise InputError("a seed is a whole number, 0 or more.")
    return seed


def _draw(name: str, bounds: list[float], random: np.random.Generator) -> float:
    """Draw a number from the range of this name, which is one of `_RANGES`."""
    if len(bounds) != 2 or not -math.inf < bounds[0] < bounds[1] < math.inf:
        raise InputError(f"{name} takes the lowest value and then the highest.")
    low, high = bounds
    if name == "RandInt":
        if not isinstance(low, int) or not isinstance(high, int):
            raise InputError("RandInt takes whole numbers. For others, use Uniform.")
        return int(random.integers(low, high, endpoint=True))

    if name == "Uniform":
        drawn = random.uniform(low, high)
        spacing = (high - low) / _RESOLUTION
    else:
        if low <= 0:
            raise InputError("LogUniform takes numbers above 0. For others, use Uniform.")
        drawn = math.exp(random.uniform(*np.log(bounds)))
        spacing = drawn / _RESOLUTION
    decimals = -math.floor(math.log10(spacing))
    return float(np.clip(round(drawn, decimals), low, high))


@dataclass
class _Resolver(ast.NodeTransformer):
    """Turns the right sides of one trial's lines into ones that -cp takes, without draws, arithmetic or names."""

    #: The preset, with the trial's earlier lines applied.
    graph: BasicRLGraphManager
    #: For each Grid, by its place in the text, which of its values this trial has.
    cell: dict[tuple[int, int], int]
    random: np.random.Generator
    #: The values of the earlier lines, by their left sides.
    known: dict[str, ast.expr] = field(default_factory=dict)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = _called_name(node)
        if name == "Grid":
            index = self.cell[_place(node)]
            return self.visit(node.args[index])
        if name == "Choice":
            index = int(self.random.integers(len(node.args)))
            return self.visit(node.args[index])
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [ast.keyword(keyword.arg, self.visit(keyword.value)) for keyword in node.keywords]
        if name in _RANGES:
            bounds = [_number(argument) for argument in node.args]
            return _literal(_draw(name, bounds, self.random))
        return node  # It makes parameters, which -cp does itself.

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        calculate = _OPERATORS.get(type(node.op))
        if not calculate:
            raise InputError("the operators are + - * / // and **.")
        try:
            left = _number(self.visit(node.left))
            right = _number(self.visit(node.right))
            result = calculate(left, right)
        except ArithmeticError as error:
            raise InputError(f"it cannot be calculated ({error}).") from None
        if isinstance(result, float):
            result = float(f"{result:.12g}")  # So 0.1 * 3 reads 0.3, and not 0.30000000000000004.
        return _literal(result)

    def _look_up(self, node: ast.expr) -> ast.expr:
        """Replace a name or a path by the value that an earlier line gave it, or else by the preset's."""
        name = ast.unparse(node)
        if name in self.known:
            return copy.deepcopy(self.known[name])
        if isinstance(node, ast.Name) and name not in self.graph.schedule_params.field_names():
            raise InputError(f"{name} is not set by an earlier line. If it is text, put it in quotes.")
        value = value_at_path(self.graph, node)
        if not isinstance(value, int | float | str | None):
            raise InputError(f"{name} is a {type(value).__name__}. Name one of its numbers.")
        return _literal(value)

    visit_Name = _look_up
    visit_Attribute = _look_up
    visit_Subscript = _look_up


def _check_call(call: ast.Call) -> None:
    """Raise InputError unless a call is a draw, or makes parameters."""
    name = _called_name(call)
    if name in _LISTS and (not call.args or call.keywords):
        raise InputError(f"{SOURCE} {ast.unparse(call)}: list the values to try, as {name}(1, 2, 3).")
    draws = [*_LISTS, *_RANGES]
    if name not in draws and name not in constructors():
        raise InputError(f"{SOURCE}: {unknown_name('draw', ast.unparse(call.func), draws)}")


class SearchSpace:
    """The settings to try, parsed from a text such as "seed=Grid(0, 1); improve_steps.num_steps=RandInt(10, 99)"."""

    def __init__(self, text: str) -> None:
        self._lines: list[ast.Assign] = []
        for line in statements_of(text, SOURCE):
            if not isinstance(line, ast.Assign) or len(line.targets) != 1:
                raise InputError(f"{SOURCE} {ast.unparse(line)}: expected path=value, such as seed=Grid(0, 1, 2).")
            self._lines.append(line)
        nodes = [node for line in self._lines for node in ast.walk(line.value)]
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        for call in calls:
            _check_call(call)
        #: How many values each Grid has, by its place in the text.
        self._grid_sizes = {_place(call): len(call.args) for call in calls if _called_name(call) == "Grid"}
        self._is_random = any(_called_name(call) in ("Choice", *_RANGES) for call in calls)
        #: The names that right sides use. A line may set such a name even if it is no field of the preset.
        self._used_names = {node.id for node in nodes if isinstance(node, ast.Name)}

    def points(self, make_graph: Callable[[], BasicRLGraphManager], samples: int, seed: int) -> Iterator[Point]:
        """Yield every cell of the grid, `samples` times. `make_graph` must return a fresh preset at each call."""
        count = samples * math.prod(self._grid_sizes.values())
        if count > _MOST_TRIALS:
            raise InputError(
                f"That makes {count:,} trials, and a sweep has at most {_MOST_TRIALS:,}. Use Choice for Grid."
            )
        random = np.random.default_rng(seed)
        axes = [range(size) for size in self._grid_sizes.values()]
        for sample in range(samples):
            # Without random draws, only the seed can tell the grid's repetitions apart.
            trial_seed = seed if self._is_random else seed + sample
            for indices in itertools.product(*axes):
                cell = dict(zip(self._grid_sizes, indices, strict=True))
                yield self._point(_Resolver(make_graph(), cell, random), trial_seed)

    def _point(self, resolver: _Resolver, seed: int) -> Point:
        """Resolve the lines in order, and apply each to the resolver's preset. A line for the seed replaces `seed`."""
        graph = resolver.graph
        overrides = []
        for line in self._lines:
            name = ast.unparse(line.targets[0])
            try:
                value = resolver.visit(copy.deepcopy(line.value))
                if name == SEED:
                    seed = _seed(value)
            except ValueError as error:
                raise InputError(f"{SOURCE} {ast.unparse(line)}: {error}") from None
            resolver.known[name] = value

            is_only_a_variable = name in self._used_names and name not in graph.schedule_params.field_names()
            if name != SEED and not is_only_a_variable:
                override = f"{name}={ast.unparse(value)}"
                assign_fields(graph, override, SOURCE)
                overrides.append(override)
        values = {name: ast.unparse(value) for name, value in resolver.known.items()}
        return Point(values, "; ".join(overrides), seed)
