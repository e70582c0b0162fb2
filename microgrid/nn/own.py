"""A user's own activation or loss, written on Values and compiled to run on arrays."""

from collections.abc import Callable
from typing import Any

import microgrid
from microgrid.engine import Value


class OwnFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.batch = microgrid.compile(function).batch

    def captured(self, *arguments: Any) -> set[Value]:
        raise NotImplementedError
