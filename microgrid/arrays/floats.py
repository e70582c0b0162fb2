"""The arrays of floats that an Array's `data` and `grad` return, and writing through them."""

import operator
import weakref
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np

from microgrid.core.node import writes
from microgrid.core.tracing import refuse_under_trace

Field = Literal["data", "grad"]


class Floats(np.ndarray):
    """A copy of the `data` or `grad` of an Array's Values, which passes writes back to them.

    Assignment, as in `W.data[0, 1] = 5`, and in-place operators reach the Values. Any other write
    finds the array read-only, so that none is lost in silence.
    """

    # Finds the Values. There are none for what NumPy derives from this array, such as a copy.
    _values: Callable[[], Any] = staticmethod(lambda: None)
    _field: Field
    _kept: np.ndarray  # the same entries of the Array's last reading
    _as_of: list[int]  # the count of `writes` at which that reading was up to date

    @classmethod
    def read(cls, array: Any, field: Field) -> Self:
        """Return the current `data` or `grad` of an Array's Values.

        The result is cached until a Value is written, so a loop over `W.data[i]` stays quick.
        """
        refuse_under_trace(f"reads .{field}")
        as_of, addresses, nodes, kept = vars(array).get(field, [None] * 4)
        has_graph = False
        if as_of != [writes[field]] or addresses != array.tobytes():
            as_of, nodes = [writes[field]], array._with_leaves().ravel().tolist()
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
        """Run a ufunc on copies, and then assign back each array that it wrote into."""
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
    """Collect the `data` or the `grad` of each node into a flat array."""
    return np.fromiter(map(operator.attrgetter(f"_{field}"), nodes), float)


def write(values: np.ndarray, field: Field, numbers: Any) -> None:
    """Set the `data` or the `grad` of each Value from `numbers`, with broadcasting."""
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
