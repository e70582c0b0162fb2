"""Build a formula's graph for `--symbolic`, where inputs need not have values."""

import random

import numpy as np

from microgrid.cli.options import Options
from microgrid.derivatives.recording import scalar_result
from microgrid.engine import Value
from microgrid.formula.inputs import Leaf, leaf
from microgrid.formula.names import key
from microgrid.operation import MATH_ERRORS

MOST_TRIES = 300
_RANGES = ((0.1, 0.9), (1, 3), (-3, 3), (0, 100), (-100, 100))


def fill_in(options: Options) -> None:
    """Add to `options.leaves` random numbers in the formula's domain for each missing input.

    The numbers serve only to build the graph. No symbolic answer shows them.
    """
    reading, given = options.formula.reading(options.leaves), set(map(key, options.leaves))
    unknowns = {name: shape for name, shape in reading.shapes.items() if key(name) not in given}
    if indices := [name for name in unknowns if key(name) in reading.indices]:
        raise ValueError(f"an index needs a value: give one, as in {indices[0]}=1")
    draw = random.Random(0)
    for attempt in range(MOST_TRIES):
        low, high = _RANGES[attempt % len(_RANGES)]
        leaves = {
            name: leaf(
                name, np.reshape([draw.uniform(low, high) for _ in np.ndindex(shape)], shape)
            )
            for name, shape in unknowns.items()
        }
        try:
            options.formula(**options.leaves, **leaves)
        except MATH_ERRORS as error:
            if not unknowns:
                raise
            problem = getattr(error, "problem", error)
        else:
            options.leaves |= leaves
            return
    raise ValueError(
        f"the formula failed at each point tried ({problem}): give values for {', '.join(unknowns)}"
    )


def with_every_case(options: Options, root: Leaf) -> Leaf:
    """Return the formula's output traced with every branch of its cases, or `root` if none.

    `root` has only the branches taken. Raise ValueError if there are both cases and arrays.
    """
    if not options.formula.reading(options.leaves).has_cases:
        return root
    if not all(isinstance(x, Value) for x in options.leaves.values()):
        raise ValueError("--symbolic takes cases only in a formula with no arrays")
    from microgrid.compiler.trace import Trace  # here, so that the other commands start quickly

    return scalar_result(Trace().run(lambda: options.formula(**options.leaves)))
