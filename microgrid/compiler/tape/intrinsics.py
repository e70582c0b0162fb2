"""What numba cannot be told in Python: vectors that stay in registers, and work by address."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from microgrid.compiler.tape.layout import TILE_COLUMNS

_DOUBLES = ir.VectorType(ir.DoubleType(), TILE_COLUMNS)
_FUSED = ["contract"]  # a product and a sum may be one instruction


class _Vector(types.Type):  # type: ignore[misc]
    """As many floats as a tile is wide."""


vector = _Vector("vector")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


def _instruction(returns: Any, write: Callable[..., Any], *kinds: Any) -> Any:
    """What an intrinsic gives numba: its signature, and a function that writes its LLVM."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
        return write(builder, *arguments)

    return returns(*kinds), generate


def _vector_at(builder: Any, memory: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(memory, [at]), _DOUBLES.as_pointer())


def _intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    made: Callable[..., Any] = intrinsic(function)
    return made


@_intrinsic
def zeros(typing: Any) -> Any:
    return _instruction(vector, lambda builder: _DOUBLES([0.0] * TILE_COLUMNS))


@_intrinsic
def load(typing: Any, memory: Any, at: Any) -> Any:
    def write(builder: Any, memory: Any, at: Any) -> Any:
        return builder.load(_vector_at(builder, memory, at), align=8)

    return _instruction(vector, write, memory, types.intp)


@_intrinsic
def add_to(typing: Any, memory: Any, at: Any, sums: Any, keeps: Any) -> Any:
    """Add a vector to what is there if `keeps`, and otherwise replace that."""

    def write(builder: Any, memory: Any, at: Any, sums: Any, keeps: Any) -> Any:
        place = _vector_at(builder, memory, at)
        added = builder.fadd(builder.load(place, align=8), sums)
        builder.store(builder.select(keeps, added, sums), place, align=8)
        return keeps

    return _instruction(types.boolean, write, memory, types.intp, vector, types.boolean)


@_intrinsic
def multiply_add(typing: Any, sums: Any, a: Any, b: Any) -> Any:
    """sums + ab, where a is a vector or one float."""

    def write(builder: Any, sums: Any, a: Any, b: Any) -> Any:
        if a.type != _DOUBLES:
            first = builder.insert_element(_DOUBLES(None), a, ir.IntType(32)(0))
            everywhere = ir.VectorType(ir.IntType(32), TILE_COLUMNS)(None)
            a = builder.shuffle_vector(first, first, everywhere)
        return builder.fadd(sums, builder.fmul(a, b, flags=_FUSED), flags=_FUSED)

    return _instruction(vector, write, vector, vector if a == vector else types.float64, vector)


@_intrinsic
def entry(typing: Any, sums: Any, index: Any) -> Any:
    def write(builder: Any, sums: Any, index: Any) -> Any:
        return builder.extract_element(sums, index)

    return _instruction(types.float64, write, vector, types.intp)


@_intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call a C function, which returns a whole number, on a tuple of addresses and such numbers."""

    def write(builder: Any, address: Any, packed: Any) -> Any:
        given = [builder.extract_value(packed, i) for i in range(len(arguments))]
        kind = ir.FunctionType(address.type, [x.type for x in given])
        return builder.call(builder.inttoptr(address, kind.as_pointer()), given)

    return _instruction(types.intp, write, types.intp, arguments)


@_intrinsic
def copy(typing: Any, source: Any, target: Any, count: Any) -> Any:
    """Copy floats from one address to another."""

    def write(builder: Any, source: Any, target: Any, count: Any) -> Any:
        ends = [builder.inttoptr(x, cgutils.voidptr_t) for x in (target, source)]
        cgutils.raw_memcpy(builder, *ends, count, 8)
        return count

    return _instruction(types.intp, write, types.intp, types.intp, types.intp)


@_intrinsic
def clear(typing: Any, address: Any, count: Any) -> Any:
    """Set floats to 0."""

    def write(builder: Any, address: Any, count: Any) -> Any:
        size = builder.mul(count, count.type(8))
        cgutils.memset(builder, builder.inttoptr(address, cgutils.voidptr_t), size, 0)
        return count

    return _instruction(types.intp, write, types.intp, types.intp)
