"""Instructions that numba cannot be led to emit from a plain loop."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 32


def _lanes_below(_typing: Any, values: Any, start: Any, limit: Any) -> Any:
    """Return a mask whose bit i says `values[start + i] < limit`, for the next 32 float32s."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        vector = ir.VectorType(ir.FloatType(), LANES)
        address = builder.bitcast(builder.gep(array.data, [arguments[1]]), vector.as_pointer())
        first = builder.insert_element(ir.Constant(vector, None), arguments[2], ir.IntType(32)(0))
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        limits = builder.shuffle_vector(first, first, everywhere)
        below = builder.fcmp_ordered("<", builder.load(address, align=4), limits)
        return builder.zext(builder.bitcast(below, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(values, types.int64, types.float32), generate


def _lowest_bit(_typing: Any, mask: Any) -> Any:
    """Return the position of the lowest set bit of a mask that is not zero."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


def _prefetch(_typing: Any, values: Any, index: Any) -> Any:
    """Start to load the value at a flat index of a C-ordered array. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        address = builder.bitcast(builder.gep(array.data, [arguments[1]]), pointer)
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [address, word(0), word(3), word(1)])

    return types.void(values, types.int64), generate


lanes_below: Any = intrinsic(_lanes_below)
lowest_bit: Any = intrinsic(_lowest_bit)
prefetch: Any = intrinsic(_prefetch)
