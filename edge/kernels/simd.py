"""SIMD for numba kernels, in LLVM's portable vector types, which compile to AVX or NEON.

`load`, `store` and the arithmetic operators treat sixteen float32 or int32 values as one vector. A row that short
gains nothing from numba's own vectoriser, whose checks before a loop cost more than the loop. Integers wrap at 32 bits,
as they do on a device.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from bitfleet._edge.arrays import Array

LANES = 16

_VectorType = type("_VectorType", (types.Type,), {"__module__": __name__})
_FLOATS, _INTS = _VectorType("bitfleet.floats"), _VectorType("bitfleet.ints")
_VECTOR_OF = {types.float32: _FLOATS, types.int32: _INTS}
_LLVM_TYPES = {_FLOATS: ir.VectorType(ir.FloatType(), LANES), _INTS: ir.VectorType(ir.IntType(32), LANES)}
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LLVM_TYPES[kind]))


def splat(builder: Any, value: Any, lanes: int) -> Any:
    """A vector with this value in every lane."""
    first_lane = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), lanes)(None))


def vector_at(builder: Any, data: Any, offset: Any, vector_type: Any) -> Any:
    """The address of data[offset], as a pointer to a vector."""
    return builder.bitcast(builder.gep(data, [offset]), vector_type.as_pointer())


def aligned(arrays: list[Array], dtype: DTypeLike) -> Array:
    """Concatenate arrays into memory that starts on a cache line, so that no vector straddles two lines."""
    size = sum(map(len, arrays))
    buffer = np.empty(size + 64, dtype)
    joined = buffer[-buffer.ctypes.data % 64 // buffer.itemsize :][:size]
    return np.concatenate([joined[:0], *arrays], out=joined, casting="unsafe")


def _define_operator(operation: Any, vector_type: Any, instruction: str) -> None:
    """Define a binary operation on vectors. The right operand may also be an integer, which stands for every lane."""
    lane_type = types.int32 if vector_type == _INTS else types.float32

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        left, right = operands
        if signature.args[1] != vector_type:
            right = splat(builder, context.cast(builder, right, signature.args[1], lane_type), LANES)
        if instruction in "<>":
            return builder.select(builder.icmp_signed(instruction, left, right), left, right)
        return getattr(builder, instruction)(left, right)

    def result_type(left: Any, right: Any) -> Any:
        fits = right == vector_type or isinstance(right, types.Integer)
        return vector_type if left == vector_type and fits else None

    type_callable(operation)(lambda _: result_type)
    lower_builtin(operation, vector_type, vector_type)(emit)
    lower_builtin(operation, vector_type, types.Integer)(emit)


for _operation in operator.add, operator.sub, operator.mul:
    _define_operator(_operation, _FLOATS, f"f{_operation.__name__}")
    _define_operator(_operation, _INTS, _operation.__name__)
for _operation, _instruction in (operator.rshift, "ashr"), (operator.and_, "and_"), (min, "<"), (max, ">"):
    _define_operator(_operation, _INTS, _instruction)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return vector_at(builder, data, arguments[1], _LLVM_TYPES[_VECTOR_OF[signature.args[0].dtype]])


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """Load a vector from flat index `at` of a contiguous array. The index is not checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _VECTOR_OF[array.dtype](array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.int64, value), emit


@intrinsic
def zeros(_: Any) -> Any:
    """A vector of integer zeros."""
    return _INTS(), lambda *_: _LLVM_TYPES[_INTS](None)


def _reduction(value: Any, name: str) -> Any:
    """The signature and the code of one of LLVM's reductions of an integer vector."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.IntType(32), [_LLVM_TYPES[_INTS]])
        reduce = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.vector.reduce.{name}.v{LANES}i32")
        return builder.call(reduce, arguments)

    return types.int32(value), emit


@intrinsic
def largest(_: Any, value: Any) -> Any:
    """The largest of an integer vector's lanes."""
    return _reduction(value, "smax")


@intrinsic
def smallest(_: Any, value: Any) -> Any:
    """The smallest of a float vector's lanes, none of which may be NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [_LLVM_TYPES[_FLOATS]])
        reduce = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.vector.reduce.fmin.v{LANES}f32")
        return builder.call(reduce, arguments, fastmath=("nnan",))

    return types.float32(value), emit


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of a vector's lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _LLVM_TYPES[_FLOATS]])
        add = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(add, [ir.FloatType()(-0.0), arguments[0]], fastmath=("reassoc",))

    return _reduction(value, "add") if value == _INTS else (types.float32(value), emit)
