"""The functions that a formula can call: the scalar ops, and some functions of whole arrays."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.custom_ops import DEFINED, operand_signature
from microgrid.functions import logsumexp, where
from microgrid.operation import Op

ALIASES = {
    "ln": "log",
    "sigma": "sigmoid",
    "logistic": "sigmoid",
    "expit": "sigmoid",
    "power": "pow",
    "sgn": "sign",
    "fabs": "abs",
    "absolute": "abs",
    "silu": "swish",
    "multiply": "mul",
    "subtract": "sub",
    "divide": "div",
    "negative": "neg",
    "leakyrelu": "leaky_relu",
    "tensor": "array",
}


def _softmax(x: Any, *, axis: int = -1) -> Any:
    from microgrid.nn import softmax  # here, since most formulas can do without that import

    return np.asanyarray(softmax(_require_array(x, "softmax"), axis))


def _log_softmax(x: Any, *, axis: int = -1) -> Any:
    return x - logsumexp(_require_array(x, "log_softmax"), axis, keepdims=True)


def _require_array(x: Any, function: str) -> Any:
    """Return x, or raise ValueError if it is one number and `function` needs an array."""
    if not np.ndim(x):
        raise ValueError(f"{function} takes a vector or a matrix, and this is one number")
    return x


def _reduction(function: Callable[..., Any], of_one: Op | None = None) -> Callable[..., Any]:
    """Return a version of a reduction such as `np.sum` that a formula can call.

    Given one number instead of an array, it returns `of_one(x)`, or raises ValueError if there is
    no `of_one`.
    """

    def reduce(x: Any, *, axis: int | None = None, keepdims: int = 0) -> Any:
        if of_one and not np.ndim(x):
            return of_one(x)
        return function(_require_array(x, function.__name__), axis=axis, keepdims=bool(keepdims))

    return reduce


def _norm(x: Any, *, ord: int = 2) -> Any:
    """Return the norm of a vector, of order `ord`, or the absolute value of a number."""
    if not np.ndim(x):
        return ops.absolute(x)
    if np.ndim(x) > 1:
        raise ValueError("a matrix has several norms: for the root of its squares, write ‖W‖_F")
    if ord < 1:
        raise ValueError("a norm's order is at least 1")
    if ord == 2:
        return _frobenius(x)
    sizes = ops.absolute(x)
    return np.sum(sizes) if ord == 1 else np.sum(sizes**ord) ** (1 / ord)


def _squared_norm(x: Any) -> Any:
    """Return ‖x‖² for a number or a vector, and raise ValueError for a matrix.

    It is a sum of squares with no square root, so it has a gradient at 0 too.
    """
    return _norm(x) if np.ndim(x) > 1 else _sum_of_squares(x)


def _sum_of_squares(x: Any) -> Any:
    squares = ops.power(x, 2.0)
    return np.sum(squares) if np.ndim(x) else squares


def _frobenius(x: Any) -> Any:
    return ops.sqrt(_sum_of_squares(x))


def shape_text(shape: tuple[int, ...]) -> str:
    """Return a shape as a textbook writes it, such as 3 × 2."""
    return " × ".join(map(str, shape))


def matrix_product(a: Any, b: Any) -> Any:
    """Return a @ b, or the plain product if either is a number."""
    if not (np.ndim(a) and np.ndim(b)):
        return ops.mul(a, b)
    if (row := a.shape[-1]) != (column := b.shape[-2:][0]):
        raise ValueError(
            f"shapes {shape_text(a.shape)} and {shape_text(b.shape)} have no matrix product: "
            f"a row on the left has {row} entries, and a column on the right {column}"
        )
    return a @ b


def outer_product(a: Any, b: Any) -> Any:
    if np.ndim(a) != 1 or np.ndim(b) != 1:
        raise ValueError("an outer product takes two vectors")
    return ops.mul(a[:, None], b[None, :])


def transpose(x: Any) -> Any:
    """Swap the last two axes of x. A vector or a number is returned unchanged."""
    return x.swapaxes(-1, -2) if np.ndim(x) > 1 else x


REDUCTIONS = {
    name: _reduction(getattr(np, name)) for name in ("mean", "max", "min", "prod", "var", "std")
} | {"sum": _reduction(np.sum, ops.total), "logsumexp": _reduction(logsumexp, ops.identity)}
COMPOSITES: dict[str, Callable[..., Any]] = REDUCTIONS | {
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "norm": _norm,
    "squared_norm": _squared_norm,
    "frobenius": _frobenius,
    "sum_of_squares": _sum_of_squares,
    "dot": matrix_product,
    "matmul": matrix_product,
    "outer": outer_product,
    "transpose": transpose,
    "array": lambda x: x,
    "where": where,
    "clip": lambda x, low, high: ops.minimum(ops.maximum(x, low), high),
    "cot": lambda x: ops.cos(x) / ops.sin(x),
    "sec": lambda x: ops.div(1.0, ops.cos(x)),
    "csc": lambda x: ops.div(1.0, ops.sin(x)),
}
Function = Op | str  # an op, or a key of COMPOSITES


def functions() -> dict[str, Function]:
    """Return every function that a formula can call, under each of its names."""
    return _functions(tuple(ops.TABLE.values()), tuple(DEFINED.values()))


@functools.lru_cache(maxsize=1)
def _functions(table: tuple[Op, ...], defined: tuple[Op, ...]) -> dict[str, Function]:
    """Return a dict from each function name and alias to its op, or to the name of a non-op.

    `table` has the built-in ops and `defined` the user's. A built-in wins if both have a name.
    """
    rows = {op.name: op for op in table if op not in (ops.dot, ops.chosen)}
    found: dict[str, Function] = {x: x for x in COMPOSITES}
    found |= {alias: rows.get(name, name) for alias, name in ALIASES.items()}
    for name, op in rows.items():
        found |= {re.sub("^arc", prefix, name): op for prefix in ("a", "ar")}  # asin and arsinh
        if op.symbol.isidentifier():
            found[op.symbol] = op
    return {op.name: op for op in defined} | found | rows


@functools.lru_cache
def signature(function: Function) -> inspect.Signature:
    """Return the signature of an op's operands, or of a function of arrays."""
    if isinstance(function, Op):
        return operand_signature(function)
    return inspect.signature(COMPOSITES[function])


def is_shadowed(word: str) -> bool:
    """Whether a user's op and a built-in function both have this name."""
    return word in DEFINED and functions()[word] is not DEFINED[word]
