"""Several numbers at once, for kernels: a SIMD value compiles to the processor's vector instructions.

The compiler vectorises a loop by itself only if it has no look-up and no branch, and a renderer's loops have both.

A SIMD value holds SIMD_WIDTH float32, int32 or truth values, which are called its elements. It takes Python's
operators, `min`, `max` and `abs`, element by element, and a plain number beside it stands for all elements. `min` and
`max` give their second argument where the first is NaN. Of the comparisons, there are only `<`, `>` and `==`.

Nothing here checks an index. An array that is loaded or stored must have SIMD_WIDTH items from the given start. It must
be contiguous, and an index counts through all of its axes.

The docstring of an `intrinsic` says what a call in a kernel does, and that call leaves out the first parameter. Its
body runs at compile time: it gets the arguments' types, and returns a signature and a function that emits the LLVM
instructions, or None if the types do not suit it.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.datamodel import DataModelManager
from numba.core.typeconv import Conversion
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

from coach_ext.driving.compiled import helper

#: Numba compiles for these features, and keeps a kernel apart in its cache for each set of them.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
SIMD_WIDTH = 16 if "+avx512f" in _FEATURES.split(",") else 8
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
_CACHE_LINE_BYTES = 64
_FLOAT32_FRACTION_BITS = 23
_FLOAT32_EXPONENT_BIAS = 127
#: LLVM's functions end in the type of their operands.
_OF_FLOATS = f"v{SIMD_WIDTH}f32"
_OF_INTS = f"v{SIMD_WIDTH}i32"


def padded(count: int) -> int:
    """Return the fewest items that hold so many, and fill a whole number of SIMD values."""
    return math.ceil(count / SIMD_WIDTH) * SIMD_WIDTH


def aligned_zeros(shape: tuple[int, ...], dtype: type[np.float32 | np.int32]) -> np.ndarray:
    """Return an array that begins on a line of the cache. A SIMD value that lies across two takes twice as long."""
    size = math.prod(shape)
    memory = np.zeros(size + _CACHE_LINE_BYTES // _ITEM_BYTES, dtype)
    first = -memory.ctypes.data % _CACHE_LINE_BYTES // _ITEM_BYTES
    return memory[first : first + size].reshape(shape)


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
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(picked))(list(picked)))


def _dealt(builder: ir.IRBuilder, vectors: Sequence[ir.Value]) -> Sequence[ir.Value]:
    """Emit as many vectors again, to which the elements of these are dealt out in turn. They are a power of two."""
    for _ in range(len(vectors).bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        even = [_shuffle(builder, *pair, range(0, 2 * SIMD_WIDTH, 2)) for pair in pairs]
        odd = [_shuffle(builder, *pair, range(1, 2 * SIMD_WIDTH, 2)) for pair in pairs]
        vectors = even + odd
    return vectors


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


def _extreme(sign: str) -> _OperatorEmitter:
    """Return an emitter for `min` or `max`. It is one instruction, where LLVM's own `minnum` takes three."""

    def emit(builder: ir.IRBuilder, are_floats: bool, operands: _Arguments) -> ir.Value:
        return builder.select(_comparison(sign)(builder, are_floats, operands), *operands)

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
_define_operator(min, _extreme("<"))
_define_operator(max, _extreme(">"))


@type_callable(abs)
def _type_abs(typing: Context) -> Callable[[types.Type], _SimdType | None]:
    return lambda value: _FLOATS if value == _FLOATS else None


@lower_builtin(abs, _SimdType)
def _emit_abs(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
    return _call_llvm(builder, f"llvm.fabs.{_OF_FLOATS}", _FLOATS.vector, arguments)


def _emit_argument(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments
) -> ir.Value:
    """Emit nothing but the argument, which Numba has already converted to the signature's type."""
    return arguments[0]


@intrinsic
def ramp(typing: Context) -> _Intrinsic:
    """Return the integers from 0 to SIMD_WIDTH - 1."""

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
        return _call_llvm(builder, f"llvm.floor.{_OF_FLOATS}", _FLOATS.vector, arguments)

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
    """Return a number that is true if any element of a Mask is. It has a bit for each, the first in the lowest."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(SIMD_WIDTH)), _INT32)

    return types.int32(_MASK), emit


@intrinsic
def largest(typing: Context, value: types.Type) -> _Intrinsic:
    """Return the largest element of Ints, as a plain number."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        return _call_llvm(builder, f"llvm.vector.reduce.smax.{_OF_INTS}", _INT32, arguments)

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
    """Return the SIMD_WIDTH items from `start` on, of an array of float32 or int32."""
    if not _is_contiguous(array):
        return None

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        return _load_vector(context, builder, array, *arguments)

    return _common_type(array.dtype)(array, types.intp), emit


@intrinsic
def load_pairs(typing: Context, array: types.Array, start: types.Type) -> _Intrinsic | None:
    """Return the even ones and the odd ones of the 2 * SIMD_WIDTH items from `start` on, of float32 or int32."""
    if not _is_contiguous(array):
        return None

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        items, first_start = arguments
        second_start = builder.add(first_start, first_start.type(SIMD_WIDTH))
        first_half = _load_vector(context, builder, array, items, first_start)
        second_half = _load_vector(context, builder, array, items, second_start)
        return context.make_tuple(builder, signature.return_type, _dealt(builder, [first_half, second_half]))

    return types.UniTuple(_common_type(array.dtype), 2)(array, types.intp), emit


@intrinsic
def store(typing: Context, array: types.Array, start: types.Type, value: types.Type) -> _Intrinsic | None:
    """Write a value to the SIMD_WIDTH items from `start` on, of an array of float32 or int32."""
    if not _is_contiguous(array):
        return None

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        items, first_index, vector = arguments
        address = _item_address(context, builder, array, items, first_index)
        builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=_ITEM_BYTES)
        return context.get_dummy_value()

    return types.none(array, types.intp, _common_type(array.dtype)), emit


@intrinsic
def store_three_bytes(typing: Context, array: types.Array, start: types.Type, value: types.Type) -> _Intrinsic | None:
    """Write the three lowest bytes of each of Ints to an array of bytes, one after the other from `start` on."""
    if not _is_contiguous(array, item_bits=(8,)):
        return None

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        items, first_index, vector = arguments
        byte_count = _ITEM_BYTES * SIMD_WIDTH
        all_bytes = builder.bitcast(vector, ir.VectorType(ir.IntType(8), byte_count))
        kept = _shuffle(builder, all_bytes, all_bytes, [byte for byte in range(byte_count) if byte % _ITEM_BYTES < 3])
        address = _item_address(context, builder, array, items, first_index)
        builder.store(kept, builder.bitcast(address, kept.type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, _INTS), emit


def _addresses(context: BaseContext, builder: ir.IRBuilder, array: types.Array, arguments: _Arguments) -> _Arguments:
    """Emit the address of each item that `gather` reads, given its arguments."""
    items, indices, offset = arguments
    base = _item_address(context, builder, array, items, offset)
    elements = [builder.extract_element(indices, _INT32(position)) for position in range(SIMD_WIDTH)]
    return [builder.gep(base, [builder.zext(element, offset.type)], inbounds=True) for element in elements]


@intrinsic
def gather(typing: Context, array: types.Array, indices: types.Type, offset: types.Type) -> _Intrinsic | None:
    """Return an array's items at `indices` + `offset`, of which neither is negative. Bytes come as Ints."""
    if not _is_contiguous(array, item_bits=(8, 32)):
        return None
    result_type = _common_type(array.dtype)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        result = result_type.vector(None)
        for position, address in enumerate(_addresses(context, builder, array, arguments)):
            element = context.cast(builder, builder.load(address), array.dtype, result_type.element)
            result = builder.insert_element(result, element, _INT32(position))
        return result

    return result_type(array, _INTS, types.intp), emit


@intrinsic
def gather_eight(typing: Context, array: types.Array, indices: types.Type, offset: types.Type) -> _Intrinsic | None:
    """Return what `gather` gives for each of eight offsets from this one on, at the cost of about two."""
    if not _is_contiguous(array):
        return None
    result_type = _common_type(array.dtype)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        pointer_type = ir.VectorType(result_type.vector.element, 8).as_pointer()
        addresses = _addresses(context, builder, array, arguments)
        runs = [builder.load(builder.bitcast(address, pointer_type), align=_ITEM_BYTES) for address in addresses]
        if SIMD_WIDTH == 16:
            runs = [_shuffle(builder, *pair, range(16)) for pair in zip(runs[::2], runs[1::2], strict=True)]
        return context.make_tuple(builder, signature.return_type, _dealt(builder, runs))

    return types.UniTuple(result_type, 8)(array, _INTS, types.intp), emit


@intrinsic
def prefetch(typing: Context, array: types.Array, indices: types.Type, offset: types.Type) -> _Intrinsic:
    """Begin to fetch into the cache the items that `gather` will be asked for."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: _Arguments) -> ir.Value:
        for_reading = _INT32(0)
        into_nearest_cache = _INT32(3)
        as_data = _INT32(1)
        for item in _addresses(context, builder, array, arguments):
            address = builder.bitcast(item, ir.IntType(8).as_pointer())
            _call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [address, for_reading, into_nearest_cache, as_data])
        return context.get_dummy_value()

    return types.none(array, _INTS, types.intp), emit
