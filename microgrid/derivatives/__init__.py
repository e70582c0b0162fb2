"""Functions that return derivatives, as in JAX: `grad` and its family. Also `gate`.

They leave every `.grad` as it was. When the ops' rules run on Values in place of floats, they build
a graph of the derivative, which is how these functions nest.
"""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

from microgrid import trees
from microgrid.core.blocks import Block, Entries, entries_of
from microgrid.core.differentiating import is_differentiated
from microgrid.derivatives.call import Argnums, Call
from microgrid.derivatives.linear import Linearization
from microgrid.derivatives.recording import Recording
from microgrid.engine import Value
from microgrid.operation import Op
from microgrid.trees import Tree

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Function = Callable[..., Any]


def value_and_grad(
    fn: Function, argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Make a function that returns both the value of `fn` and its gradient.

    The arguments are those of `grad`. With `has_aux`, the new function returns `((value, aux),
    gradient)`.

    >>> value_and_grad(lambda x, y: x * y * y, argnums=(0, 1))(2, 3)
    (18.0, (9.0, 12.0))
    """
    return _differentiated(fn, argnums, has_aux, with_value=True)


def _differentiated(fn: Function, argnums: Argnums, has_aux: bool, with_value: bool) -> Function:
    """Make the function that `grad` returns, or with `with_value` that of `value_and_grad`."""
    if not callable(fn):
        raise TypeError(
            f"grad takes a function and gives its derivative, as in grad(f)(x), not a "
            f"{type(fn).__name__}. For a Value that is already computed, call its backward()"
        )

    def evaluate(*arguments: Any, **named: Any) -> Any:
        call = Call(fn, argnums, arguments, named, has_aux)
        as_values = call.is_tied(call.order)
        value, gradient = call.value_and_grad(as_values)
        if not has_aux:
            return (value, gradient) if with_value else gradient
        aux = call.aux(as_values)
        return ((value, aux), gradient) if with_value else (gradient, aux)

    return evaluate


def numeric_value_and_grad(fn: Function, argnums: Argnums = 0) -> Callable[..., tuple[Any, Any]]:
    """Make a function like `value_and_grad`'s, whose results are always plain numbers."""
    return lambda *arguments, **named: Call(fn, argnums, arguments, named).value_and_grad(False)


def grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that takes the same arguments as `fn`, and returns its gradient.

    The gradient has the form of the argument: a number, an array, or a dict or tuple of them. It
    holds plain numbers, unless `fn` is given or uses Values from outside; then it holds Values,
    which can be differentiated again.

    Args:
        fn: A function that returns one number.
        argnums: The position of the argument to differentiate by. A tuple of positions gives a
            tuple of gradients.
        has_aux: If true, `fn` returns `(value, aux)`, and the new function `(gradient, aux)`.

    >>> grad(grad(lambda x: x**3))(2)
    12.0
    >>> grad(lambda p: p["w"][0] * p["b"])({"w": [2, 3], "b": 5})
    {'w': array([5., 0.]), 'b': 2.0}
    """
    return _differentiated(fn, argnums, has_aux, with_value=False)


def jvp(
    fn: Function, primals: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool = False
) -> tuple[Any, ...]:
    """Return `fn(*primals)` and its tangent: a Jacobian-vector product, by forward mode.

    Args:
        fn: The function to differentiate. It may have several outputs.
        primals: A tuple of the arguments of `fn`.
        tangents: A tuple that says how fast each argument moves, in the argument's form.
        has_aux: If true, `fn` returns `(output, aux)`, and `aux` is a third result.

    >>> jvp(lambda x, y: x * y, (2, 3), (1, 0))
    (6.0, 3.0)
    """
    both_are_sequences = isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)
    if not both_are_sequences or len(primals) != len(tangents):
        raise TypeError(
            "jvp takes a tuple of the function's arguments and a tuple with a tangent for each, "
            "as in jvp(f, (x,), (1.0,))"
        )
    call = Call(fn, range(len(primals)), primals, {}, has_aux)
    linear = Linearization(call, call.result)
    return _with_aux(linear, linear.value(), linear.jvp(tangents))


def vjp(fn: Function, *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `fn(*primals)` and its backward pass, which computes vector-Jacobian products.

    The backward pass is a function. It takes an upstream gradient in the form of the output, and
    returns a tuple with a gradient for each of `primals`. With `has_aux`, `fn` returns `(output,
    aux)`, and `aux` is a third result.

    >>> output, backward = vjp(lambda x, y: x * y, 2, 3)
    >>> output, backward(10)
    (6.0, (30.0, 20.0))
    """
    call = Call(fn, range(len(primals)), primals, {}, has_aux)
    linear = Linearization(call, call.result)
    return _with_aux(linear, linear.value(), linear.vjp)


def _with_aux(linear: Linearization, *results: Any) -> tuple[Any, ...]:
    """Return the results, followed by the function's auxiliary result if it has one."""
    return (*results, linear.call.aux(linear.as_values)) if linear.call.has_aux else results


def jacobian(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns the Jacobian of `fn`: ∂output/∂argument, indexed output first.

    `fn` may have several outputs; `argnums` and `has_aux` are as for `grad`. It runs forward mode
    if there are fewer inputs than outputs, and reverse mode otherwise.

    >>> jacobian(lambda p: [p[0] * p[1], p[0] + p[1]])([2, 3]).tolist()
    [[3.0, 2.0], [1.0, 1.0]]
    """
    return _jacobian_of(fn, argnums, has_aux, lambda call: Linearization(call, call.result))


def hessian(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns the second derivatives of `fn`.

    `argnums` and `has_aux` are as for `grad`. Several `argnums` give a block for each pair of
    arguments. If `fn` has several outputs, the first index picks the output.

    >>> hessian(lambda p: p[0] ** 2 * p[1])([3, 5]).tolist()
    [[10.0, 6.0], [6.0, 0.0]]
    """
    return _jacobian_of(fn, argnums, has_aux, _linearize_derivative)


def _linearize_derivative(call: Call) -> Linearization:
    """Return the derivative of a call's gradient, or of its Jacobian if it has several outputs."""
    if len(trees.numbers_in(call.result)) > 1:
        first = Linearization(call, call.result, as_values=True)
        return Linearization(call, first.jacobian(), first.is_tied)
    _, gradient = call.value_and_grad(as_values=True)
    return Linearization(call, gradient, call.is_tied(call.order))


def _jacobian_of(
    fn: Function, argnums: Argnums, has_aux: bool, linearize: Callable[[Call], Linearization]
) -> Function:
    """Make a function that calls `fn`, and returns the Jacobian that `linearize` gives."""

    def evaluate(*arguments: Any, **named: Any) -> Any:
        linear = linearize(Call(fn, argnums, arguments, named, has_aux))
        return _with_aux(linear, linear.jacobian()) if has_aux else linear.jacobian()

    return evaluate


class Gate(Op):
    """The op of one call of a `gate`, which holds that call's output and local gradients.

    `inside` is the node that the function returned, so that a view can open the gate.
    """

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
    """Decorate a function of Values so that each call is one node, with overall local gradients.

    Pictures and steps show the call as one box, named after the function, which they can open.
    Values and gradients are unchanged.

    >>> square = gate(lambda x: x * x)
    >>> square(Value(3.0)).local_grads
    (6.0,)
    """
    name = fn.name if isinstance(fn, Op) else getattr(fn, "__name__", "gate")
    name = name.replace("<lambda>", "gate")

    @functools.wraps(fn)
    def folded(*arguments: Arguments.args, **named: Arguments.kwargs) -> Any:
        given = list(map(entries_of, (*arguments, *named.values())))
        with Block("gate", name, given) as block:
            call = Recording(lambda: fn(*arguments, **named))
            result = trees.map_leaves(  # an array stays as it is
                lambda x: _fold(x, name, given, call) if isinstance(x, Value) else x, call.result
            )
        block.give(entries_of(result))
        return result

    return folded


def _fold(result: Value, name: str, arguments: Iterable[Entries | None], call: Recording) -> Value:
    """Return one node for a gate's result, whose inputs are the outside nodes that it depends on.

    Under `grad` and its family, the result is returned as it is.
    """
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
    flat = all(grads.get(x) != 0 for x in inputs)
    node = Value.apply(Gate(name, result.data, local_grads, flat, result), inputs)
    if call.is_new(result):
        node.label = result.label
    return node
