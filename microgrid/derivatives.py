"""Gradients that are returned, not stored: `grad`, `value_and_grad`, `hessian` and `gate`.

They leave every `.grad` as it was. Run on Values in place of floats, the table's rules build a
graph of the gradient, which is how derivatives nest.
"""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from microgrid.arrays import Array
from microgrid.core.arguments import Argument, guarded
from microgrid.core.blocks import Block, Entries, entries_of
from microgrid.core.differentiating import Differentiating, is_differentiated
from microgrid.core.operation import Op, checking_only
from microgrid.core.recording import Recording, dependents, scalar_result
from microgrid.core.tracing import tracer
from microgrid.engine import Value, backpropagate

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Argnums = int | Sequence[int]


class Call(Recording):
    """One call of `fn`, with new Values, its `sources`, in the places that are differentiated."""

    def __init__(
        self, fn: Callable[..., Any], argnums: Argnums, arguments: Sequence[Any], named: Any
    ) -> None:
        self.argnums = argnums
        self.positions = positions(argnums, len(arguments))
        self.sources: list[Value] = []
        self.shaped: dict[int, Any] = {}
        self._given_values = False
        super().__init__(lambda: guarded(self._run, fn, list(arguments), named))

    def _run(self, fn: Callable[..., Any], arguments: list[Any], named: Any) -> Any:
        for i in sorted({*self.positions}):
            self.shaped[i] = map_numbers(self._source, arguments[i])
            arguments[i] = in_new_containers(self.shaped[i])
        try:
            with Differentiating(self.sources):
                return fn(*arguments, **named)
        finally:
            for source in self.sources:
                source.__class__ = Value

    def _source(self, x: Any) -> Value:
        if isinstance(x, Value):
            source = +x  # a node of its own, so that other uses of x do not count towards this one
            self._given_values = True
        else:
            source = Argument(x)
        self.sources.append(source)
        return source

    @property
    def is_tied(self) -> bool:
        """Whether Values from outside play a part. The results are then Values too."""
        return not self.is_new(self.order[0]) or self._given_values or tracer.get() is not None

    def gradient_graph(self, output: Value) -> dict[Value, Any]:
        """∂output/∂node as Values, on the way to the sources."""
        order = self.order_of(output)
        needed = dependents(order, self.sources)
        passing = needed.difference(self.sources)

        def edges(node: Value) -> list[tuple[Value, Any]]:
            if node.op is None or node not in passing:
                return []
            partials = node.op.local_grads(node, *node.operands)
            return [(x, local) for x, local in node.edges(partials) if x in needed]

        with checking_only(False):  # a rule never raises where its op did not
            return backpropagate(order, edges)

    def slopes(self, output: Value, as_values: bool) -> Callable[[Value], Any]:
        """From a source to ∂output/∂source."""
        grads = self.gradient_graph(output) if as_values else self.gradients(output)
        found = {x: grads[x] for x in self.sources if x in grads}
        kind = scalar_result if as_values else float
        return lambda source: kind(found.get(source, 0.0))

    def arrange(self, entry: Callable[[Value], Any]) -> Any:
        """`entry` of each source, in the shape of the arguments."""
        results = []
        for position in self.positions:
            shaped = self.shaped[position]
            is_lone = type(shaped) is Value
            results.append(entry(shaped) if is_lone else _as_result(map_numbers(entry, shaped)))
        return results[0] if isinstance(self.argnums, int) else tuple(results)


def _as_result(shaped: Any) -> Any:
    """A lone entry as it is, and several as an array of floats or of Values."""
    if isinstance(shaped, (float, Value)):
        return shaped
    array = np.array(shaped, object)
    if any(isinstance(x, list | np.ndarray) for x in array.flat):
        raise ValueError("a gradient needs rows of equal length: pass each as its own argument")
    if array.size and isinstance(array.flat[0], Value):
        return array.view(Array)
    return array.astype(float)


def positions(argnums: Argnums, count: int) -> list[int]:
    """The arguments that `argnums` names, counted from the front."""
    named = [argnums] if isinstance(argnums, int) else list(argnums)
    found = [i % count for i in named if isinstance(i, int) and -count <= i < count]
    if not found or len(found) < len(named):
        raise TypeError(
            f"argnums={argnums!r} does not fit a call with {count} positional argument(s): "
            "pass what you differentiate by position"
        )
    return found


def map_numbers(function: Callable[[Any], Any], argument: Any) -> Any:
    """Apply `function` to a number, or to each one in a sequence or an array, keeping the shape."""
    if isinstance(argument, (float, Value, int, str, bytes)):
        return function(argument)
    if isinstance(argument, list | tuple | range):
        return [map_numbers(function, x) for x in argument]
    return np.frompyfunc(function, 1, 1)(np.asarray(argument))


def in_new_containers(values: Any) -> Any:
    """What `map_numbers` made of an argument, copied so that a function may edit it."""
    if type(values) is list:
        return [x if isinstance(x, Value) else in_new_containers(x) for x in values]
    return values if isinstance(values, Value) else values.copy().view(Array)


def value_and_grad(fn: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., tuple[Any, Any]]:
    """A function that returns `fn`'s value and its gradient with respect to `argnums`.

    >>> value_and_grad(lambda x, y: x * y * y, argnums=(0, 1))(2, 3)
    (18.0, (9.0, 12.0))
    """

    def evaluate(*arguments: Any, **named: Any) -> tuple[Any, Any]:
        call = Call(fn, argnums, arguments, named)
        root, is_tied = call.root, call.is_tied
        return root if is_tied else root.data, call.arrange(call.slopes(root, is_tied))

    return evaluate


def numeric_value_and_grad(
    fn: Callable[..., Any], argnums: Argnums = 0
) -> Callable[..., tuple[Any, Any]]:
    """`value_and_grad` as plain numbers, whatever Values `fn` uses."""

    def evaluate(*arguments: Any, **named: Any) -> tuple[Any, Any]:
        call = Call(fn, argnums, arguments, named)
        return call.root.data, call.arrange(call.slopes(call.root, as_values=False))

    return evaluate


def grad(fn: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that returns `fn`'s gradient: a float for a number, an array for a sequence.

    >>> grad(grad(lambda x: x**3))(2)
    12.0
    """
    evaluate = value_and_grad(fn, argnums)
    return lambda *arguments, **named: evaluate(*arguments, **named)[1]


def hessian(fn: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that returns `fn`'s second derivatives; for several `argnums`, in blocks.

    >>> hessian(lambda p: p[0] ** 2 * p[1])([3, 5]).tolist()
    [[10.0, 6.0], [6.0, 0.0]]
    """

    def evaluate(*arguments: Any, **named: Any) -> Any:
        call = Call(fn, argnums, arguments, named)
        first = call.slopes(call.root, as_values=True)
        second = {x: call.slopes(first(x), call.is_tied) for x in call.sources}

        def block(i: int, j: int) -> Any:
            xs, ys = (np.array(call.shaped[k], object) for k in (i, j))
            entries = np.array([second[x](y) for x in xs.flat for y in ys.flat], object)
            return _as_result(entries.reshape(xs.shape + ys.shape)[()])

        blocks = tuple(tuple(block(i, j) for j in call.positions) for i in call.positions)
        return blocks[0][0] if isinstance(argnums, int) else blocks

    return evaluate


class Gate(Op):
    """The op of one call of a gate: that call's numbers, and the node `inside` that gave them."""

    def __init__(
        self,
        name: str,
        output: float,
        local_grads: Sequence[float],
        flat: bool = False,
        inside: Value | None = None,
    ) -> None:
        super().__init__(name, lambda *_: output, lambda *_: local_grads, flat=flat)
        self.inside = inside

    def __deepcopy__(self, memo: dict[int, Any]) -> Op:
        inside = copy.deepcopy(self.inside, memo)
        return Gate(self.name, self.value(), self.partials(), self.flat, inside)


def gate(fn: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorator: show a function of Values as one node, with its overall local gradients.

    >>> square = gate(lambda x: x * x)
    >>> square(Value(3.0)).local_grads
    (6.0,)
    """
    name = getattr(fn, "__name__", "gate").replace("<lambda>", "gate")

    def fold(result: Value, arguments: Iterable[Entries | None], call: Recording) -> Value:
        order = call.order_of(result)
        # A leaf made inside is a constant, unless it was given a name.
        outside = [x for x in order if not call.is_new(x) or (x.op is None and x.label is not None)]
        if is_differentiated(*outside):  # a higher derivative needs the inside
            return result
        used = set(order)
        given = [x for argument in arguments if argument for x in argument.nodes if x in used]
        inputs = list(dict.fromkeys(given + outside))
        grads = call.reached(order)
        local_grads = [grads.get(x, 0.0) for x in inputs]
        flat = all(grads[x] != 0 for x in inputs if x in grads)
        node = Value.apply(Gate(name, result.data, local_grads, flat, result), inputs)
        node.label = result.label if call.is_new(result) else None
        return node

    @functools.wraps(fn)
    def folded(*arguments: Arguments.args, **named: Arguments.kwargs) -> Any:
        given = list(map(entries_of, (*arguments, *named.values())))
        with Block("gate", name, given) as block:
            call = Recording(lambda: fn(*arguments, **named))
            result = _map_values(lambda output: fold(output, given, call), call.result)
        block.give(entries_of(result))
        return result

    return folded


def _map_values(function: Callable[[Value], Value], result: Any) -> Any:
    """Apply `function` to a Value, or to each one in lists and tuples. An array stays as it is."""
    if isinstance(result, Value):
        return function(result)
    if type(result) in (list, tuple):
        return type(result)(_map_values(function, x) for x in result)
    return result
