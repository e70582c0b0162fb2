"""The function under check: its inputs by name, and calls of it with some of them moved."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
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
        self._stand_ins: list[Value] = []  # for the inputs that were given as plain numbers
        adopted = {name: self._adopt(name, x) for name, x in named_inputs(fn, inputs).items()}
        self.keywords = adopted if isinstance(inputs, Mapping) else {}
        self.arguments = [] if self.keywords else list(adopted.values())
        self.outputs = OutputChoice(list(adopted.values()))

        listed = wrt if isinstance(wrt, Iterable) else [wrt]
        self.wrt = [x for part in listed for x in getattr(part, "flat", [part])]
        unlabelled = {x for x in self.wrt if isinstance(x, Value) and not x.label}
        self._unnamed = unlabelled.difference(self.names)
        self.uses_wrt = False
        for index, leaf in enumerate(self.wrt):
            if not isinstance(leaf, Value) or leaf.op is not None:
                raise TypeError(
                    f"wrt takes leaf Values, such as model.parameters(), and wrt[{index}] is "
                    + ("the output of an op" if isinstance(leaf, Value) else f"{leaf!r:.60}")
                )
            self.names.setdefault(leaf, leaf.label or f"wrt[{index}]")

        if not self.names:
            raise ValueError("gradcheck has nothing to check: pass inputs, or leaves as wrt=")
        for leaf, name in self.names.items():
            if not math.isfinite(leaf.data):
                raise ValueError(f"gradcheck needs finite inputs, and {name} is {leaf.data}")

    def _adopt(self, name: str, argument: Any) -> Any:
        # A leaf is used as it is, since `fn` may also reach it by another way, as a model's weight.
        def leaf(x: Any) -> Value:
            if not isinstance(x, Value):
                self._stand_ins.append(Argument(x))
                return self._stand_ins[-1]
            return x if x.op is None else x.detach()

        leaves = map_numbers(leaf, argument)
        for place, x in zip(subscripts(leaves), numbers_in(leaves)):
            self.names.setdefault(x, x.label or name + place)
        return leaves

    def call(self) -> Value:
        """The result, always as a node of its own, so that a constant one has an edge too."""
        arguments = list(map(in_new_containers, self.arguments))
        keywords = {name: in_new_containers(x) for name, x in self.keywords.items()}
        with Differentiating(self.names):
            return +self.outputs.reduce(self.fn(*arguments, **keywords))

    def record(self) -> Recording:
        return Recording(self.call)

    def record_first(self) -> Recording:
        """The first call, which also refuses what would not mean the same as on plain numbers."""
        recording = Recording(lambda: guarded(self.call))
        for x in self._stand_ins:
            x.__class__ = Value
        self._refuse_stale_nodes(recording)
        if self._stand_ins and (problem := disagreement(recording, self._call_on_plain_numbers)):
            raise TypeError(problem)
        self.uses_wrt = self.uses_wrt or not set(self.wrt).isdisjoint(recording.order)
        if self._unnamed:
            self.names.update(parameter_names(recording.made, self._unnamed))
        return recording

    def _call_on_plain_numbers(self) -> Value:
        numbers = {x: x.data for x in self._stand_ins}

        def plain(leaf: Any) -> Any:
            if isinstance(leaf, Value):
                return numbers.get(leaf, leaf)
            entries = np.array([numbers.get(x, x) for x in leaf.flat]).reshape(leaf.shape)
            return adopt(entries)

        arguments, keywords = map_leaves(plain, (self.arguments, self.keywords))
        return self.outputs.reduce(self.fn(*arguments, **keywords))

    def _refuse_stale_nodes(self, recording: Recording) -> None:
        """A node made before the call would not follow its inputs when they move."""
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
        before = {leaf: leaf.data for leaf in steps}
        try:
            for leaf, step in steps.items():
                leaf.data += step
            yield
        finally:
            for leaf, x in before.items():
                leaf.data = x

    @contextmanager
    def preserved(self) -> Iterator[None]:
        held = [(leaf, leaf.data, leaf.grad) for leaf in self.names]
        try:
            yield
        finally:
            for leaf, data, grad in held:
                leaf.data, leaf.grad = data, grad


def named_inputs(fn: Callable[..., Any], inputs: Any) -> dict[str, Any]:
    """Each argument, under the name that `fn` has for it."""
    if not callable(fn):
        raise TypeError(
            f"gradcheck needs a function that it can call again, not a {type(fn).__name__}: "
            "write gradcheck(lambda x: x * x, [3.0])"
        )
    if isinstance(inputs, Mapping):
        return dict(inputs)
    given = list(inputs) if np.iterable(inputs) else [inputs]
    return dict(zip(_argument_names(fn, len(given)), given))


def _argument_names(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        signature = operand_signature(fn) if isinstance(fn, Op) else inspect.signature(fn)
    except ValueError:  # a built-in
        return [f"inputs[{i}]" for i in range(count)]
    kinds = {p.name: p.kind for p in signature.parameters.values()}
    names = [name for name, kind in kinds.items() if kind < inspect.Parameter.VAR_POSITIONAL]
    open_ended = inspect.Parameter.VAR_POSITIONAL in kinds.values() or hasattr(fn, "__wrapped__")
    if count > len(names) and not open_ended:
        raise TypeError(
            f"the function takes {len(names)} argument(s) by position, and inputs lists {count}. "
            "A vector is one entry, as in [[1, 2]]; a model's parameters go in wrt=; and a dict "
            "gives keywords"
        )
    return [names[i] if i < len(names) else f"inputs[{i}]" for i in range(count)]
