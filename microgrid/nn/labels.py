"""`Label`: the target that a user's loss receives, which is a label that also knows its class."""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from microgrid.engine import Value
from microgrid.nn.data import some
from microgrid.operation import NUMBER


@dataclass
class LabelReading:
    """The choice of whether `weights[target]` and `target == 1` mean the label or its class index.

    While a loss is being tried, the result of each such use is added to `answers`, so that the
    two readings can be compared.
    """

    classes: Sequence[Any]
    by_index: bool = False
    answers: list[int] | None = field(default=None, repr=False)
    found_key: bool = False  # whether the trial found a target in a dict or a set
    compared: bool = False  # or compared one with a number that could be an index

    def __post_init__(self) -> None:
        kinds = {isinstance(label, NUMBER) for label in self.classes}
        self.is_numeric, self.is_text = kinds == {True}, kinds == {False}

    def ambiguity(self) -> str:
        """Return the error message for a loss whose target could mean a label or a class index."""
        return (
            "this loss compares or indexes with its target, which could mean the label "
            f"({some(self.classes)}) or the index of its class ({some(range(len(self.classes)))}). "
            "Say which: write target.label or target.class_index there"
        )

    def answer(self, answer: int) -> int:
        """Return `answer`, and record it if the loss is being tried."""
        if self.answers is not None:
            self.answers.append(answer)
        return answer


def _on_label(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method of Label that applies `operation` to the label itself."""
    return lambda label, *others: operation(label.label, *others)


def _on_number(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method of Label that applies `operation` to the label's number."""
    return lambda label, *others: operation(label.number, *others)


def _binary(operation: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    """Return the method and the reflected method of Label for an arithmetic operator."""
    return _on_number(operation), lambda label, other: operation(other, label.number)


def _ordering(relation: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Return a method of Label for `<` or the like, which compares numbers or else labels."""

    def method(label: "Label", other: object) -> Any:
        is_number = isinstance(other, (Value, np.ndarray, *NUMBER))
        return relation(label.number if is_number else label.label, other)

    return method


class Label:
    """A sample's label as a user's loss receives it. It behaves like the label itself.

    `scores[target]` and the built-in losses use its `class_index`. It is not a subclass of int,
    since a list would then use it as an index without calling `__index__`. While a loss is
    traced, `class_index` is a traced number, and any other use needs a trace for each class.
    """

    def __init__(self, reading: LabelReading, class_index: Any) -> None:
        self._reading, self.class_index = reading, class_index
        self._is_key = False  # a dict or a set asks for the hash, and then compares

    @property
    def label(self) -> Any:
        return self._reading.classes[self.class_index]

    @property
    def number(self) -> Any:
        """The number that arithmetic uses: the label if it is numeric, or else its class index."""
        return self.label if self._reading.is_numeric else self.class_index

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance
        return type(self.label)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.label, name)

    def _key(self) -> Hashable:
        key: Hashable = self.label
        return operator.index(self.class_index) if self._reading.by_index else key

    def __hash__(self) -> int:
        self._is_key = True
        return self._reading.answer(hash(self._key()))

    def __index__(self) -> int:
        if self._reading.is_numeric and self.label % 1 == 0 and not self._reading.by_index:
            return self._reading.answer(int(self.label))
        return self._reading.answer(operator.index(self.class_index))

    def __eq__(self, other: object) -> Any:
        if isinstance(other, np.ndarray):
            return np.vectorize(self.__eq__, [bool])(other)
        reading = self._reading
        if self._is_key and reading.answers is not None and self._key() == other:
            reading.found_key = True
        if not (isinstance(other, NUMBER) and other in range(len(reading.classes))):
            return self.label == other
        if reading.is_text:  # so the number can only be an index
            return operator.index(self.class_index) == other
        if reading.answers is not None and not self._is_key:
            reading.compared = True
        return bool(reading.answer(self._key() == other))

    def __ne__(self, other: object) -> Any:
        same = self == other
        return not same if isinstance(same, bool) else np.logical_not(same)

    __getitem__, __contains__ = _on_label(operator.getitem), _on_label(operator.contains)
    __format__, __str__, __repr__ = _on_label(format), _on_label(str), _on_label(repr)
    __array_ufunc__ = None  # so that an array leaves its operators to those below
    __add__, __radd__ = _binary(operator.add)
    __sub__, __rsub__ = _binary(operator.sub)
    __mul__, __rmul__ = _binary(operator.mul)
    __truediv__, __rtruediv__ = _binary(operator.truediv)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv)
    __mod__, __rmod__ = _binary(operator.mod)
    __pow__, __rpow__ = _binary(operator.pow)
    __lt__, __le__, __gt__, __ge__ = map(
        _ordering, (operator.lt, operator.le, operator.gt, operator.ge)
    )
    __neg__, __abs__, __round__ = _on_number(operator.neg), _on_number(abs), _on_number(round)
    __bool__, __int__, __float__ = _on_number(bool), _on_number(int), _on_number(float)
