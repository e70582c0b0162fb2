"""`gradcheck`: test a function's gradients against finite differences, and name what is wrong."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from microgrid.checking.differences import Status
from microgrid.checking.examination import Examination
from microgrid.checking.function import Function
from microgrid.checking.report import GradcheckError, Report, Row
from microgrid.engine import Value

__all__ = ["GradcheckError", "Report", "Row", "Status", "gradcheck"]


def gradcheck(
    fn: Callable[..., Any],
    inputs: Any = (),
    *,
    wrt: Value | Iterable[Value] = (),
    raise_exception: bool = True,
) -> Report:
    """Check the gradients of `fn(*inputs)`, or of `fn(**inputs)` for a dict.

    Each input is a number, a Value, a sequence or an array. `wrt` adds leaves that `fn` reaches by
    itself, such as `model.parameters()`. A check that does not pass raises `GradcheckError`, unless
    `raise_exception` is false. No `.data` or `.grad` is changed.

    >>> gradcheck(lambda w, x: (w * x).relu(), [2, 3])
    gradcheck passed: 2 gradients
      input  at  analytic  numeric  status
      w       2         3        3  ok
      x       3         2        2  ok
    """
    __tracebackhide__ = True  # pytest then shows the caller's line above the table, and not ours
    function = Function(fn, inputs, wrt)
    with function.preserved(), np.errstate(all="ignore"):
        report = Examination(function).report()
    if raise_exception and not report:
        raise GradcheckError(report)
    return report
