"""How a `Value` behaves while it stands in for a number.

A function is traced once and then run on other numbers, so while it is traced a `Value` must not
give its present number away. The tracer records comparisons and refuses the rest.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

BRANCH = "A Python branch on a Value (if, while, and, or, max, min)"


class TraceError(TypeError):
    """A function under `compile` did something that generated code could not repeat."""


class Tracer(Protocol):
    def compare(self, relation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any: ...
    def choose(self, condition: Any, if_true: Any, if_false: Any) -> Any: ...
    def detach(self, value: Any) -> Any: ...
    def look_up(self, array: Any, index: Any) -> Any: ...


tracer: ContextVar[Tracer | None] = ContextVar("tracer", default=None)


def refuse_under_compile(action: str) -> None:
    if tracer.get() is not None:
        raise TraceError(refusal(action))


def refusal(action: str) -> str:
    return (
        f"{action} inside a compiled function would fix today's number into the code. "
        "Keep to Values: branch with mg.where(x > 0, a, b), one entry at a time for an array; "
        "take the larger with mg.maximum; and stop a gradient with .detach()"
    )
