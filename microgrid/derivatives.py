"""Gradients that are returned, not stored: `grad`, `value_and_grad`, `hessian` and `gate`.

They leave every `.grad` as it was. Run on Values in place of floats, the table's rules build a
graph of the gradient, which is how derivatives nest.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import numpy as np

from microgrid.core.operation import NUMBER, Op, as_float, checking_only
from microgrid.engine import Value, gradients, next_serial, topological_order
from microgrid.symbolic import symbols

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Argnums = int | Sequence[int]

nested: ContextVar[bool] = ContextVar("nested", default=False)


@contextmanager
def differentiating() -> Iterator[None]:
    """Mark a call whose graph will be differentiated: in it `grad` gives Values and gates open."""
    token = nested.set(True)
    try:
        yield
    finally:
        nested.reset(token)


def backpropagate(
    order: Sequence[Value], partials: Callable[[Value], Iterable[Any]]
) -> dict[Value, Any]:
    """∂order[-1]/∂node for each node that it reaches, in whatever kind `partials` deals in.

    `partials(node)` has an entry for each operand, or none if the pass ends at that node.
    """
    grads: dict[Value, Any] = {order[-1]: 1.0}
    for node in reversed(order):
        if node in grads:
            upstream = grads[node]
            for x, local in zip(node.operands, partials(node)):
                if isinstance(x, Value):
                    grads[x] = grads[x] + upstream * local if x in grads else upstream * local
    return grads


def forward_values(order: Sequence[Value]) -> dict[Value, float]:
    """Each node's number in the pass that made the graph, even if a leaf was updated since."""
    values = {node: node.output for node in order}
    for node in order:
        values.update(node.inputs_as_used)
    return values


def dependents(order: Sequence[Value], sources: Iterable[Value]) -> set[Value]:
    """The nodes whose gradient can flow back to one of `sources`, and those themselves."""
    found = set(sources)
    for node in order:
        flat = node.op in symbols.CONDITIONS or node.op is symbols.detached
        if not flat and not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def _gradient_graph(root: Value, sources: Sequence[Value], since: int) -> dict[Value, Any]:
    order = topological_order(root, stop=lambda node: node.serial < since)
    passing = dependents(order, sources).difference(sources)

    def partials(node: Value) -> Sequence[Any]:
        return node.op.local_grads(node, *node.operands) if node.op and node in passing else ()

    with checking_only(False):  # a rule never raises where its op did not
        return backpropagate(order, partials)


class Call:
    """One call of `fn`, with fresh Values in the places that are differentiated."""

    def __init__(
        self, fn: Callable[..., Any], argnums: Argnums, arguments: Sequence[Any], named: Any
    ) -> None:
        self.argnums = argnums
        self.since = next_serial()
        self.sources: list[Value] = []
        self.keeps_graph = nested.get()  # whether the results are to be Values
        self.positions = positions(argnums, len(arguments))
        self.shaped = {
            i: map_numbers(self._source, arguments[i]) for i in sorted({*self.positions})
        }
        given = list(arguments)
        for i, shaped in self.shaped.items():
            given[i] = in_new_containers(shaped)
        with differentiating():
            self.root = scalar_result(fn(*given, **named))

    def _source(self, x: Any) -> Value:
        # A Value gets a node of its own, so that other uses of it do not count towards this one.
        self.keeps_graph |= isinstance(x, Value)
        self.sources.append(+x if isinstance(x, Value) else Value(x))
        return self.sources[-1]

    def arrange(self, entry: Callable[[Value], Any]) -> Any:
        """`entry` of each source, in the shape of the arguments."""
        shaped = [map_numbers(entry, self.shaped[position]) for position in self.positions]
        results = tuple(map(_as_result, shaped))
        return results[0] if isinstance(self.argnums, int) else results


def _as_result(shaped: Any) -> Any:
    """A lone entry as it is, and several as an array of floats or of Values."""
    if isinstance(shaped, Value | float):
        return shaped
    array = np.array(shaped, object)
    if any(isinstance(x, list | np.ndarray) for x in array.flat):
        raise ValueError("a gradient needs rows of equal length: pass each as its own argument")
    return array if array.size and isinstance(array.flat[0], Value) else array.astype(float)


def positions(argnums: Argnums, count: int) -> list[int]:
    """The arguments that `argnums` names, counted from the front."""
    named = [argnums] if isinstance(argnums, int) else list(argnums)
    if not named or not all(isinstance(i, int) and -count <= i < count for i in named):
        raise TypeError(
            f"argnums={argnums!r} does not fit a call with {count} positional argument(s): "
            "pass what you differentiate by position"
        )
    return [i % count for i in named]


def map_numbers(function: Callable[[Any], Any], argument: Any) -> Any:
    """Apply `function` to a number, or to each one in a sequence or an array, keeping the shape."""
    if isinstance(argument, (Value, float, int, str, bytes)):
        return function(argument)
    if isinstance(argument, list | tuple | range):
        return [map_numbers(function, x) for x in argument]
    return np.frompyfunc(function, 1, 1)(np.asarray(argument))


def in_new_containers(values: Any) -> Any:
    """What `map_numbers` made of an argument, copied so that a function may edit it."""
    if type(values) is list:
        return [x if isinstance(x, Value) else in_new_containers(x) for x in values]
    return values if isinstance(values, Value) else values.copy()


def scalar_result(result: Any) -> Value:
    """What a function under differentiation returned, as a Value."""
    if isinstance(result, np.ndarray) and result.size == 1:
        result = result.item()
    if not isinstance(result, (Value, *NUMBER)):
        raise TypeError(
            f"the function must return one Value, and returned {type(result).__name__}: "
            "add several up with mg.sum, or pick one"
        )
    return result if isinstance(result, Value) else Value(as_float(result))


def value_and_grad(fn: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., tuple[Any, Any]]:
    """A function that returns `fn`'s value and its gradient with respect to `argnums`.

    >>> value_and_grad(lambda x, y: x * y * y, argnums=(0, 1))(2, 3)
    (18.0, (9.0, 12.0))
    """

    def evaluate(*arguments: Any, **named: Any) -> tuple[Any, Any]:
        call = Call(fn, argnums, arguments, named)
        root, since = call.root, call.since
        if call.keeps_graph:
            graph = _gradient_graph(root, call.sources, since)
            return root, call.arrange(lambda x: scalar_result(graph.get(x, 0.0)))
        grads = gradients(root, since)
        return root.data, call.arrange(lambda x: grads.get(x, 0.0))

    return evaluate


def numeric_value_and_grad(
    fn: Callable[..., Any], argnums: Argnums = 0
) -> Callable[..., tuple[Any, Any]]:
    """`value_and_grad` as plain numbers, whatever Values `fn` uses."""

    def evaluate(*arguments: Any, **named: Any) -> tuple[Any, Any]:
        call = Call(fn, argnums, arguments, named)
        grads = gradients(call.root, call.since)
        return call.root.data, call.arrange(lambda x: grads.get(x, 0.0))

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
        root, since = call.root, call.since
        slopes = _gradient_graph(root, call.sources, since)

        @functools.cache
        def row(x: Value) -> dict[Value, Any]:
            slope = scalar_result(slopes.get(x, 0.0))
            if call.keeps_graph:
                return _gradient_graph(slope, call.sources, since)
            grads = gradients(slope, since)
            return {y: grads[y] for y in call.sources if y in grads}

        def entry(x: Value, y: Value) -> Any:
            return scalar_result(row(x).get(y, 0.0)) if call.keeps_graph else row(x).get(y, 0.0)

        def block(first: int, second: int) -> Any:
            xs, ys = (np.array(call.shaped[i], object) for i in (first, second))
            entries = np.array([entry(x, y) for x in xs.flat for y in ys.flat])
            return entries.reshape(xs.shape + ys.shape) if xs.ndim + ys.ndim else entries.item()

        blocks = tuple(tuple(block(i, j) for j in call.positions) for i in call.positions)
        return blocks[0][0] if isinstance(argnums, int) else blocks

    return evaluate


class Gate(Op):
    """The op of one call of a gate. It holds that call's numbers, and has no formula."""

    def __init__(self, name: str, output: float, local_grads: Sequence[float]) -> None:
        super().__init__(name, lambda *_: output, lambda *_: local_grads)


def gate(fn: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorator: show a function of Values as one node, with its overall local gradients.

    >>> square = gate(lambda x: x * x)
    >>> square(Value(3.0)).local_grads
    (6.0,)
    """
    name = getattr(fn, "__name__", "gate").replace("<lambda>", "gate")

    def fold(result: Any, arguments: Iterable[Any], since: int) -> Any:
        if not isinstance(result, Value):
            return result
        grads = gradients(result, since)
        # A leaf made inside is a constant, unless it was given a name.
        outside = [x for x in grads if x.serial < since or (x.op is None and x.label is not None)]
        given = [x for x in arguments if isinstance(x, Value) and x in grads]
        inputs = list(dict.fromkeys(given + outside))
        node = Value.apply(Gate(name, result.data, [grads[x] for x in inputs]), inputs)
        node.label = result.label if result.serial > since else None
        return node

    @functools.wraps(fn)
    def folded(*arguments: Arguments.args, **named: Arguments.kwargs) -> Any:
        since = next_serial()
        with differentiating():
            result = fn(*arguments, **named)
        if nested.get():  # no one will look at this graph, and higher orders need its inside
            return result
        given = (*arguments, *named.values())
        if type(result) in (list, tuple):
            return type(result)(fold(x, given, since) for x in result)  # type: ignore[attr-defined,call-arg]
        return fold(result, given, since)

    return folded
