"""Eight numbers at once, for kernels: a SIMD value compiles to the processor's vector instructions.

The compiler vectorises a loop by itself only if it has no look-up and no branch, and a renderer's loops have both.

A SIMD value holds float32, int32 or truth values, and each of its eight places is called an element. It takes Python's
operators, `min`, `max` and `abs`, element by element, and a plain number beside it stands for eight of itself. `min`
and `max` pass over a NaN. Of the comparisons, there are only `<`, `>` and `==`.

Nothing here checks an index. An array that is loaded or stored must have SIMD_WIDTH items from the given start. It must
be contiguous, and an index counts through all of its axes.

The docstring of an `intrinsic` says what a call in a kernel does, and that call leaves out the first parameter. Its
body runs at compile time: it gets the arguments' types, and returns a signature and a function that emits the LLVM
instructions, or None if the types do not suit it.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typeconv import Conversion
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

from coach_ext.driving.compiled import helper

SIMD_WIDTH = 8
#: These types exist only inside Numba, so their names are for the reader, and a type checker lets anything pass.
Floats: TypeAlias = Any
Ints: TypeAlias = Any
Mask: TypeAlias = Any

_Arguments = Sequence[ir.Value]
_Emitter = Callable[[BaseContext, ir.IRBuilder, Signature, _Arguments], ir.Value]
_Intrinsic = tuple[Signature, _Emitter]
#: It emits an operator, given the builder, whether the operands are floats, and the operands.
_OperatorEmitter = Callable[[ir.IRBuilder, bool, _Arguments], ir.Value]

_INT32 = ir.IntType(32)
_ITEM_BYTES = 4
_FLOAT32_FRACTION_BITS = 23
_FLOAT32_EXPONENT_BIAS = 127


class _SimdType(types.Type):
    """Numba's type for a SIMD value."""

    def __init__(self, element: types.Type, llvm_element: ir.Type) -> None:
        super().__init__(f"Simd({element})")
        self.element = element
        self.vector = ir.VectorType(llvm_element, SIMD_WIDTH)

    def can_convert_from(self, context: Context, other: types.Type) -> Conversion | None:
        """Let a plain number become any SIMD value, and integers become floats."""
        if isinstance(other, types.Number) or (other == _INTS and self == _FLOATS):
            return Conversion.safe
        return None


_FLOATS = _SimdType(types.float32, ir.FloatType())
_INTS = _SimdType(types.int32, _INT32)
_MASK = _SimdType(types.boolean, ir.IntType(1))


@register_model(_SimdType)
class _SimdModel(models.PrimitiveModel):
    """Tells Numba that a SIMD value is one LLVM vector."""

    def __init__(self, manager: DataModelManager, simd_type: _SimdType) -> None:
        super().__init__(manager, simd_type, simd_type.vector)


def _common_type(*operands: types.Type) -> _SimdType:
    """Return the SIMD type to which operands of these types, SIMD or plain, are all converted."""
    if any(operand == _FLOATS or isinstance(operand, types.Float) for operand in operands):
        return _FLOATS
    return _MASK if _MASK in operands else _INTS


def _shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, picked: Sequence[int]) -> ir.Value:
    """Emit a vector of the picked elements of two others, whose elements are numbered through both."""
    return builder.shuffle_vector(first, second, _INTS.vector(list(picked)))


def _call_llvm(builder: ir.IRBuilder, name: str, result_type: ir.Type, arguments: _Arguments) -> ir.Value:
    """Emit a call of one of LLVM's own functions."""
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


@lower_cast(types.Number, _SimdType)
def _broadcast(
    context: BaseContext, builder: ir.IRBuilder, source: types.Number, target: _SimdType, value: ir.Value
) -> ir.Value:
    element = context.cast(builder, value, source, target.element)
    vector = builder.insert_element(target.vector(None), element, _INT32(0))
    return _shuffle(builder, vector, vector, [0] * SIMD_WIDTH)


@lower_cast(_SimdType, _SimdType)
def _ints_to_floats(
    context: BaseContext, builder: ir.IRBuilder, source: _SimdType, target: _SimdType, value: ir.Value
) -> ir.Value:
    return builder.sitofp(value, target.vector)


def _define_operator(function: object, emit_operator: _OperatorEmitter, result_type: _SimdType | None = None) -> None:
    """Let a function of two operands take SIMD values. Its result has the operands' type, unless another is given."""

    def signature_for(first: types.Type, second: types.Type) -> Signature | None:
        if not isinstance(first, _SimdType) and not isinstance(second, _SimdType):
            return None
        operand_type = _FLOATS if result_type == _FLOATS else _common_type(first, second)
        return (result_type or operand_type)(operand_type, operand_type)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, operands: _Arguments) -> ir.Value:
        return emit_operator(builder, signature.args[0] == _FLOATS, operands)

    type_callable(function)(lambda context: signature_for)
    lower_builtin(function, _SimdType, _SimdType)(emit)


def _instruction(name: str) -> _OperatorEmitter:
    """Return an emitter for the builder's method of this name. The one for floats has an "f" before it."""

    def emit(builder: ir.IRBuilder, are_floats: bool, operands: _Arguments) -> ir.Value:
        method = getattr(builder, f"f{name}" if are_floats else name)
        return method(*operands)

    return emit


def _comparison(sign: str) -> _OperatorEmitter:
    def emit(builder: ir.IRBuilder, are_floats: bool, operands: _Arguments) -> ir.Value:
        compare = builder.fcmp_ordered if are_floats else builder.icmp_signed
        return compare(sign, *operands)

    return emit


def _llvm_function(for_floats: str, for_ints: str) -> _OperatorEmitter:
    def emit(builder: ir.IRBuilder, are_floats: bool, operands: _Arguments) -> ir.Value:
        return _call_llvm(builder, for_floats if are_floats else for_ints, operands[0].type, operands)

    return emit


_define_operator(operator.add, _instruction("add"))
_define_operator(operator.iadd, _instruction("add"))
_define_operator(operator.sub, _instruction("sub"))
_define_operator(operator.isub, _instruction("sub"))
_define_operator(operator.mul, _instruction("mul"))
_define_operator(operator.imul, _instruction("mul"))
_define_operator(operator.truediv, _instruction("div"), result_type=_FLOATS)
_define_operator(operator.and_, _instruction("and_"))
_define_operator(operator.or_, _instruction("or_"))
_define_operator(operator.lshift, _instruction("shl"))
_define_operator(operator.rshift, _instruction("ashr"))
_define_operator(operator.lt, _comparison("<"), result_type=_MASK)
_define_operator(operator.gt, _comparison(">"), result_type=_MASK)
_define_operator(operator.eq, _comparison("=="), result_type=_MASK)
_define_operator(min, _llvm_function("llvm.minnum.v8f32", "llvm.smin.v8i32"))
_define_operator(max, _llvm_function("llvm.maxnum.v8f32", "llvm.smax.v8i32"))


@type_callable(abs)
def _type_abs(typing: Context) -> Callable[[types.Type], _SimdType | None]:
    return lambda value: _FLOATS if value == _FLOATS else None


@lower_builtin(abs, _SimdType)
def _emit_abs(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
    return _call_llvm(builder, "llvm.fabs.v8f32", _FLOATS.vector, arguments)


def _emit_argument(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments
) -> ir.Value:
    """Emit nothing but the argument, which Numba has already converted to the signature's type."""
    return arguments[0]


@intrinsic
def ramp(typing: Context) -> _Intrinsic:
    """Return the integers 0, 1, ... 7."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        return _INTS.vector(list(range(SIMD_WIDTH)))

    return _INTS(), emit


@intrinsic
def floats(typing: Context, value: types.Type) -> _Intrinsic:
    """Convert a plain number, or Ints, to Floats."""
    return _FLOATS(_FLOATS), _emit_argument


@intrinsic
def ints(typing: Context, value: types.Type) -> _Intrinsic:
    """Convert a plain number, or Floats, to Ints. It rounds towards 0. An element that does not fit is undefined."""
    if value != _FLOATS:
        return _INTS(_INTS), _emit_argument

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        return builder.fptosi(arguments[0], _INTS.vector)

    return _INTS(_FLOATS), emit


@intrinsic
def floor(typing: Context, value: types.Type) -> _Intrinsic:
    """Round Floats down. The result is Floats too."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        return _call_llvm(builder, "llvm.floor.v8f32", _FLOATS.vector, arguments)

    return _FLOATS(_FLOATS), emit


@intrinsic
def floor_log2(typing: Context, value: types.Type) -> _Intrinsic:
    """Return the binary exponents of Floats that are not negative, as Ints. That of 0 is -127, and of infinity 128."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        bits = builder.bitcast(arguments[0], _INTS.vector)
        biased = builder.lshr(bits, _INTS.vector([_FLOAT32_FRACTION_BITS] * SIMD_WIDTH))
        return builder.sub(biased, _INTS.vector([_FLOAT32_EXPONENT_BIAS] * SIMD_WIDTH))

    return _INTS(_FLOATS), emit


@intrinsic
def where(typing: Context, mask: types.Type, chosen: types.Type, otherwise: types.Type) -> _Intrinsic:
    """Return the elements of `chosen` where the mask is true, and those of `otherwise` elsewhere."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        return builder.select(*arguments)

    result_type = _common_type(chosen, otherwise)
    return result_type(_MASK, result_type, result_type), emit


@intrinsic
def any_of(typing: Context, mask: types.Type) -> _Intrinsic:
    """Return a byte that is true if any element of a Mask is. It has a bit for each, the first in the lowest."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        return builder.bitcast(arguments[0], ir.IntType(SIMD_WIDTH))

    return types.uint8(_MASK), emit


@intrinsic
def largest(typing: Context, value: types.Type) -> _Intrinsic:
    """Return the largest element of Ints, as a plain number."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        return _call_llvm(builder, "llvm.vector.reduce.smax.v8i32", _INT32, arguments)

    return types.int32(_INTS), emit


@helper
def clamp_to_unit(value: Floats) -> Floats:
    """Return the nearest values from 0 to 1."""
    return min(max(value, 0), 1)


def _is_contiguous(array: types.Type, item_bits: Sequence[int] = (32,)) -> bool:
    """Return whether a type is that of a contiguous array whose items have one of these sizes."""
    return isinstance(array, types.Array) and array.is_c_contig and array.dtype.bitwidth in item_bits


def _item_address(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value, index: ir.Value
) -> ir.Value:
    first_item = context.make_array(array_type)(context, builder, array).data
    return builder.gep(first_item, [index], inbounds=True)


def _load_vector(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value, start: ir.Value
) -> ir.Value:
    address = _item_address(context, builder, array_type, array, start)
    pointer_type = _common_type(array_type.dtype).vector.as_pointer()
    return builder.load(builder.bitcast(address, pointer_type), align=_ITEM_BYTES)


@intrinsic
def load(typing: Context, array: types.Array, start: types.Type) -> _Intrinsic | None:
    """Return the eight items from `start` on, of an array of float32 or int32."""
    if not _is_contiguous(array):
        return None

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        return _load_vector(context, builder, array, *arguments)

    return _common_type(array.dtype)(array, types.intp), emit


@intrinsic
def load_pairs(typing: Context, array: types.Array, start: types.Type) -> _Intrinsic | None:
    """Return the even ones and the odd ones of the sixteen items from `start` on, of an array of float32 or int32."""
    if not _is_contiguous(array):
        return None

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        items, first_start = arguments
        second_start = builder.add(first_start, first_start.type(SIMD_WIDTH))
        first_half = _load_vector(context, builder, array, items, first_start)
        second_half = _load_vector(context, builder, array, items, second_start)
        even = _shuffle(builder, first_half, second_half, range(0, 2 * SIMD_WIDTH, 2))
        odd = _shuffle(builder, first_half, second_half, range(1, 2 * SIMD_WIDTH, 2))
        return context.make_tuple(builder, signature.return_type, [even, odd])

    return types.UniTuple(_common_type(array.dtype), 2)(array, types.intp), emit


@intrinsic
def store(typing: Context, array: types.Array, start: types.Type, value: types.Type) -> _Intrinsic | None:
    """Write a value to the eight items from `start` on, of an array of float32 or int32."""
    if not _is_contiguous(array):
        return None

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        items, first_index, vector = arguments
        address = _item_address(context, builder, array, items, first_index)
        builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=_ITEM_BYTES)
        return context.get_dummy_value()

    return types.none(array, types.intp, _common_type(array.dtype)), emit


@intrinsic
def gather(typing: Context, array: types.Array, indices: types.Type, offset: types.Type) -> _Intrinsic | None:
    """Return an array's items at `indices` + `offset`, of which neither is negative. Bytes come as Ints."""
    if not _is_contiguous(array, item_bits=(8, 32)):
        return None
    result_type = _common_type(array.dtype)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        items, index_vector, base_index = arguments
        base = _item_address(context, builder, array, items, base_index)
        result = result_type.vector(None)
        for position in range(SIMD_WIDTH):
            index = builder.zext(builder.extract_element(index_vector, _INT32(position)), base_index.type)
            item = builder.load(builder.gep(base, [index], inbounds=True))
            element = context.cast(builder, item, array.dtype, result_type.element)
            result = builder.insert_element(result, element, _INT32(position))
        return result

    return result_type(array, _INTS, types.intp), emit


@intrinsic
def prefetch(typing: Context, array: types.Array, indices: types.Type, offset: types.Type) -> _Intrinsic:
    """Begin to fetch into the cache every second item of those that `gather` will be asked for."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        items, index_vector, base_index = arguments
        base = _item_address(context, builder, array, items, base_index)
        for_reading = _INT32(0)
        into_nearest_cache = _INT32(3)
        as_data = _INT32(1)
        for position in range(0, SIMD_WIDTH, 2):
            index = builder.zext(builder.extract_element(index_vector, _INT32(position)), base_index.type)
            address = builder.bitcast(builder.gep(base, [index]), ir.IntType(8).as_pointer())
            _call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [address, for_reading, into_nearest_cache, as_data])
        return context.get_dummy_value()

    return types.none(array, _INTS, types.intp), emit
