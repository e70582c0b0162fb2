"""The losses of one sample, on Values. They are made of ordinary ops, so they draw and step.

Plain numbers work too. Logarithms are natural.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from microgrid import functions, ops
from microgrid.arrays import as_array, operations
from microgrid.arrays.values import ValueList, is_array_of_values
from microgrid.core.blocks import Arguments, recorded
from microgrid.core.node import snapshot
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.functions import dot
from microgrid.nn.labels import Label
from microgrid.nn.loss_arguments import (
    as_class_index,
    as_distribution,
    as_vector,
    is_single,
    is_traced,
    listed,
    of_class,
    one_hot,
    require,
)
from microgrid.nn.structure import weights_of
from microgrid.operation import where
from microgrid.optim.parameters import flattened

Scalar: TypeAlias = Value | float
Scalars: TypeAlias = Iterable[Scalar] | Scalar  # one for each output
Target: TypeAlias = Scalars | Label

# While `fit` tries out a user's loss, each built-in one tells this its name, scores and target.
Listener: TypeAlias = Callable[[str, list[Any], object], None]
listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


class ByClass(ValueList):
    """A list with an entry for each class, indexed by a `Label` or a class index, traced or not."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Label):
            index = index.class_index
        if isinstance(index, Value | float):
            return of_class(list(self), index)
        return super().__getitem__(index)


def _takes_labels(loss: Callable[Arguments, Scalar]) -> Callable[Arguments, Scalar]:
    """Decorate a loss to record each call as a block, unless its target is a `Label`.

    A block would read the label itself, and `fit` would then need a trace for each class.
    """
    with_block = recorded("loss")(loss)

    @functools.wraps(loss)
    def run(*given: Arguments.args, **named: Arguments.kwargs) -> Scalar:
        has_label = Label in map(type, (*given, *named.values()))
        return (loss if has_label else with_block)(*given, **named)

    return run


def softmax(scores: Iterable[Scalar], axis: int = -1) -> Any:
    """Turn scores into probabilities: exp(sⱼ) / Σ exp(s).

    `scores` are Values or numbers. A list gives a list. An Array or a matrix gives the same
    kind, normalised along `axis`. The largest score is subtracted first, so nothing overflows.

    >>> [round(p, 3) for p in softmax([10, 9, 9])]
    [0.576, 0.212, 0.212]
    """
    given = np.asarray(scores if isinstance(scores, np.ndarray) else listed(scores), object)
    p = operations.map_lanes("softmax", _probabilities, given, axis)
    if given.ndim == 1 and not is_array_of_values(scores):
        return ByClass(p)
    return as_array(p) if any(isinstance(x, Value) for x in p.flat) else p.astype(float)


def _probabilities(scores: list[Scalar]) -> list[Scalar]:
    powers = _powers(_shifted(_scores("cross_entropy", scores)))
    total = functions.sum(powers)
    return [power / total for power in powers]


@_takes_labels
def cross_entropy(scores: Scalars, target: Target) -> Scalar:
    """Return the softmax cross-entropy loss, −Σ pⱼ log softmax(s)ⱼ.

    `scores` are raw scores, not probabilities. `target` is the index of the right class, or a
    distribution p. A matrix of scores has a row for each sample and takes a target for each. It
    gives the mean of their losses.

    >>> cross_entropy([Value(1000), Value(0)], 1).data
    1000.0
    >>> cross_entropy([[1000, 0], [1000, 0]], [1, 0])
    500.0
    """
    rows = listed(scores)
    if not rows or is_single(rows[0]):
        return _cross_entropy(rows, target)
    if is_single(target) or len(targets := listed(target)) != len(rows):
        raise ValueError(
            f"these scores have {len(rows)} row(s), one for each sample: give a target for each"
        )
    return _total(list(map(_cross_entropy, rows, targets))) / len(rows)


def _cross_entropy(scores: Scalars, target: Target) -> Scalar:
    """Return the cross-entropy loss of one sample."""
    scores = _scores("cross_entropy", scores, target)
    if isinstance(target, Label):
        target = target.class_index
    if len(scores) == 1:
        raise ValueError(
            "cross_entropy needs a score for each class, and on one score it is always 0. "
            "Use binary_cross_entropy, or squared_error for regression"
        )
    shifted = _shifted(scores)
    log_total: Scalar = ops.log(functions.sum(_powers(shifted)))
    if is_single(target):
        return log_total - of_class(shifted, target)  # type: ignore[no-any-return]
    p = as_distribution(target, len(scores))
    kept = [(share, s) for share, s in zip(p, shifted) if isinstance(share, Value) or share != 0]
    return _total([share * (log_total - s) for share, s in kept])


@_takes_labels
def hinge(scores: Scalars, target: Target) -> Scalar:
    """Return the hinge loss of a support vector machine, Σⱼ≠ᵧ max(0, sⱼ − sᵧ + 1).

    `target` is the index y of the right class, or a one-hot row. For a single score it is −1 or
    1, and the loss is max(0, 1 − ys).

    >>> hinge([10, 9, 9], 0), hinge([1, 3, -2], 0)
    (0.0, 3.0)
    """
    scores = _scores("hinge", scores, target)
    if isinstance(target, Label):
        target = target.class_index if len(scores) > 1 else 2 * target.class_index - 1
    if len(scores) == 1:
        (y,) = as_vector(target, 1)
        require(abs(y) == 1, "hinge on one score needs a target of −1 or 1, not {!r}", y)
        margin: Scalar = 1 - y * scores[0]
        return ops.relu(margin)
    if is_traced(target) or not is_single(target):
        p = one_hot(target, len(scores)) if is_single(target) else as_vector(target, len(scores))
        is_one_hot = (functions.sum(abs(y * (1 - y)) for y in p) == 0) & (functions.sum(p) == 1)
        require(is_one_hot, "hinge needs a row of 0s and 1s with a single 1, not {}", p)
        right = dot(p, scores)
        return _total([(1 - share) * ops.relu(s - right + 1) for share, s in zip(p, scores)])
    right = scores.pop(as_class_index(target, len(scores)))
    total: Scalar = functions.sum(ops.relu(s - right + 1) for s in scores)
    return total


@_takes_labels
def binary_cross_entropy(score: Scalars, target: Target) -> Scalar:
    """Return the logistic loss, −y log σ(s) − (1 − y) log(1 − σ(s)).

    `score` is the raw score s, before any sigmoid, and `target` is a y from 0 to 1. With several
    scores and targets, their losses are summed.

    >>> binary_cross_entropy(-1000, 1)
    1000.0
    """
    terms = []
    for s, y in _pairs("binary_cross_entropy", score, target):
        require((y >= 0) & (y <= 1), "binary_cross_entropy needs a target from 0 to 1, not {!r}", y)
        if isinstance(y, Value) or 0 < y < 1:
            terms.append(y * ops.softplus(-s) + (1 - y) * ops.softplus(s))
        else:
            terms.append(ops.softplus(-s if y else s))
    return _total(terms)


@_takes_labels
def squared_error(prediction: Scalars, target: Target) -> Scalar:
    """Return half the squared error, ½ Σ (ŷ − y)², whose gradient is ŷ − y.

    `prediction` and `target` are each one number, or have the same shape.

    >>> squared_error([1, 2], [0, 5])
    5.0
    """
    pairs = _pairs("squared_error", prediction, target)
    return 0.5 * _total([ops.power(output - y, 2.0) for output, y in pairs])


@recorded("loss")
def entropy(p: Iterable[Scalar]) -> Scalar:
    """Return the entropy of a distribution p, −Σ pⱼ log pⱼ, where 0 log 0 is 0.

    >>> entropy([0.5, 0.5]) == math.log(2)
    True
    """
    p = as_distribution(p)
    return 0 - _total([share * _log_where(share, share) for share in p])


@recorded("loss")
def kl_divergence(p: Iterable[Scalar], q: Iterable[Scalar]) -> Scalar:
    """Return the Kullback–Leibler divergence of two distributions, Σ pⱼ (log pⱼ − log qⱼ).

    It is infinite if q rules out something that p allows.

    >>> kl_divergence([1, 0], [0.5, 0.5]) == math.log(2)
    True
    """
    p = as_distribution(p)
    pairs = zip(p, as_distribution(q, len(p)))
    return _total([a * (_log_where(a, a) - _log_where(a, b)) for a, b in pairs])


@recorded("loss")
def l2(weights: Any, strength: Scalar = 1.0) -> Scalar:
    """Return the L2 penalty ½λ Σ w², where λ is `strength`.

    `weights` is a list of Values, numbers or Arrays, or else a model. A model's weights are its
    parameters, except the biases and slopes of its Neurons.

    >>> l2([3, 4], 0.1)
    1.25
    """
    is_model = hasattr(weights, "parameters")
    weights = as_vector(weights_of(weights) if is_model else flattened(listed(weights)))
    squares = dot(weights, weights)
    return 0.5 * strength * (squares.named("‖w‖²") if isinstance(squares, Value) else squares)


def _shifted(scores: Sequence[Any]) -> list[Scalar]:
    """Subtract the largest score from each. Softmax is unchanged, and exp cannot overflow."""
    # Any shift would do, so no gradient flows through it.
    if tracer.get() and any(map(is_traced, scores)):
        largest = functools.reduce(ops.maximum, scores).detach()
    else:
        largest = max(snapshot(scores)[1])
    return [s - largest for s in scores]


def _powers(scores: Sequence[Scalar]) -> list[Scalar]:
    return [s.exp() if type(s) is Value else ops.exp(s) for s in scores]  # the method is quicker


def _log_where(weight: Any, x: Any) -> Any:
    """Return log x, or 0 where `weight` is 0 or so small that the slope of log would overflow."""

    def log() -> Any:
        return where(x == 0, lambda: 0 * x - math.inf, lambda: ops.log(x))

    return where(abs(weight) < ops.SMALLEST, 0.0, log)


def _total(terms: Sequence[Scalar]) -> Scalar:
    """Return the sum of the terms, without adding a node if there is only one."""
    return terms[0] if len(terms) == 1 else functions.sum(terms)


def _scores(loss: str, scores: Scalars, target: object = None) -> list[Any]:
    """Return the scores as a list of Values and floats, and tell any `listener` of the call."""
    entries = as_vector(scores)
    if tell := listener.get():
        tell(loss, entries, target)
    return entries


def _pairs(loss: str, outputs: Any, target: Any) -> Iterable[tuple[Any, Any]]:
    """Return each output with its target, for a loss that is a sum over the outputs."""
    if getattr(outputs, "ndim", 1) > 1:
        if np.shape(target) != outputs.shape:
            raise ValueError(
                f"outputs of shape {outputs.shape} need targets of that shape, "
                f"not {np.shape(target)}"
            )
        outputs, target = outputs.ravel(), np.ravel(target)
    outputs = _scores(loss, outputs, target)
    if isinstance(target, Label):
        if len(outputs) > 1:
            target = one_hot(target.class_index, len(outputs))
        else:
            target = target.number if loss == "squared_error" else target.class_index
    return zip(outputs, as_vector(target, len(outputs)))
