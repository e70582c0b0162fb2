"""Using a loss that the user wrote on Values in `fit` and `backprop`.

The loss is tried on made-up outputs, to learn what targets it expects and how to classify by it.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from microgrid.compiler import Compiled
from microgrid.derivatives.recording import scalar_result
from microgrid.engine import Value
from microgrid.nn import activations, losses
from microgrid.nn.activations import Activation
from microgrid.nn.data import some
from microgrid.nn.labels import Label, LabelReading
from microgrid.training.batch_losses import BY_NAME, BatchLoss

LossFunction: TypeAlias = Callable[[Any, Any], Value | float]

MISUSE = (TypeError, ValueError, LookupError, AttributeError)  # from a target of the wrong kind
FEW_CLASSES = 10  # enough for a trial; trying all would cost the square of their number
# How far from a threshold the loss is tried: above it, and then below.
OFFSETS = np.outer([1, -1], [0.1, 0.25, 0.45, 1.5, 4]).ravel()


class UserLoss(BatchLoss):
    """A user's loss of one sample, compiled to run on a whole batch.

    If there are `classes`, y holds the index of each sample's class, and otherwise numbers.
    `examples` are entries of y to trace the loss on. A loss that does not fit the model is refused.
    """

    def __init__(
        self,
        function: Any,
        outputs: int,
        output: Activation,
        classes: Sequence[Any],
        examples: np.ndarray,
    ) -> None:
        self.function, self.outputs, self.classes = function, outputs, classes
        self.shape = examples.shape[1:]
        self.wrapped: set[BatchLoss] = set()  # the built-in losses that it hands the outputs to
        self.given_target: set[BatchLoss] = set()  # those that get the target too, as it is
        self.scores = np.linspace(0.2, 0.7, outputs)  # valid as probabilities too
        target_of: Callable[[Any], object] = self._choose_targets() if classes else _as_numbers
        self.of_sample = lambda scores, target: function(_as_output(scores), target_of(target))
        self.compiled = Compiled(self.of_sample, volatile=())
        self.trial = np.tile(self.scores, (len(examples), 1)), examples
        self._error([target_of(examples[0].tolist())])  # to note the built-in losses it calls
        self.is_binary = any(loss.is_binary for loss in self.given_target)
        self.compiled.survey(*self.trial)
        for loss in self.wrapped:
            loss.check_model(outputs, output)
        if outputs == 1 and classes:
            self._require_two_sides()

    def __call__(self, s: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        each, gradient = self.compiled.batch(s.T, y.T if self.shape else y[0])
        return float(each.sum()), gradient.T

    def check_targets(self, y: np.ndarray, outputs: int, name: str) -> None:
        for loss in self.given_target:
            loss.check_targets(y, outputs, name)

    def check_reach(self, low: float, high: float, output: Activation) -> None:
        """Raise a ValueError if the loss is a distance, and the output cannot reach y."""
        below, at, above = self._along(high + np.array([-0.1, 0, 0.1]), 1 if self.classes else high)
        if at < below and at < above:  # the loss is least at the target, as a distance is
            BY_NAME["squared_error"].check_reach(low, high, output)

    def threshold(self, low: float, high: float, output: Activation) -> float:
        """Find the output about which the two classes' losses mirror each other, or return NaN."""
        first, second = (0, 1) if self.classes else (low, high)
        floor, ceiling = activations.output_range(output)
        exact, weighted = set(), set()
        candidates = {activations.centre(output), (low + high) / 2, 0.5}
        for point in (point for point in candidates if floor < point < ceiling):
            of_low = self._along(point - OFFSETS, first)
            of_high = self._along(point + OFFSETS, second)
            right_side, wrong_side = np.split(of_high, 2)
            if (right_side < wrong_side).any() and not (right_side > wrong_side).any():
                defined = np.isfinite(of_low + of_high)
                of_low, of_high = of_low[defined], of_high[defined]
                if np.allclose(of_low, of_high, atol=0):
                    exact.add(point)
                elif of_low.any() and np.allclose(_unit(of_low), _unit(of_high), atol=0):
                    weighted.add(point)
        of_built_ins = {loss.threshold(low, high, output) for loss in self.given_target}
        found = exact or weighted or of_built_ins
        return found.pop() if len(found) == 1 else math.nan

    def threshold_of_several(self) -> float | None:
        """Return None if the loss is lowest when the right class has the largest output, or NaN."""
        if self.given_target:
            return None
        one_hot = np.eye(min(len(self.classes) or self.outputs, FEW_CLASSES), self.outputs)
        scores, targets = 0.1 + 0.8 * one_hot, one_hot.argmax(1) if self.classes else one_hot
        right, *wrong = (self._at(np.roll(scores, shift, 1), targets) for shift in (0, 1, -1))
        gains = np.array(wrong) - right
        return None if gains.min() >= 0 and gains.any() else math.nan

    def _require_two_sides(self) -> None:
        """Raise a ValueError unless the loss pulls the two labels towards different outputs.

        This catches labels that it was not written for, such as 0 and 1 in relu(1 − ys).
        """
        sizes = np.array([0.01, 0.5, 0.99, 3, 30, 1e3, 1e9])
        scores, slopes = np.concatenate([-sizes[::-1], sizes]), []
        for index in (0, 1):
            curve = self._along(scores, index)
            slopes.append(set(np.sign(np.diff(curve[np.isfinite(curve)]))))
        is_one_way = (slopes[0] | slopes[1]) - {0} in ({-1}, {1})
        if is_one_way or {0} in slopes:
            raise ValueError(
                f"this loss does not draw the labels {some(self.classes)} to different outputs, so "
                "it cannot tell them apart. It gets them as they are in y: give y the labels that "
                "it was written for, such as 0 and 1, or −1 and 1"
            )

    def _choose_targets(self) -> Callable[[Any], Any]:
        """Return a function from a class's index to the target that the user's loss is given."""
        classes, indices = self.classes, range(len(self.classes))
        reading = LabelReading(classes)
        if reading.is_numeric and (self.outputs == 1 or tuple(classes) == tuple(indices)):
            plain = _plain_numbers(classes)
            if not self._error(map(plain, indices[:FEW_CLASSES])):
                return plain
        if self._error([Label(reading, Value(0))]):  # it does more than find the label's class
            reading.by_index = self._means_index()
        return lambda index: Label(reading, index)

    def _means_index(self) -> bool:
        """Try the loss, and return whether its target means the class index, and not the label.

        Raise a ValueError if it could mean either, and the two differ.
        """
        indices = range(len(self.classes))
        by_label, by_index = (LabelReading(self.classes, way, set()) for way in (False, True))
        error = self._error([Label(by_label, index) for index in indices])
        if by_label.notes <= {"found"}:  # no use told the two readings apart
            if error:
                raise error
            return False
        index_error = self._error([Label(by_index, index) for index in indices])
        ambiguity = (
            "this loss compares or indexes with its target, which could mean the label "
            f"({some(self.classes)}) or the index of its class ({some(indices)}). "
            "Say which: write target.label or target.class_index there"
        )
        if error and index_error:
            raise ValueError(f"{ambiguity}. As the label, it gave {error!r}") from error
        if index_error:
            return False
        if error and "comparison" not in by_index.notes:  # a comparison might mean the label
            return True
        if not error and by_label.is_text:
            return "found" in by_index.notes - by_label.notes
        if error or self.outputs > 1:
            raise ValueError(ambiguity)
        return False

    def _error(self, targets: Iterable[object]) -> Exception | None:
        """Try the loss on made-up outputs and each target. Return the first `MISUSE`, or None.

        The built-in losses that it gives those outputs go in `wrapped`, and in `given_target` if
        they get the target too.
        """
        outputs = list(map(Value, self.scores.tolist()))

        def note_call(name: str, its_scores: list[Any], its_target: object) -> None:
            if set(its_scores) <= set(outputs):
                self.wrapped.add(BY_NAME[name])
                if its_target is target and len(its_scores) == len(outputs):
                    self.given_target.add(BY_NAME[name])

        token = losses.listener.set(note_call)
        try:
            for target in targets:
                with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError):
                    scalar_result(self.function(_as_output(outputs), target))
        except MISUSE as error:
            return error
        finally:
            losses.listener.reset(token)
        return None

    def _along(self, scores: np.ndarray, y: float) -> np.ndarray:
        """Return the loss at each of `scores`, with every output at that score and the target y."""
        targets = np.full((len(scores), *self.shape), y, int if self.classes else float)
        return self._at(scores[:, np.newaxis].repeat(self.outputs, 1), targets)

    def _at(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the loss for each row of `scores` and `targets`, or NaN where it is undefined."""
        try:
            return self.compiled.batch(scores, targets, strict=False)[0]
        except MISUSE:
            return np.full(len(scores), math.nan)


def _as_output(scores: Sequence[Value]) -> Value | losses.ByClass:
    """Return the scores as a model gives them to a loss: one Value, or a list by class."""
    return scores[0] if len(scores) == 1 else losses.ByClass(scores)


def _as_numbers(target: Any) -> Value | list[Value]:
    return list(map(Value, target)) if np.ndim(target) else Value(target)


def _plain_numbers(classes: Sequence[Any]) -> Callable[[Any], Any]:
    """Return a function from a class's index to its label, for evenly spaced numeric labels.

    The function is plain arithmetic, so one trace serves all the classes.
    """
    if tuple(map(repr, classes)) == ("False", "True"):
        return bool
    first, last = (int(label) if label % 1 == 0 else label for label in (classes[0], classes[-1]))
    if (first, last) == (0, len(classes) - 1):
        return lambda index: index
    return lambda index: first * (1 - index) + last * index


def _unit(vector: np.ndarray) -> Any:
    return vector / np.linalg.norm(vector)
