"""Check the gradients that a learner's own Value class gives, and not microgrid's."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from microgrid.checking.backward import BackwardCheck
from microgrid.checking.function import call_as_given, named_inputs, restored
from microgrid.checking.passes import UserPasses
from microgrid.checking.report import Report
from microgrid.foreign import backward_of, gradient, graph_of, is_node


def check_other_engine(fn: Callable[..., Any], inputs: Any, wrt: Any) -> Report | None:
    """Check the gradients that a user's own Value class gives, and return the report.

    Return None if no input is of such a class. Each `.data` and `.grad` is restored afterwards.
    """
    arguments = named_inputs(fn, inputs)
    named = (pair for item in (arguments | {"wrt": wrt}).items() for pair in _nodes(*item))
    leaves = dict({id(node): (name, node) for name, node in named}.values())
    if not leaves:
        return None

    def forward(**numbers: float) -> tuple[float, Any]:
        for name, x in leaves.items():
            x.data, x.grad = numbers[name], 0.0
        if not is_node(out := call_as_given(fn, inputs, arguments)):
            raise TypeError(f"the function must return one of your Values, not {out!r:.60}")
        return float(out.data), out

    def backward(upstream: float, cache: Any) -> dict[str, float]:
        with restored(x for x, _ in graph_of([cache])):
            backward_of(type(cache))(cache)
            return {name: upstream * gradient(x) for name, x in leaves.items()}

    at = {name: float(x.data) for name, x in leaves.items()}
    with restored(leaves.values()):
        return BackwardCheck(UserPasses(forward, backward, at)).report()


def _nodes(name: str, thing: Any) -> Iterable[tuple[str, Any]]:
    """Yield each of another engine's Values inside an argument, with a name such as w[0]."""
    if is_node(thing):
        yield name, thing
    elif isinstance(thing, list | tuple | dict) or (
        type(thing) is np.ndarray and thing.dtype == object
    ):
        for key, part in thing.items() if isinstance(thing, dict) else enumerate(thing):
            yield from _nodes(f"{name}[{key!r}]", part)
