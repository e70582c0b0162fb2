"""The function that is checked on Values: name its inputs, and call it with some of them moved."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from microgrid.arrays.values import adopt
from microgrid.checking.neurons import parameter_names
from microgrid.checking.outputs import OutputChoice
from microgrid.core.differentiating import Differentiating
from microgrid.custom_ops import operand_signature
from microgrid.derivatives.arguments import Argument, guarded
from microgrid.derivatives.float_check import disagreement
from microgrid.derivatives.recording import Recording
from microgrid.engine import Value, topological_order
from microgrid.operation import Op
from microgrid.trees import in_new_containers, map_leaves, map_numbers, numbers_in, subscripts


class Function:
    """`fn` with its arguments, and the leaves whose gradients are to be checked."""

    def __init__(self, fn: Callable[..., Any], inputs: Any, wrt: Value | Iterable[Value]) -> None:
        self.fn = fn
        self.names: dict[Value, str] = {}
        self._wrapped_numbers: list[Value] = []  # Values made for inputs given as plain numbers
        adopted = {name: self._adopt(name, x) for name, x in named_inputs(fn, inputs).items()}
        self.arguments, self.inputs = adopted, inputs
        self.outputs = OutputChoice(adopted.values())

        listed = wrt if isinstance(wrt, Iterable) else [wrt]
        self.wrt = [x for part in listed for x in getattr(part, "flat", [part])]
        self._unnamed: set[Value] = set()
        self.uses_wrt = False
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

    def _adopt(self, name: str, argument: Any) -> Any:
        """Return an argument with each number as a leaf Value, and record those leaves' names."""

        # A leaf is used as it is, since `fn` may also reach it by another way, as a model's weight.
        def leaf(x: Any) -> Value:
            if not isinstance(x, Value):
                self._wrapped_numbers.append(Argument(x))
                return self._wrapped_numbers[-1]
            return x if x.op is None else x.detach()

        leaves = map_numbers(leaf, argument)
        for place, x in zip(subscripts(leaves), numbers_in(leaves)):
            self.names.setdefault(x, x.label or name + place)
        return leaves

    def call(self) -> Value:
        """Call the function, and return the output to check, as a new node even if constant."""
        with Differentiating(self.names):
            return +self._output(in_new_containers(self.arguments))

    def _output(self, arguments: dict[str, Any]) -> Value:
        """Call `fn` with these arguments, and reduce its result to one Value."""
        return self.outputs.reduce(call_as_given(self.fn, self.inputs, arguments))

    def record(self) -> Recording:
        """Call the function, and return a Recording of the graph that it built."""
        return Recording(self.call)

    def record_first(self) -> Recording:
        """Make the first call, name any network parameters it uses, and return its Recording.

        Raise an error if the function gives another result on plain numbers, or uses a Value that
        was computed from an input before the call.
        """
        recording = Recording(lambda: guarded(self.call))
        for x in self._wrapped_numbers:
            x.__class__ = Value
        self._refuse_stale_nodes(recording)
        if self._wrapped_numbers and (
            problem := disagreement(recording, self._call_on_plain_numbers)
        ):
            raise TypeError(problem)
        self.uses_wrt |= not set(self.wrt).isdisjoint(recording.order)
        self.names.update(parameter_names(recording.made, self._unnamed))
        return recording

    def _call_on_plain_numbers(self) -> Value:
        """Call `fn` with floats again wherever the user gave floats."""
        numbers = {x: x.data for x in self._wrapped_numbers}

        def plain(leaf: Any) -> Any:
            if isinstance(leaf, Value):
                return numbers.get(leaf, leaf)
            entries = np.array([numbers.get(x, x) for x in leaf.flat]).reshape(leaf.shape)
            return adopt(entries)

        return self._output(map_leaves(plain, self.arguments))

    def _refuse_stale_nodes(self, recording: Recording) -> None:
        """Refuse a node that was made before the call: it would not follow a moving input."""
        if not any(node.op and not recording.is_new(node) for node in recording.order):
            return
        for node in topological_order(recording.root):
            for x in node.inputs:
                if x in self.names and not recording.is_new(node):
                    raise ValueError(
                        f"the function uses a Value that was computed from {self.names[x]} before "
                        "the call, so it cannot follow when that moves: compute it inside the "
                        "function"
                    )

    @contextmanager
    def moved(self, steps: Mapping[Value, float]) -> Iterator[None]:
        """Add a step to each of some leaves, and restore their data and grad on exit."""
        held = [(leaf, leaf.data, leaf.grad) for leaf in steps]
        try:
            for leaf, step in steps.items():
                if step:
                    leaf.data += step
            yield
        finally:
            for leaf, data, grad in held:
                leaf.data, leaf.grad = data, grad


def call_as_given(
    fn: Callable[..., Any], inputs: Any, arguments: Mapping[str, Any], *first: Any
) -> Any:
    """Call `fn` by keyword if the user's `inputs` were a dict, and by position otherwise."""
    if isinstance(inputs, Mapping):
        return fn(*first, **arguments)
    return fn(*first, *arguments.values())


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
    names = [f"inputs[{i}]" for i in range(len(given))]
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
