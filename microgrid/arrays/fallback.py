"""Running NumPy's own code on Values, for each function that microgrid does not implement.

That code was written for floats, and may behave differently on objects: it sorts a NaN anywhere,
for example. So the call is first made on the plain numbers. Indices and booleans are taken from
that run, and any other result is checked against it.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from microgrid.arrays.operations import numbers
from microgrid.arrays.values import adopt, is_value_or_array, map_nested
from microgrid.core.blocks import Block, entries_of
from microgrid.core.differentiating import Differentiating
from microgrid.core.node import next_serial
from microgrid.core.numberlike import RESULTS_ARE_VALUES
from microgrid.core.tracing import tracer
from microgrid.engine import Value

ROUNDING = 1e-6  # as a share of the largest number that a call is given, or gives


def run(name: str, function: Any, arguments: Any, options: Any, on_floats: Any = None) -> Any:
    """Call `function` on Values as one block, and return its result.

    `on_floats`, if given, is first run on the plain numbers, except under a trace. If it gives only
    integers or booleans, those are returned. Otherwise a mismatch is a TypeError.
    """
    if on_floats is None or tracer.get():  # under a trace the numbers are not known yet
        return _as_block(name, function, arguments, options)
    given: list[Any] = []

    def plain(x: Any) -> Any:
        if isinstance(x, Value | np.ndarray) and x.dtype == object:  # type: ignore[union-attr]
            given.append(x := numbers(x))
        return x

    with np.errstate(all="ignore"):
        expected = on_floats(*map_nested(plain, arguments), **map_nested(plain, options))
    if all(np.asarray(x).dtype.kind in "biu" for x in _parts(expected)):
        return expected
    result = _as_block(name, function, arguments, options)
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


def _as_block(name: str, function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    """Call a function on Values, record its new nodes as one block, and return its result.

    If the function only moves Values about, no node belongs to the block. The block's `detail`
    names any keywords, so that a formula never shows the call without them.
    """
    before = next_serial()
    with Block("array", name, detail=", ".join(options) or None) as block, Differentiating():
        try:  # under Differentiating, == compares numbers, as code for floats means it to
            result = function(*arguments, **options)
        except (TypeError, AttributeError) as error:
            error.add_note(
                f"If {name} needs floats, it has no derivative here: give it the .data. "
                f"Note that {RESULTS_ARE_VALUES}"
            )
            raise
        if isinstance(result, np.ndarray) and result.dtype == object:
            result = _all_new(result, before)
    made_nodes = next_serial() > before + 1
    result = adopt(result)
    if not made_nodes:
        return result
    outputs = entries_of(result)
    block.inputs = list(map(entries_of, arguments))
    block.give(outputs)
    new = [x for x in outputs.nodes if x is not None and x.serial > before] if outputs else []
    if not any(x.op for x in new):  # they only stand for plain numbers that it was given
        for leaf in new:
            leaf.block = block.parent
    return result


def _all_new(result: np.ndarray, since: int) -> np.ndarray:
    """Return `result` with each Value older than serial `since` wrapped in an identity node.

    An example is cumsum's first entry. If no op made a new entry, `result` is returned as it is.
    """
    is_new = [isinstance(x, Value) and x.serial > since for x in result.flat]
    if all(is_new) or not any(x.op for x in itertools.compress(result.flat, is_new)):
        return result
    entries = (+x if isinstance(x, Value) and x.serial < since else x for x in result.flat)
    return np.fromiter(entries, object, result.size).reshape(result.shape)
