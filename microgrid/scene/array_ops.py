"""How a formula writes a recorded op on arrays, such as a product of matrices or a mean."""

from collections.abc import Callable, Sequence

import numpy as np

from microgrid import ops
from microgrid.core.blocks import Block, Shape
from microgrid.operation import Op
from microgrid.scene.tensors import Tensor
from microgrid.symbolic import arrays
from microgrid.symbolic.arrays import function, shape_of, softmax
from microgrid.symbolic.term import Term, is_exactly
from microgrid.symbolic.tidy import written

_REDUCTIONS = ("sum", "mean", "var", "std", "max", "min", "prod")


def term_of_op(
    block: Block, given: Sequence[Tensor], term: Callable[[Tensor], Term]
) -> Term | None:
    """None if there is no notation for it. `term` reads an operand."""
    name, axis = block.name, block.detail
    if isinstance(block.detail, Op) and name != "where":
        terms = list(map(term, given))
        others = [x for x in terms if shape_of(x) or not is_exactly(x, 0)]
        if block.detail is ops.maximum and len(terms) == 2 and len(others) == 1:
            return written(ops.relu, *others)
        return written(block.detail, *terms)
    if name == "matmul" and all(len(x.shape) <= 2 for x in given):
        return arrays.product(*map(term, given))
    if name in ("correlate", "convolve"):
        x, k = map(term, given[:2])
        return _sliding(name, x, k, block.shape)
    if name == "outer" and all(len(x.shape) == 1 for x in given):
        return arrays.outer_product(*map(term, given))
    if name == "softmax":
        x = term(given[0])
        if len(shape_of(x)) <= 2 and axis == len(shape_of(x)) - 1:
            return softmax(x)
        if len(shape_of(x)) == 2 and axis == 0:
            return arrays.transposed(softmax(arrays.transposed(x)))
    if name in _REDUCTIONS:
        x = term(given[0])
        if op := arrays.along(name, x, axis):
            return op.of(np.reshape(getattr(np, name)(x.number, axis), block.shape), x)
    return None


def _sliding(name: str, x: Term, k: Term, shape: Shape) -> Term | None:
    """As in NumPy. The name tells a mode other than the default."""
    default = "valid" if name == "correlate" else "full"
    for mode in (default, "valid", "full", "same"):
        if (numbers := getattr(np, name)(x.number, k.number, mode)).shape == shape:
            return function(name if mode == default else f"{name}-{mode}").of(numbers, x, k)
    return None
