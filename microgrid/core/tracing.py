"""The hook by which Values find the compiler's active trace.

A function is traced once and then run on other numbers. So whatever would hand a Value's present
number to Python asks the active trace first.
"""

from contextvars import ContextVar
from typing import Any

tracer: ContextVar[Any] = ContextVar("tracer", default=None)  # a `compiler.trace.Trace`


def refuse_under_trace(action: str) -> None:
    """Stop the active trace, if there is one, because compiled code could not repeat `action`."""
    if trace := tracer.get():
        trace.stop(action)
