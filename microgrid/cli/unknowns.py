"""A formula's graph for `--symbolic`, where a variable needs no value."""

import random

from microgrid.cli.options import Options
from microgrid.cli.values import Leaf
from microgrid.derivatives.recording import scalar_result
from microgrid.engine import Value
from microgrid.formula.names import key, label
from microgrid.operation import MATH_ERRORS
from microgrid.symbolic.symbols import CONDITIONS
from microgrid.symbolic.term import Term

MOST_TRIES = 300
_RANGES = ((0.1, 0.9), (1, 3), (-3, 3), (0, 100), (-100, 100))


def missing(options: Options) -> dict[str, int]:
    """The variables that have no value, each with the fewest axes that it can have."""
    given = set(map(key, options.leaves))
    inputs = options.formula.reading(options.leaves).inputs
    return {name: axes for name, axes in inputs.items() if key(name) not in given}


def fill_in(options: Options) -> None:
    """Give each of them a number inside the formula's domain, which no answer will show."""
    unknowns, draw = missing(options), random.Random(0)
    if arrays := [name for name, axes in unknowns.items() if axes]:
        raise ValueError(
            f"an array needs a value, for its shape: give {', '.join(arrays)} one, "
            f'as in "{arrays[0]}=[1,2]"'
        )
    for attempt in range(MOST_TRIES):
        low, high = _RANGES[attempt % len(_RANGES)]
        leaves = {name: Value(draw.uniform(low, high), label(name)) for name in unknowns}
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
    """A formula's cases all in one graph, where `root` has only those that its numbers chose."""
    equations = options.formula.reading(options.leaves).equations
    if not any(_has_condition(x.right) for x in equations):
        return root
    if not all(isinstance(x, Value) for x in options.leaves.values()):
        raise ValueError("--symbolic takes cases only in a formula with no arrays")
    from microgrid.compiler.trace import Trace  # here, so that the other commands start quickly

    return scalar_result(Trace().run(lambda: options.formula(**options.leaves)))


def _has_condition(term: Term) -> bool:
    return term.op in CONDITIONS or any(map(_has_condition, term.operands))
