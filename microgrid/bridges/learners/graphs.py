"""A learner's graph as Values, with a mark where their gradients part from the right ones.

Engines name their ops in many ways, or not at all. So each node's op is one that gives its number
from those of its inputs, and what else the node holds only decides between several that do.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from math import isclose
from typing import Any

from microgrid import ops
from microgrid.bridges.learners.running import right_ops
from microgrid.bridges.translation import Translation
from microgrid.engine import Value, backpropagate
from microgrid.foreign import contents, gradient, graph_of, is_close, is_node, is_number
from microgrid.operation import MATH_ERRORS, Op

_BINARY = ops.add, ops.mul, ops.sub, ops.div, ops.power
_EXPONENTS = 2, -1, 0.5, 3, -2, -0.5, 4, -3, 1.5, 1, 0  # for a node that does not hold its own
_WORDS = {"+": "add", "*": "mul", "-": "sub", "/": "div", "truediv": "div", "**": "pow"}


def from_learner(given: Any) -> Translation | None:
    """Rebuild the graph behind a learner's output, or a list of outputs, from Values.

    Return None if `given` is not a learner's nodes. The Values keep the learner's gradients, and
    for a single output the first wrong one is marked.
    """
    outputs = given if isinstance(given, list | tuple) else [given]
    if not (outputs and all(map(is_node, outputs))):
        return None
    values: dict[int, Value] = {}
    functions: Callable[[Any], dict[str, Op]] = cache(right_ops)
    for node, inputs in graph_of(outputs):
        operands = [values[id(x)] for x in inputs]
        value = (
            _remade(node, operands, functions(type(node)).values()) if inputs else Value(node.data)
        )
        label = getattr(node, "label", None) or getattr(node, "name", None)
        value.label = label if isinstance(label, str) else None
        value.grad = gradient(node)
        values[id(node)] = value

    if not any(x.op for x in values.values()):
        raise ValueError(
            "this node holds no inputs, so there is no graph to show. Pass the output of an op, "
            "and let each node keep the nodes that it was made from, as in _prev"
        )

    def counterpart(thing: Any, depth: int = 2) -> Any:
        if depth and type(thing) in (list, tuple):
            return type(thing)(counterpart(x, depth - 1) for x in thing)
        return values.get(id(thing), thing)

    has_run = any(x.grad for x in values.values())
    marks = _first_wrong([*values.values()]) if has_run and len(outputs) == 1 else {}
    return Translation(counterpart(outputs), counterpart, has_run, marks)


def _remade(node: Any, inputs: list[Value], functions: Iterable[Op]) -> Value:
    held = list(contents(node))
    numbers = sorted(float(x) for x in held if is_number(x))
    text = " ".join(x for x in held if isinstance(x, str)).lower()
    words = {_WORDS.get(x, x) for x in re.findall(r"[a-z]+|\*\*|\S", text)}

    def evidence(value: Any) -> tuple[bool, ...]:
        """Score a candidate Value by how well it matches the learner's node.

        The tests, in order: op name, constants, local gradients, and the gradients of the inputs.
        """
        is_named, slopes = value.op.name in words, backpropagate([value])
        local = sorted(value.local_grads)
        return (
            is_named,
            is_named and all(x in numbers for x in value.operands if is_number(x)),
            len(local) == len(numbers) and all(map(is_close, local, numbers)),
            all(is_close(slopes.get(x, 0) * gradient(node), x.grad) for x in inputs),
        )

    fits: list[Value] = []
    for op, *operands in _candidates(inputs, functions, numbers):
        with suppress(*MATH_ERRORS):
            if isclose((value := op(*operands)).data, node.data, rel_tol=1e-5, abs_tol=1e-7):
                fits.append(value)
    if not fits:
        raise ValueError(
            f"no op that microgrid knows gives {node.data} from {[x.data for x in inputs]}. Has a "
            ".data changed since the forward pass? If not, mg.check_engine finds a wrong value"
        )
    return max(fits, key=evidence)


def _candidates(
    inputs: list[Value], functions: Iterable[Op], numbers: list[float]
) -> Iterator[Sequence[Any]]:
    """Yield each (op, *operands) that might have made a node from `inputs`, likeliest first.

    Engines may keep inputs in a set, so both orders are tried, and a lone input is tried twice
    over, in each of `functions`, and with each constant in `numbers`.
    """
    a, b = inputs[0], inputs[-1]
    if len(inputs) > 2:
        yield ops.total, *inputs
    elif a is not b:
        for op in (*_BINARY, ops.maximum, ops.minimum):
            yield from [(op, a, b), (op, b, a)]
    else:
        yield from ((op, a) for op in functions)
        yield from ((op, a, a) for op in _BINARY[:-1])
        yield from ((ops.power, a, n) for n in _EXPONENTS)
        yield ops.neg, a
        for op in _BINARY:
            for number in numbers:
                yield from [(op, a, number), (op, number, a)]


def _first_wrong(order: list[Value]) -> dict[Value, tuple[str, str]]:
    """Find the first node, from the output back, whose `.grad` differs from the true gradient.

    Return {node: (short flag, longer note)} for the picture, or {} if all are right.
    """
    right = dict.fromkeys(order, 0.0) | backpropagate(order)
    only_leaves = not any(x.grad for x in order if x.op)  # as PyTorch keeps them
    for node in reversed(order):
        if not ((only_leaves and node.op) or is_close(node.grad, right[node])):
            yours, correct = (f"{x:z.4g}".replace("-", "−") for x in (node.grad, right[node]))
            uses = " and ".join({x.op.symbol: None for x in order if x.op and node in x.inputs})
            note = (
                f"From the output back, your gradients first go wrong at {{}}, which has {yours} "
                f"from {uses or 'the seed'}. mg.check_engine looks for the cause."
            )
            return {node: (f"yours is {yours}, not {correct}", note)}
    return {}
