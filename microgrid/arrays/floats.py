"""What an Array's `data` and `grad` give, and how they are written."""

import operator
import weakref
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np

from microgrid.core.tracing import refuse_under_trace

Field = Literal["data", "grad"]


class Floats(np.ndarray):
    """A copy of the Values' numbers, such that `W.data[0, 1] = 5` is never lost in silence.

    Assignment and in-place operators reach the Values. To any other write it is read-only.
    """

    # Finds the Values. There are none for what NumPy derives from this array, such as a copy.
    _values: Callable[[], Any] = staticmethod(lambda: None)
    _field: Field

    @classmethod
    def read(cls, values: np.ndarray, field: Field) -> Self:
        refuse_under_trace(f"reads .{field}")
        nodes = values.ravel().tolist()
        numbers = np.fromiter(map(operator.attrgetter(f"_{field}"), nodes), float, len(nodes))
        floats = numbers.reshape(values.shape).view(cls)
        floats.flags.writeable = False
        has_graph = any(map(operator.attrgetter("op"), nodes))  # a log must not keep it alive
        floats._values = weakref.ref(values) if has_graph else lambda: values
        floats._field = field
        return floats

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        whole = self._values
        if whole() is not None and isinstance(part, Floats) and not part.flags.writeable:
            part._values = lambda: None if whole() is None else whole()[index]
            part._field = self._field
        return part

    def __setitem__(self, index: Any, numbers: Any) -> None:
        if (values := self._values()) is None:
            super().__setitem__(index, numbers)
            return
        own = np.asarray(self).view()
        own.flags.writeable = True
        own[index] = numbers
        write(np.asarray(values[index]), self._field, own[index])

    def copy(self, order: Any = "C") -> Any:
        return np.array(self, order=order)

    def fill(self, number: Any) -> None:
        self[...] = number

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        plain = [np.asarray(x) if isinstance(x, Floats) else x for x in operands]
        targets = options.pop("out", ())
        if method == "at" and isinstance(operands[0], Floats):
            targets, plain[0] = operands[:1], plain[0].copy()
            ufunc.at(*plain)
            result = plain[0]
        else:
            if targets:
                options["out"] = tuple(np.array(x) if isinstance(x, Floats) else x for x in targets)
            result = getattr(ufunc, method)(*plain, **options)
        for target, numbers in zip(targets, result if isinstance(result, tuple) else [result]):
            if isinstance(target, Floats):
                target[...] = numbers
        return targets[0] if len(targets) == 1 and method != "at" else result

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def write(values: np.ndarray, field: Field, numbers: Any) -> None:
    """Set each Value's number, with broadcasting."""
    refuse_under_trace(f"sets .{field}")
    given = np.asarray(numbers)
    if given.dtype.kind not in "biuf":
        raise TypeError(
            f".{field} takes plain numbers (of Values, their .data), not {numbers!r:.60}"
        )
    try:
        spread = np.broadcast_to(given.astype(float), values.shape)
    except ValueError:
        raise ValueError(
            f"cannot set .{field} of shape {values.shape} from shape {given.shape}"
        ) from None
    slot = f"_{field}"
    for value, number in zip(values.ravel().tolist(), spread.ravel().tolist()):
        setattr(value, slot, number)
