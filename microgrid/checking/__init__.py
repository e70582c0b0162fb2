"""`gradcheck`: test a function's gradients against finite differences, and name what is wrong.

A function of Values is checked by `examination`, and a hand-written backward pass by `backward`.
Both measure slopes with `differences`, and return a `report`.
"""

import copy
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from microgrid.checking.backward import check_backward
from microgrid.checking.differences import Status
from microgrid.checking.examination import examine
from microgrid.checking.function import (
    Function,
    by_keyword,
    named_inputs,
    refuse_loss_and_gradient,
    restored,
)
from microgrid.checking.other_engine import check_other_engine, foreign_leaves
from microgrid.checking.passes import plain
from microgrid.checking.report import GradcheckError, Report, Row
from microgrid.engine import Value

__all__ = ["GradcheckError", "Report", "Row", "Status", "gradcheck"]


def gradcheck(
    fn: Callable[..., Any],
    inputs: Any = (),
    backward: Callable[..., Any] | None = None,
    *,
    wrt: Value | Iterable[Value] = (),
    raise_exception: bool = True,
) -> Report:
    """Check the gradients of `fn(*inputs)`, or of `fn(**inputs)` for a dict.

    Each input is a number, a Value, a sequence or an array. `wrt` adds leaves that `fn` reaches by
    itself, such as `model.parameters()`. A check that does not pass raises `GradcheckError`, unless
    `raise_exception` is false. No `.data` or `.grad` is changed. Inputs that are objects of your
    own Value class are used as they are, so that it is your class that is checked.

    >>> gradcheck(lambda w, x: (w * x).relu(), [2, 3])
    gradcheck passed: 2 gradients
      input  at  analytic  numeric  status
      w       2         3        3  ok
      x       3         2        2  ok

    With `backward(upstream, *inputs)`, which returns a gradient for each input, that gradient is
    the one checked, and both functions are called on plain floats and arrays.

    >>> gradcheck(np.sin, [[1.0, 2.0]], backward=lambda upstream, x: upstream * np.cos(x)).passed
    True
    """
    __tracebackhide__ = True  # pytest then shows the caller's line above the table, and not ours
    arguments, fn = named_inputs(fn, inputs), by_keyword(fn, inputs)
    wrt = list(wrt) if isinstance(wrt, Iterable) else [wrt]
    with np.errstate(all="ignore"):
        if backward is None:
            report = _check_on_values(fn, arguments, wrt)
        elif wrt:
            raise TypeError("backward= works on plain numbers: pass those in inputs, not as wrt=")
        elif callable(backward):
            report = check_backward(fn, by_keyword(backward, inputs), arguments)
        else:
            raise TypeError(
                f"backward is a function (upstream, *inputs), not a {type(backward).__name__}: "
                "write backward=lambda upstream, x: upstream * 2 * x"
            )
    if raise_exception and not report:
        raise GradcheckError(report)
    return report


def _check_on_values(fn: Callable[..., Any], arguments: dict[str, Any], wrt: list[Any]) -> Report:
    """Return the report on the gradients that Values give: microgrid's, or a learner's own."""
    if theirs := foreign_leaves(arguments | {"wrt": wrt}):
        return check_other_engine(lambda: fn(**arguments), theirs)
    try:
        function = Function(fn, arguments, wrt)
        with restored(function.names):
            return examine(function)
    except Exception:
        # Code that works out its own gradient often cannot run on Values at all.
        result = None
        with suppress(Exception):
            result = fn(**copy.deepcopy(plain(arguments)))
        refuse_loss_and_gradient(result, arguments)
        raise
