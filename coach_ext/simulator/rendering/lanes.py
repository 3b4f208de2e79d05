"""Eight numbers at once, for kernels: a value of `Lanes` compiles to the processor's vector instructions.

The compiler vectorises a loop by itself only if it has no look-up and no branch, and a renderer's loops have both.
Lanes hold float32, int32 or truth values. They take Python's operators, `min`, `max` and `abs`, lane by lane, and a
plain number beside them stands for eight of itself. `min` and `max` pass over a NaN.

Nothing here checks an index. An array that is loaded or stored must have WIDTH items from the given start.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

Lanes = Any
WIDTH = 8
_INDEX = ir.IntType(32)


class _LanesType(types.Type):
    def __init__(self, item: Any, stored: ir.Type) -> None:
        super().__init__(f"Lanes({item})")
        self.item, self.vector = item, ir.VectorType(stored, WIDTH)

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) or (other, self) == (_INTS, _FLOATS) else None


_FLOATS, _INTS = _LanesType(types.float32, ir.FloatType()), _LanesType(types.int32, _INDEX)
_MASK = _LanesType(types.boolean, ir.IntType(1))
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _shuffle(builder: Any, first: Any, second: Any, places: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, WIDTH), list(places)))


def _call(builder: Any, name: str, result: ir.Type, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


@lower_cast(types.Number, _LanesType)
def _broadcast(context: Any, builder: Any, source: Any, target: _LanesType, value: Any) -> Any:
    first = builder.insert_element(target.vector(None), context.cast(builder, value, source, target.item), _INDEX(0))
    return _shuffle(builder, first, first, [0] * WIDTH)


@lower_cast(_LanesType, _LanesType)
def _ints_to_floats(context: Any, builder: Any, source: _LanesType, target: _LanesType, value: Any) -> Any:
    return builder.sitofp(value, target.vector)


def _common(*kinds: Any) -> _LanesType:
    if any(kind == _FLOATS or isinstance(kind, types.Float) for kind in kinds):
        return _FLOATS
    return _MASK if _MASK in kinds else _INTS


def _define(functions: Sequence[Any], emit: Callable[..., Any], result: _LanesType | None = None) -> None:
    """An operator of two operands. `emit` gets the builder, whether they are floats, and their values."""

    def typer(first: Any, second: Any) -> Any:
        if isinstance(first, _LanesType) or isinstance(second, _LanesType):
            kind = _FLOATS if result == _FLOATS else _common(first, second)
            return (result or kind)(kind, kind)
        return None

    for function in functions:
        type_callable(function)(lambda context: typer)
        lower_builtin(function, _LanesType, _LanesType)(
            lambda context, builder, signature, values: emit(builder, signature.args[0] == _FLOATS, *values)
        )


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, is_float, *values: getattr(builder, f"f{name}" if is_float else name)(*values)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, is_float, *values: (builder.fcmp_ordered if is_float else builder.icmp_signed)(sign, *values)


def _extreme(name: str) -> Callable[..., Any]:
    def emit(builder: Any, is_float: bool, *values: Any) -> Any:
        return _call(builder, f"llvm.{name}num.v8f32" if is_float else f"llvm.s{name}.v8i32", values[0].type, *values)

    return emit


for _functions, _name in (
    ((operator.add, operator.iadd), "add"),
    ((operator.sub, operator.isub), "sub"),
    ((operator.mul, operator.imul), "mul"),
    ((operator.and_,), "and_"),
    ((operator.or_,), "or_"),
    ((operator.lshift,), "shl"),
    ((operator.rshift,), "ashr"),
):
    _define(_functions, _instruction(_name))
_define([operator.truediv], _instruction("div"), _FLOATS)
_define([min], _extreme("min"))
_define([max], _extreme("max"))
for _function, _sign in ((operator.lt, "<"), (operator.gt, ">"), (operator.eq, "==")):
    _define([_function], _comparison(_sign), _MASK)
type_callable(abs)(lambda context: lambda value: _FLOATS if value == _FLOATS else None)
lower_builtin(abs, _LanesType)(
    lambda _, builder, __, values: _call(builder, "llvm.fabs.v8f32", _FLOATS.vector, *values)
)


@intrinsic
def ramp(_: Any) -> Any:
    """0, 1, ... 7."""
    return _INTS(), lambda *_: _INTS.vector(list(range(WIDTH)))


@intrinsic
def floats(_: Any, value: Any) -> Any:
    """Of a number, or of lanes of integers."""
    return _FLOATS(_FLOATS), lambda context, builder, signature, values: values[0]


@intrinsic
def ints(_: Any, value: Any) -> Any:
    """Of a number, or of lanes of floats, rounded towards 0. A lane that does not fit is undefined."""
    if value != _FLOATS:
        return _INTS(_INTS), lambda context, builder, signature, values: values[0]
    return _INTS(_FLOATS), lambda context, builder, signature, values: builder.fptosi(values[0], _INTS.vector)


@intrinsic
def floor(_: Any, value: Any) -> Any:
    return _FLOATS(_FLOATS), lambda _, builder, __, values: _call(builder, "llvm.floor.v8f32", _FLOATS.vector, *values)


@intrinsic
def exponent(_: Any, value: Any) -> Any:
    """The floor of the logarithm to base 2 of floats that are not negative. It is -127 for 0, and 128 for infinity."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        biased = builder.lshr(builder.bitcast(values[0], _INTS.vector), _INTS.vector([23] * WIDTH))
        return builder.sub(biased, _INTS.vector([127] * WIDTH))

    return _INTS(_FLOATS), emit


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    kind = _common(chosen, otherwise)
    return kind(_MASK, kind, kind), lambda context, builder, signature, values: builder.select(*values)


@intrinsic
def any_of(_: Any, mask: Any) -> Any:
    """Not 0 if any lane is true: it has a bit for each lane, the first in the lowest."""
    return types.uint8(_MASK), lambda context, builder, signature, values: builder.bitcast(values[0], ir.IntType(WIDTH))


@intrinsic
def largest(_: Any, value: Any) -> Any:
    """Of lanes of integers, as a plain number."""
    return types.int32(_INTS), lambda _, builder, __, values: _call(
        builder, "llvm.vector.reduce.smax.v8i32", _INDEX, *values
    )


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index], inbounds=True)


def _load(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    address = _address(context, builder, kind, array, start)
    return builder.load(builder.bitcast(address, _common(kind.dtype).vector.as_pointer()), align=4)


def _is_flat(array: Any, item_bits: Sequence[int] = (32,)) -> bool:
    return isinstance(array, types.Array) and array.is_c_contig and array.dtype.bitwidth in item_bits


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """From a contiguous array of 32-bit items. Here and below, an index counts through all of its axes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _load(context, builder, array, *values)

    return (_common(array.dtype)(array, types.intp), emit) if _is_flat(array) else None


@intrinsic
def load_pairs(_: Any, array: Any, start: Any) -> Any:
    """Of twice WIDTH items, the even ones and the odd ones."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        starts = (values[1], builder.add(values[1], values[1].type(WIDTH)))
        halves = [_load(context, builder, array, values[0], start) for start in starts]
        parts = [_shuffle(builder, halves[0], halves[1], range(first, 2 * WIDTH, 2)) for first in (0, 1)]
        return context.make_tuple(builder, signature.return_type, parts)

    return (types.UniTuple(_common(array.dtype), 2)(array, types.intp), emit) if _is_flat(array) else None


@intrinsic
def store(_: Any, array: Any, start: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, array, values[0], values[1])
        builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=4)
        return context.get_dummy_value()

    return (types.none(array, types.intp, _common(array.dtype)), emit) if _is_flat(array) else None


@intrinsic
def gather(_: Any, array: Any, indices: Any, offset: Any) -> Any:
    """The items at `indices` + `offset`, of which neither is negative. They may also be bytes."""
    kind = _common(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base, found = _address(context, builder, array, values[0], values[2]), kind.vector(None)
        for lane in map(_INDEX, range(WIDTH)):
            index = builder.zext(builder.extract_element(values[1], lane), values[2].type)
            item = builder.load(builder.gep(base, [index], inbounds=True))
            found = builder.insert_element(found, context.cast(builder, item, array.dtype, kind.item), lane)
        return found

    return (kind(array, _INTS, types.intp), emit) if _is_flat(array, (8, 32)) else None


@intrinsic
def prefetch(_: Any, array: Any, indices: Any, offset: Any) -> Any:
    """Begin to fetch what `gather` will be asked for, in every second lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base = _address(context, builder, array, values[0], values[2])
        for lane in map(_INDEX, range(0, WIDTH, 2)):
            item = builder.gep(base, [builder.zext(builder.extract_element(values[1], lane), values[2].type)])
            address = builder.bitcast(item, ir.IntType(8).as_pointer())
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INDEX(0), _INDEX(3), _INDEX(1))
        return context.get_dummy_value()

    return types.none(array, _INTS, types.intp), emit
