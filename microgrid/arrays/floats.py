"""What an Array's `data` and `grad` give, and how they are written."""

import operator
import weakref
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np

from microgrid.core.node import writes
from microgrid.core.tracing import refuse_under_trace

Field = Literal["data", "grad"]


class Floats(np.ndarray):
    """A copy of the Values' numbers, such that `W.data[0, 1] = 5` is never lost in silence.

    Assignment and in-place operators reach the Values. To any other write it is read-only.
    """

    # Finds the Values. There are none for what NumPy derives from this array, such as a copy.
    _values: Callable[[], Any] = staticmethod(lambda: None)
    _field: Field
    _kept: np.ndarray  # the same entries of the Array's last reading
    _as_of: list[int]  # the count of `writes` at which that reading was up to date

    @classmethod
    def read(cls, array: Any, field: Field) -> Self:
        """The numbers now. A loop over `W.data[i]` copies the last reading, and visits no Value."""
        refuse_under_trace(f"reads .{field}")
        as_of, addresses, nodes, kept = vars(array).get(field, [None] * 4)
        has_graph = False
        if as_of != [writes[field]] or addresses != array.tobytes():
            as_of, nodes = [writes[field]], array._settled().ravel().tolist()
            kept = _numbers(nodes, field).reshape(array.shape)
            has_graph = any(map(operator.attrgetter("op"), nodes))  # a log must not keep it alive
            # A write to a Value that is here twice would leave its other entry out of date.
            if not has_graph and len(set(map(id, nodes))) == len(nodes):
                vars(array)[field] = as_of, array.tobytes(), nodes, kept  # nodes hold the addresses
        floats = kept.copy().view(cls)
        floats.flags.writeable = False
        floats._values = weakref.ref(array) if has_graph else lambda: array
        floats._field, floats._kept, floats._as_of = field, kept, as_of
        return floats  # type: ignore[no-any-return]

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        whole = self._values
        if whole() is not None and isinstance(part, Floats) and not part.flags.writeable:
            part._values = lambda: None if whole() is None else whole()[index]
            part._field, part._kept, part._as_of = self._field, self._kept[index], self._as_of
        return part

    def __setitem__(self, index: Any, numbers: Any) -> None:
        if (values := self._values()) is None:
            super().__setitem__(index, numbers)
            return
        own, field, targets = np.asarray(self).view(), self._field, np.asarray(values[index])
        if _numbers(targets.flat, field).tobytes() != own[index].tobytes():
            raise ValueError(
                f"these numbers have changed since this .{field} was read, and writing to it would "
                f"undo that. Read .{field} again, or take .{field}.copy() for scratch work"
            )
        own.flags.writeable = True
        own[index] = numbers
        write(targets, field, own[index])
        if self._as_of == [writes[field] - 1]:  # this was the only write since the reading
            self._kept[index], self._as_of[0] = own[index], writes[field]

    def copy(self, order: Any = "C") -> Any:
        return np.array(self, order=order)

    def fill(self, number: Any) -> None:
        self[...] = number

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        """Work on copies, and then assign each one that the call has written into."""
        targets = operands[:1] if method == "at" else options.get("out", ())
        copies = {id(x): x.copy() for x in (*operands, *targets) if isinstance(x, Floats)}
        if "out" in options:
            options["out"] = tuple(copies.get(id(x), x) for x in targets)
        result = getattr(ufunc, method)(*[copies.get(id(x), x) for x in operands], **options)
        for target in targets:
            if id(target) in copies:
                target[...] = copies[id(target)]
        return targets[0] if len(targets) == 1 and method != "at" else result

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _numbers(nodes: Any, field: Field) -> np.ndarray:
    return np.fromiter(map(operator.attrgetter(f"_{field}"), nodes), float)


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
    writes[field] += 1
    for value, number in zip(values.ravel().tolist(), spread.ravel().tolist()):
        setattr(value, slot, number)
