"""Check the gradients that a learner's own Value class gives, and not microgrid's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from microgrid.checking.backward import check_backward
from microgrid.checking.function import restored
from microgrid.checking.passes import leaves_by_path, name_of
from microgrid.checking.report import Report
from microgrid.foreign import backward_of, gradient, graph_of, is_node
from microgrid.trees import map_leaves


def foreign_leaves(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return each of another engine's Values in some arguments, once, by a name such as w[0]."""
    tree = map_leaves(lambda x: x.tolist() if type(x) is np.ndarray else x, arguments)
    found = {id(x): (name_of(path), x) for path, x in leaves_by_path(tree) if is_node(x)}
    return dict(found.values())


def check_other_engine(call: Callable[[], Any], leaves: dict[str, Any]) -> Report:
    """Check the gradients that the result of `call()` gives to `leaves`, and return the report.

    Each `.data` and `.grad` is restored afterwards.
    """

    def output(numbers: dict[str, float]) -> Any:
        for name, x in leaves.items():
            x.data, x.grad = numbers[name], 0.0
        if not is_node(out := call()):
            raise TypeError(f"the function must return one of your Values, not {out!r:.60}")
        return out

    def backward(upstream: float, /, **numbers: float) -> dict[str, float]:
        out = output(numbers)
        with restored(x for x, _ in graph_of([out])):
            backward_of(type(out))(out)
            return {name: upstream * gradient(x) for name, x in leaves.items()}

    at = {name: float(x.data) for name, x in leaves.items()}
    with restored(leaves.values()):
        return check_backward(lambda **numbers: float(output(numbers).data), backward, at)
