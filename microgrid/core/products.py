"""The backward pass through the `dot` nodes of one matrix product, all at once.

With G the upstream gradients of C = AB, A gets GBᵀ and B gets AᵀG. Each entry of A and B then has
its `grad` written once, and not once for each dot that it is in.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from microgrid.core.blocks import Entries
from microgrid.core.node import Node

FEWEST_TERMS = 500  # in all the dots. On fewer, NumPy's overhead is more than it saves


def is_in_product(dot: Node) -> bool:
    """Return whether a `dot` node is an entry of a matrix product."""
    block = dot.block
    return block is not None and block.name == "matmul" and block.kind == "array"


def backpropagate(dots: Sequence[Node]) -> bool:
    """Add the gradients of a matrix product's entries to its inputs' `grad`, and return True.

    Return False, and do nothing, unless the dots are all the entries of a large product of
    matrices, or of stacks of them.
    """
    if not dots or len(dots) * len(dots[0]._a) < FEWEST_TERMS:
        return False
    block, grads = dots[0].block, {x.serial: x._grad for x in dots}
    is_thin = any(len(x.shape) < 2 or 1 in x.shape for x in block.inputs)
    if is_thin or grads.keys() != set(block.outputs):
        return False
    A, B = map(Entries.as_numbers, block.inputs)
    G = np.reshape([grads[serial] for serial in block.outputs], block.shape)
    with np.errstate(all="ignore"):
        gradients = G @ B.mT, A.mT @ G
    for operand, gradient in zip(block.inputs, gradients):
        # A matrix that multiplies a whole stack has a gradient from each matrix in it.
        for x, flow in zip(itertools.cycle(operand.nodes), gradient.ravel().tolist()):
            if x is not None:
                x._grad += flow
    return True
