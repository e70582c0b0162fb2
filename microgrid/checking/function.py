"""The function that is checked on Values: name its inputs, and call it with some of them moved."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from microgrid.arrays.values import adopt
from microgrid.checking.messages import LOSS_AND_GRADIENT
from microgrid.checking.neurons import parameter_names
from microgrid.core.differentiating import Differentiating
from microgrid.custom_ops import operand_signature
from microgrid.derivatives.arguments import Argument, guarded
from microgrid.derivatives.float_check import disagreement
from microgrid.derivatives.recording import Recording, scalar_result
from microgrid.engine import Value, topological_order
from microgrid.functions import dot
from microgrid.operation import Op
from microgrid.ops import total
from microgrid.trees import in_new_containers, keys, map_leaves, map_numbers, numbers_in, subscripts

MOST_CHECKED_APART = 8  # outputs. More are checked as one weighted sum

Places = Mapping[Value, float]  # the numbers that some leaves are moved to


class Function:
    """`fn` with its keyword arguments, and the leaves whose gradients are to be checked.

    If `fn` has a few outputs, `chosen` is the one to check, and `row_prefixes` has the start of the
    rows' names for each. If it has many, they are summed with `weights`.
    """

    def __init__(self, fn: Callable[..., Any], given: dict[str, Any], wrt: Sequence[Any]) -> None:
        self.fn, self.given = fn, given
        self._wrapped_numbers: list[Value] = []  # Values made for inputs given as plain numbers
        self.arguments = map_numbers(self._as_leaf, given)
        self.names: dict[Value, str] = {}
        for name, argument in self.arguments.items():
            for place, x in zip(subscripts(argument), numbers_in(argument)):
                self.names.setdefault(x, x.label or name + place)
        self.chosen, self.row_prefixes = 0, [""]
        self.weights: list[float] = []

        self.wrt = [x for part in wrt for x in getattr(part, "flat", [part])]
        self._unnamed: set[Value] = set()
        self.ignores_wrt = bool(self.wrt)  # until a call uses one of them
        for index, leaf in enumerate(self.wrt):
            if not isinstance(leaf, Value) or leaf.op is not None:
                raise TypeError(
                    f"wrt takes leaf Values, such as model.parameters(), and wrt[{index}] is the "
                    f"output of an op, or is no Value: {leaf!r:.60}"
                )
            if not leaf.label and leaf not in self.names:
                self._unnamed.add(leaf)
            self.names.setdefault(leaf, leaf.label or f"wrt[{index}]")

        if not self.names:
            raise ValueError("gradcheck has nothing to check: pass inputs, or leaves as wrt=")
        for leaf, name in self.names.items():
            if not math.isfinite(leaf.data):
                raise ValueError(f"gradcheck needs finite inputs, and {name} is {leaf.data}")

    def _as_leaf(self, x: Any) -> Value:
        """Return a leaf Value for one number of an argument."""
        if not isinstance(x, Value):
            self._wrapped_numbers.append(leaf := Argument(x))
            return leaf
        # A leaf is used as it is, since `fn` may also reach it by another way, as a model's weight.
        return x.detach() if x.op else x

    def call(self, places: Places) -> Value:
        """Call the function with some leaves moved, and return the output to check.

        That is a new node, even if the output is constant.
        """
        with restored(places), Differentiating(self.names):
            for leaf, place in places.items():
                leaf.data = place
            return +self._output(in_new_containers(self.arguments))

    def _output(self, arguments: dict[str, Any]) -> Value:
        """Call `fn`, and return its one output, the chosen one or the weighted sum of them all."""
        result = self.fn(**arguments)
        if isinstance(result, Value):
            return result
        refuse_loss_and_gradient(result, self.arguments)
        outputs = list(map(scalar_result, numbers_in(result) or [result]))
        if len(outputs) > MOST_CHECKED_APART:
            # No two weights are alike, so that no two mistakes cancel.
            self.weights = [1 + math.sin(i) / 2 for i, _ in enumerate(outputs, 1)]
            return scalar_result(dot(outputs, self.weights))
        if len(outputs) > 1:
            self.row_prefixes = [f"∂out{place}/∂" for place in subscripts(result)]
        return outputs[self.chosen]

    def record(self, places: Places) -> Recording:
        """Call the function with some leaves moved, and return a Recording of its graph."""
        return Recording(lambda: self.call(places))

    def record_first(self) -> Recording:
        """Make the first call, name any network parameters it uses, and return its Recording.

        Raise an error if the function gives another result on plain numbers, or uses a Value that
        was computed from an input before the call.
        """
        recording = guarded(self.record, {})
        for x in self._wrapped_numbers:
            x.__class__ = Value
        self._refuse_stale_nodes(recording)
        if self._wrapped_numbers and (
            problem := disagreement(recording, self._call_on_plain_numbers)
        ):
            raise TypeError(problem)
        self.ignores_wrt &= set(self.wrt).isdisjoint(recording.order)
        self.names.update(parameter_names(recording.made, self._unnamed))
        return recording

    def _call_on_plain_numbers(self) -> Value:
        """Call `fn` with floats wherever the user gave plain numbers."""

        def with_own_dtype(leaf: Any) -> Any:
            return adopt(np.array(leaf.tolist())) if isinstance(leaf, np.ndarray) else leaf

        floats = map_numbers(lambda x: x if isinstance(x, Value) else float(x), self.given)
        return self._output(map_leaves(with_own_dtype, floats))

    def _refuse_stale_nodes(self, recording: Recording) -> None:
        """Raise ValueError if the function uses a Value computed from an input before the call.

        Such a Value would keep its old number when the check changes that input.
        """
        stale = [node for node in recording.order if node.op and not recording.is_new(node)]
        for x in topological_order(Value.apply(total, stale)):  # all that they were made from
            if x in self.names:
                raise ValueError(
                    f"the function uses a Value that was computed from {self.names[x]} before the "
                    "call, so it cannot follow when that moves: compute it inside the function"
                )


@contextmanager
def restored(nodes: Iterable[Any]) -> Iterator[None]:
    """Put back each node's `data` and `grad` at the end of a `with` block."""
    held = [(x, x.data, x.grad) for x in nodes]
    try:
        yield
    finally:
        for x, data, grad in held:
            x.data, x.grad = data, grad


def refuse_loss_and_gradient(result: Any, arguments: Mapping[str, Any]) -> None:
    """Raise TypeError for a tuple of one number and then things shaped like the arguments."""

    def layouts(parts: Any) -> list[set[str]]:
        return [set(subscripts(parts[key])) for key in keys(parts)]

    def are_gradients(parts: Any) -> bool:
        found, given = layouts(parts), layouts(arguments)
        return 0 < len(found) <= len(given) and all(map(given.count, found))

    match result:
        case tuple((loss, first, *others)) if subscripts(loss) == [""]:
            if len(arguments) > 1 and layouts(result).count({""}) == len(result):
                return  # a few numbers from a few inputs are plainly outputs
            is_grouped = not others and isinstance(first, tuple | list | dict)
            if are_gradients(result[1:]) or (is_grouped and are_gradients(first)):
                raise TypeError(LOSS_AND_GRADIENT) from None


def by_keyword(fn: Callable[..., Any], inputs: Any) -> Callable[..., Any]:
    """Wrap `fn` to take `named_inputs` as keywords, if the user gave them by position."""
    if isinstance(inputs, Mapping):
        return fn
    return functools.wraps(fn)(lambda *first, **named: fn(*first, *named.values()))


def named_inputs(fn: Callable[..., Any], inputs: Any) -> dict[str, Any]:
    """Return `inputs` as a dict, each under the name of its parameter in `fn`.

    A dict keeps its keys. Raise TypeError if `fn` is not callable or cannot take so many inputs.
    """
    if not callable(fn):
        raise TypeError(
            f"gradcheck needs a function that it can call again, not a {type(fn).__name__}: "
            "write gradcheck(lambda x: x * x, [3.0])"
        )
    if isinstance(inputs, Mapping):
        return dict(inputs)
    given = list(inputs) if np.iterable(inputs) else [inputs]
    names = [f"inputs[{i}]" for i, _ in enumerate(given)]
    with suppress(ValueError):  # a built-in has no signature
        signature = operand_signature(fn) if isinstance(fn, Op) else inspect.signature(fn)
        parameters = signature.parameters.values()
        declared = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        takes_any = hasattr(fn, "__wrapped__") or any(
            p.kind is p.VAR_POSITIONAL for p in parameters
        )
        if len(given) > len(declared) and not takes_any:
            raise TypeError(
                f"the function takes {len(declared)} argument(s) by position, and inputs lists "
                f"{len(given)}. A vector is one entry, as in [[1, 2]]; a model's parameters go in "
                "wrt=; and a dict gives keywords"
            )
        names[: len(declared)] = declared
    return dict(zip(names, given))
