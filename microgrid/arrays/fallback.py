"""Running NumPy's own code on Values, for each function that microgrid does not implement.

That code was written for floats, and may behave differently on objects: it sorts a NaN anywhere,
for example. So the call is first made on the plain numbers. Indices and booleans are taken from
that run, and any other result is checked against it.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.arrays.operations import numbers
from microgrid.arrays.values import adopt, is_value_or_array, map_nested
from microgrid.core import unrolled
from microgrid.core.blocks import Block, entries_of
from microgrid.core.differentiating import Differentiating
from microgrid.core.node import next_serial
from microgrid.core.numberlike import RESULTS_ARE_VALUES
from microgrid.core.tracing import tracer
from microgrid.engine import Value

ROUNDING = 1e-6  # as a share of the largest number that a call is given, or gives


def run(name: str, function: Any, on_floats: Any, /, *arguments: Any, **options: Any) -> Any:
    """Call `function` on Values as one block, and return its result.

    `on_floats`, if given, is first run on the plain numbers, except under a trace. If it gives only
    integers or booleans, those are returned. Otherwise a mismatch is a TypeError.
    """
    if on_floats is None or tracer.get():  # under a trace the numbers are not known yet
        return as_block(name, function, arguments, options)
    given: list[Any] = []

    def plain(x: Any) -> Any:
        if isinstance(x, Value | np.ndarray) and x.dtype == object:
            given.append(x := numbers(x))
        return x

    with np.errstate(all="ignore"):
        expected = on_floats(*map_nested(plain, arguments), **map_nested(plain, options))
    if all(np.asarray(x).dtype.kind in "biu" for x in _parts(expected)):
        return expected
    result = as_block(name, function, arguments, options)
    if is_value_or_array(result) and result.shape == np.shape(expected):
        if numbers(result).tobytes() == expected.tobytes():
            return result
        overlooked = np.isnan(expected) & ~np.isnan(result)  # as by the median of objects
        result = result + np.where(overlooked, np.nan, 0) if overlooked.any() else result
    for found, wanted in zip(_parts(result), _parts(expected)):
        if is_value_or_array(found) and not _agree(numbers(found), wanted, given):
            raise TypeError(
                f"NumPy's {name} gives other numbers on these Values than on floats, as a NaN "
                "or another dtype can make it do. Take their .data if you need no gradient"
            )
    return result


def _parts(result: Any) -> Any:
    """Return a function's results as a sequence, even if there is only one."""
    return result if isinstance(result, tuple | list) else [result]


def _agree(found: np.ndarray, wanted: Any, given: list[Any]) -> bool:
    """Whether a result on Values matches the result on floats, but for rounding."""
    size = max(np.max(abs(x), initial=0, where=np.isfinite(x)) for x in (wanted, *given))
    is_alike = found.shape == wanted.shape and wanted.dtype == float
    return is_alike and np.allclose(found, wanted, 0, ROUNDING * size, equal_nan=True)


def as_block(name: str, function: Any, arguments: Any, options: Any) -> Any:
    """Call a function on Values, record its new nodes as one block, and return its result.

    If the function only moves Values about, no node belongs to the block. The block's `detail`
    lists any text arguments and keywords, so that a formula never shows the call without them.
    """
    before = next_serial()
    detail = "; ".join([*(x for x in arguments if isinstance(x, str)), *options])
    with Block("array", name, detail=detail or None) as block, Differentiating():
        try:  # under Differentiating, == compares numbers, as code for floats means it to
            result = function(*arguments, **options)
        except (TypeError, AttributeError) as error:
            error.add_note(
                f"If {name} needs floats, it has no derivative here: give it the .data. "
                f"Note that {RESULTS_ARE_VALUES}"
            )
            raise
        items = result.ravel().tolist() if isinstance(result, np.ndarray) else []
        new = [x for x in items if isinstance(x, Value) and x.serial > before]
        if any(x.op for x in new):
            result = np.fromiter(_kept_apart(items, new, before), object).reshape(result.shape)
        else:  # any new leaves only stand for plain numbers that the function was given
            for leaf in new:
                leaf.block = block.parent
    result = adopt(result)
    block.inputs = list(map(entries_of, arguments))
    block.give(entries_of(result))
    return result


def _kept_apart(entries: list[Any], new: list[Value], since: int) -> Iterator[Any]:
    """Yield a result's entries, each as a new node that no other entry holds or is computed from.

    In a running sum each entry feeds the next, so its gradient would include theirs. Such an entry
    is copied. `new` has the entries that were made after the serial number `since`.
    """
    inputs = Value.apply(ops.total, [x for entry in new for x in entry.inputs])
    feeding, places = set(map(id, unrolled.sort(inputs, since))), Counter(map(id, new))
    for x in entries:
        yield x if places[id(x)] == 1 and id(x) not in feeding else +x
