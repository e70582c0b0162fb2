"""Activation functions: reading the user's choice, and applying it to Values or to arrays."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.compiler import Compiled
from microgrid.derivatives import gate
from microgrid.engine import Value
from microgrid.operation import NUMBER, DomainError, Op

Activation = str | Callable[[Value], Value | float] | None

RECTIFIERS = ("relu", "leaky_relu", "prelu", "elu", "swish", "softplus")
NAMES = (*RECTIFIERS, "sigmoid", "tanh", "sign")
RANGES = {"sigmoid": (0, 1), "tanh": (-1, 1), "relu": (0, math.inf), "softplus": (0, math.inf)}
INITIAL_SLOPE = 0.25  # of a PReLU


def sign(z: Value | np.ndarray) -> Any:
    """Return the perceptron's activation of z: 1 above 0, and −1 at 0 or below."""
    return ops.sign(ops.sign(z) - 0.5)


def standard(activation: Activation | bool) -> Activation:
    """Check a user's activation. Return a built-in one's name, None for none, or the function.

    True means "relu" and False means None, as with micrograd's `nonlin`.
    """
    if isinstance(activation, bool):  # micrograd's `nonlin`
        return "relu" if activation else None
    if isinstance(activation, str):
        key = re.sub("[-_ ]", "", activation.lower())
        spellings: dict[str, str | None] = {name.replace("_", ""): name for name in NAMES}
        spellings |= {"logistic": "sigmoid", "linear": None, "identity": None, "none": None}
        if key in spellings:
            return spellings[key]
        hint = " (the cross-entropy loss applies softmax itself)" if key == "softmax" else ""
        raise ValueError(
            f"there is no activation {activation!r}{hint}. "
            f"Use one of {', '.join(NAMES)}, a function of a Value, or None"
        )
    if activation is not None and not callable(activation):
        raise TypeError(f"an activation is a name, a function or None, not {activation!r:.60}")
    for name in NAMES:
        if name not in ("prelu", "sign") and activation in (ops.TABLE[name], getattr(Value, name)):
            return name
    return activation


def name_of(activation: Activation) -> str:
    """Return the name to show for an activation: "" for none, and "f" for a lambda."""
    if not callable(activation):
        return activation or ""
    name = activation.name if isinstance(activation, Op) else getattr(activation, "__name__", "f")
    return name.replace("<lambda>", "f")


def initial_spread(activation: Activation, nin: int, nout: int) -> float:
    """Return the standard deviation of new weights: He's for rectifiers, otherwise Xavier's."""
    return math.sqrt(2 / nin if activation in RECTIFIERS else 2 / (nin + nout))


def on_values(activation: Activation) -> Callable[..., Value]:
    """Return an activation as a function on Values, from z (and a PReLU's slope) to a."""
    if activation is None:
        return lambda z: z
    if activation == "sign":
        return gate(sign)
    if isinstance(activation, str):
        method: Callable[..., Value] = getattr(Value, activation.replace("prelu", "leaky_relu"))
        return method
    return functools.partial(_new_node, activation)


def _new_node(function: Callable[[Value], Value | float], z: Value) -> Value:
    """Apply a user's activation to z, and return its result as a new node."""
    a = function(z)
    if isinstance(a, Value):
        return a if a.serial > z.serial else +a  # z itself, say, is no output of its own
    if isinstance(a, NUMBER):
        return Value(a)
    raise TypeError(f"the activation {name_of(function)} must return one Value, not {a!r:.60}")


def output_range(activation: Activation) -> tuple[float, float]:
    """Return the bounds of an activation's output. They are infinite unless known."""
    return RANGES.get(str(activation), (-math.inf, math.inf))


def squashes(activation: Activation) -> bool:
    """Test whether an activation is bounded, as sigmoid and tanh are."""
    try:
        return not any(abs(on_values(activation)(Value(z)).data) > 2 for z in (-1e9, -50, 50, 1e9))
    except ArithmeticError:
        return False


def centre(activation: Activation) -> float:
    """Return the output that separates low from high: f(0) for a bounded activation, else 0."""
    return on_values(activation)(Value(0.0)).data if squashes(activation) else 0.0


# An activation for a whole layer. It takes z, with a row for each neuron and a column for each
# sample, a PReLU's slopes (or nothing), and whether local gradients are wanted. It returns a and
# the local gradients.
OnArrays = Callable[[np.ndarray, Sequence[np.ndarray], bool], tuple[np.ndarray, Sequence[Any]]]


def _op_on_arrays(op: Op, function: Callable[..., Any]) -> OnArrays:
    """Return a function (z, slopes, for_backward) → (a, local gradients) for a whole layer.

    `function` computes a, and `op` gives the local gradients, which are () unless `for_backward`.
    """
    constants = tuple(op.defaults.values())

    def apply(z: np.ndarray, slopes: Sequence[np.ndarray], for_backward: bool) -> Any:
        operands = slopes or constants
        a = function(z, *operands)
        return a, op.partials(a, z, *operands) if for_backward else ()

    return apply


class UserActivation:
    """An activation that the user wrote on Values, compiled to run on a whole layer."""

    trial = ([0.5],)  # a batch to trace it on

    def __init__(self, function: Callable[[Value], Value | float]) -> None:
        self.compiled = Compiled(function, volatile=())

    def __call__(self, z: np.ndarray, *_: object) -> tuple[np.ndarray, Sequence[Any]]:
        try:
            a, local = self.compiled.batch(z.ravel())
        except DomainError:  # repeat a neuron at a time, so that the error names the sample's row
            a, local = map(np.array, zip(*map(self.compiled.batch, z)))
        return a.reshape(z.shape), (local.reshape(z.shape),)


def on_arrays(activation: Activation) -> OnArrays | None:
    """Return an activation as a function on a whole layer's array, or None for no activation."""
    if activation is None:
        return None
    if isinstance(activation, str):
        op = ops.TABLE[activation.replace("prelu", "leaky_relu")]
        return _op_on_arrays(op, sign if op is ops.sign else op.array or op.value)
    if isinstance(activation, Op):
        # The op itself checks its domain; transposed, its errors name (sample, neuron).
        return _op_on_arrays(activation, lambda z, *rest: activation(z.T, *rest).T)
    return UserActivation(activation)
