"""`Label`: the target that a user's loss receives, which is a label that also knows its class."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from microgrid.engine import Value
from microgrid.operation import NUMBER


@dataclass
class LabelReading:
    """The choice of whether `weights[target]` and `target == 1` mean the label or its class index.

    While a loss is being tried, `notes` is a set. It collects each kind of use in which that choice
    makes a difference: "index", "key" or "comparison". It also gets "found" if a target is found in
    a dict or a set, whether or not the choice matters there.
    """

    classes: Sequence[Any]
    by_index: bool = False
    notes: Any = None

    def __post_init__(self) -> None:
        kinds = {isinstance(label, NUMBER) for label in self.classes}
        self.is_numeric, self.is_text = kinds == {True}, kinds == {False}

    def choose(self, use: str, by_label: Any, by_index: Any) -> Any:
        """Return one of the two results of a use of the target, and note the use if they differ."""
        if self.notes is not None and by_label != by_index:
            self.notes.add(use)
        return by_index if self.by_index else by_label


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

    def _key(self) -> Any:
        return self._reading.choose("key", self.label, operator.index(self.class_index))

    def __hash__(self) -> int:
        self._is_key = True
        return hash(self._key())

    def __index__(self) -> Any:
        index = operator.index(self.class_index)
        is_whole = self._reading.is_numeric and self.label % 1 == 0
        return self._reading.choose("index", int(self.label), index) if is_whole else index

    def __eq__(self, other: object) -> Any:
        if isinstance(other, np.ndarray):
            return np.vectorize(self.__eq__, [bool])(other)
        reading, by_label = self._reading, self.label == other
        if reading.notes is not None and self._is_key and self._key() == other:
            reading.notes.add("found")
        if not (isinstance(other, NUMBER) and other in range(len(reading.classes))):
            return by_label
        by_index = operator.index(self.class_index) == other
        if reading.is_text:  # so the number can only be an index
            return by_index
        return bool(reading.choose("key" if self._is_key else "comparison", by_label, by_index))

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
