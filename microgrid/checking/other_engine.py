"""Check the gradients that a learner's own Value class gives, and not microgrid's."""

from collections.abc import Callable
from typing import Any

from microgrid.checking.backward import BackwardCheck
from microgrid.checking.function import call_as_given, named_inputs, named_numbers, restored
from microgrid.checking.passes import UserPasses
from microgrid.checking.report import Report
from microgrid.foreign import backward_of, gradient, graph_of, is_node
from microgrid.trees import numbers_in


def check_other_engine(fn: Callable[..., Any], inputs: Any, wrt: Any) -> Report | None:
    """Check the gradients that a user's own Value class gives, and return the report.

    Return None if no input is of such a class. Each `.data` and `.grad` is restored afterwards.
    """
    arguments = named_inputs(fn, inputs)
    given = arguments | {"wrt": wrt}
    if not any(map(is_node, numbers_in(given))):
        return None
    names = {id(x): name for name, x in named_numbers(given)}  # == may compare the numbers
    leaves = {names[id(x)]: x for x in numbers_in(given) if is_node(x)}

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
