"""One call of a function under `grad` and its family: wrapping arguments, and shaping results."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from microgrid import trees
from microgrid.arrays import as_array
from microgrid.core import unrolled
from microgrid.core.conditions import Truth
from microgrid.core.differentiating import Differentiating
from microgrid.core.node import next_serial, writes
from microgrid.core.tracing import tracer
from microgrid.derivatives.arguments import Argument, PythonArgument, guarded
from microgrid.derivatives.edges import chain_rule, edges_behind
from microgrid.derivatives.recording import Recording, scalar_result
from microgrid.engine import Value
from microgrid.ops import total
from microgrid.trees import Tree

Argnums = int | Sequence[int]

_UFUNC_REFUSALS = ("loop of ufunc does not support", "not supported for the input")
_BARE_ARRAY = (
    "NumPy does not ask microgrid about a plain list of Values, or np.array of one. "
    "Make it with mg.array or np.stack"
)


def resolve_argnums(argnums: Argnums, count: int) -> list[int]:
    """Return the positions that `argnums` names among `count` arguments, counted from the front."""
    named = (argnums,) if isinstance(argnums, int) else argnums
    found = []
    for i in named:
        if isinstance(i, int) and -count <= i < count:
            found.append(i % count)
    if not found or len(found) < len(named):
        raise TypeError(
            f"argnums={argnums!r} does not fit a call with {count} positional argument(s): "
            "pass what you differentiate by position"
        )
    return found


class Call(Recording):
    """One recorded call of `fn`, in which each number to differentiate by is a new Value.

    Those Values are the call's `sources`.
    """

    _given_values = False
    _all_scalar = True  # whether each differentiated argument is one number, and is named once

    def __init__(
        self,
        fn: Callable[..., Any],
        argnums: Argnums,
        arguments: Sequence[Any],
        named: dict[str, Any],
        has_aux: bool = False,
    ) -> None:
        self.is_several = not isinstance(argnums, int)
        self.has_aux = has_aux
        self._indices = resolve_argnums(argnums, len(arguments))
        self.sources: list[Value] = []
        self.trees: dict[int, Tree] = {}  # the sources again, in the form of each argument
        self.since = next_serial()
        self.result = guarded(self._run, fn, list(arguments), named)
        if has_aux:
            if not isinstance(self.result, tuple | list) or len(self.result) != 2:
                raise TypeError("with has_aux=True the function must return a pair (output, aux)")
            self.result, self._aux = self.result

    def _run(self, fn: Callable[..., Any], arguments: list[Any], named: dict[str, Any]) -> Any:
        """Return the result of `fn`, with new Values for the arguments that are differentiated."""
        for i in self._indices:
            if i in self.trees:
                self._all_scalar = False
            elif isinstance(given := arguments[i], (float, Value, int)):
                self.trees[i] = arguments[i] = self._source(given)
            else:
                self._all_scalar = False
                is_pythons = set(map(type, trees.leaves(given))) <= {float, int}
                self.trees[i] = trees.map_numbers(
                    partial(self._source, is_pythons=is_pythons), given
                )
                arguments[i] = trees.in_new_containers(self.trees[i])
        try:
            with Differentiating(self.sources):
                return fn(*arguments, **named)
        except TypeError as error:
            if any(words in str(error) for words in _UFUNC_REFUSALS):
                error.add_note(_BARE_ARRAY)
            raise
        finally:
            writes["grad"] += 1
            for source in self.sources:
                source.__class__ = Value
                source._grad = 0.0  # even if the function ran backward() and the root omits it

    def _source(self, x: Any, is_pythons: bool = True) -> Value:
        """Return a new Value for one number of an argument, and add it to `sources`.

        `is_pythons` says that the number came from Python's floats or ints, and not from NumPy.
        """
        if isinstance(x, Value):
            source = Value.__pos__(x)  # a node of its own, so that other uses of x do not count
            self._given_values = True
        else:
            source = (PythonArgument if is_pythons and type(x) in (float, int) else Argument)(x)
        self.sources.append(source)
        return source

    def is_tied(self, order: Sequence[Value]) -> bool:
        """Return whether results must stay Values, so that they can be differentiated again.

        They must if `order` has nodes from before the call, an argument held Values, or the
        compiler is tracing.
        """
        uses_older = bool(order) and order[0].serial < self.since
        return uses_older or self._given_values or tracer.get() is not None

    def order_behind(self, outputs: Sequence[Value]) -> list[Value]:
        """List the nodes that several outputs depend on, in topological order."""
        return self.order_of(Value.apply(total, outputs))[:-1]

    def slopes(self, as_values: bool) -> list[Any]:
        """Backpropagate from the function's result, and return the gradient of each source."""
        order, sources = self.order, self.sources
        if not as_values and (quick := unrolled.gradients(order, self.since, sources)) is not None:
            return quick
        slopes = chain_rule(edges_behind(order, sources, as_values), [self.root], [1.0], sources)
        return list(map(scalar_result, slopes)) if as_values else slopes

    def value_and_grad(self, as_values: bool) -> tuple[Any, Tree]:
        """Return the function's value and gradient, as Values or as plain numbers."""
        slopes, root = self.slopes(as_values), self.root
        value = root if as_values else root._data
        if self._all_scalar:
            return value, tuple(slopes) if self.is_several else slopes[0]
        return value, self.arrange(np.array(slopes, object if as_values else float))

    def arrange(self, entries: np.ndarray) -> Tree:
        """Return `entries` in the form of the differentiated argument, or a tuple for several.

        The last axis of `entries` has an entry for each source.
        """
        if not self.is_several:
            return trees.unflatten(self.trees[self._indices[0]], entries)
        parts = trees.unflatten(self.trees, entries)
        return tuple([parts[i] for i in self._indices])

    def aux(self, as_values: bool) -> Tree:
        """Return the function's auxiliary result, with its Values converted to plain numbers.

        They stay Values if `as_values` is true, or if they depend on Values from outside.
        """
        stays = self.is_tied(self.order_behind(trees.values_in(self._aux))) or as_values

        def converted(leaf: Any) -> Any:
            if isinstance(leaf, Truth):
                return bool(leaf)
            if stays or not (isinstance(leaf, Value | np.ndarray) and trees.values_in(leaf)):
                return leaf
            return leaf.data if isinstance(leaf, Value) else np.array(as_array(leaf).data)

        return trees.map_leaves(converted, self._aux)
