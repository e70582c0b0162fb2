"""Build a formula's graph for `--symbolic`, where inputs need not have values."""

from typing import Any

import numpy as np

from microgrid.derivatives.recording import scalar_result
from microgrid.formula import Formula
from microgrid.formula.errors import some
from microgrid.formula.inputs import Leaf, leaf
from microgrid.formula.names import key
from microgrid.operation import MATH_ERRORS

TRIES_PER_RANGE = 60
_RANGES = ((0.1, 0.9), (1, 3), (-3, 3), (0, 100), (-100, 100))


def symbolic_output(formula: Formula, leaves: dict[str, Leaf]) -> Any:
    """Return the formula's output, with every branch of its cases, at a point in its domain.

    Each missing input is added to `leaves`, with random numbers. They serve only to build
    the graph, and no symbolic answer shows them.
    """
    reading, given = formula.reading(leaves), set(map(key, leaves))
    unknowns = {name: shape for name, shape in reading.shapes.items() if key(name) not in given}
    for name in unknowns:
        if key(name) in reading.indices:
            raise ValueError(f"an index needs a value: give one, as in {name}=1")
    if reading.has_cases and any(reading.shapes.values()):
        raise ValueError("--symbolic takes cases only in a formula with no arrays")
    draw = np.random.default_rng(0)
    for low, high in _RANGES * TRIES_PER_RANGE:
        leaves |= {name: leaf(name, draw.uniform(low, high, x)) for name, x in unknowns.items()}
        try:
            output = formula(**leaves)
            break
        except MATH_ERRORS as error:
            if not unknowns:
                raise
            problem = getattr(error, "problem", error)
    else:
        raise ValueError(
            f"the formula failed at each point tried ({problem}): give values for {some(unknowns)}"
        )
    if not reading.has_cases:
        return output
    from microgrid.compiler.trace import Trace  # here, so that the other commands start quickly

    return scalar_result(Trace().run(lambda: formula(**leaves)))
