"""`Variant`: the compiled code of a function for one structure of arguments."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid import trees
from microgrid.compiler import native
from microgrid.compiler.arguments import flatten, rebuilt
from microgrid.compiler.capture import Capturer, require_agreement
from microgrid.compiler.passes import Routine
from microgrid.compiler.python import batches, source
from microgrid.compiler.tape import machine
from microgrid.derivatives.call import Argnums, Call, resolve_argnums
from microgrid.derivatives.float_check import disagreement
from microgrid.operation import MATH_ERRORS

WORTH_A_TAPE = 60  # steps; on one point of fewer, the call of native code costs more than it saves
LONGEST_LOOP = 1000  # terms; LLVM would take seconds over a loop with more
# The time that generated code saves on a call and on an operand, in the units of `Snapshot.cost`.
SAVED_A_CALL, SAVED_AN_OPERAND = 250, 6


class Point:
    """One call's arguments, as a `tree` of (positional, named), a `structure` and `numbers`.

    The positional arguments at `indices` are those to differentiate by, and are made floats.
    """

    def __init__(self, argnums: Argnums, arguments: Sequence[Any], named: dict[str, Any]) -> None:
        self.argnums, self.indices = argnums, resolve_argnums(argnums, len(arguments))
        arguments = list(arguments)
        for i in self.indices:
            arguments[i] = trees.map_leaves(_as_floats, arguments[i])
        self.tree = arguments, named
        self.numbers: list[float] = []
        self.others: dict[int, object] = {}
        self.structure = flatten(self.tree, self.numbers, self.others)


def _as_floats(leaf: Any) -> Any:
    if isinstance(leaf, float | int):
        return float(leaf)
    return np.asarray(leaf).astype(float, casting="same_kind", copy=False)[()]


class Variant:
    """The compiled code for all points that have the structure of `point`.

    The constructor traces the function, and raises Obstacles if it cannot be compiled. `sources`
    are the positions of the numbers to differentiate by.
    """

    def __init__(
        self, fn: Callable[..., Any], point: Point, kinds: str, jit: bool, volatile: Sequence[Any]
    ) -> None:
        self._fn, self.point, self._jit = fn, point, jit
        self.calls, argnums = 0, point.argnums
        (arguments, named), indices = point.tree, dict.fromkeys(point.indices)
        places, _ = rebuilt(point.tree, point.numbers, lambda _, places: places)
        self.sources = trees.numbers_in([places[i] for i in indices])
        self._capturer = capturer = Capturer(
            lambda tree: [Call(fn, argnums, *tree).root], point.others.values(), volatile
        )
        self.capture = capturer.capture(point.tree, point.numbers, kinds, set(self.sources))
        self.program, self.changed = self.capture.program, capturer.snapshot.changed
        self.captured, self.built_in = list(self.program.captured.values()), self.pins(point)
        operands = sum(len(step.operands) for step in self.program.steps.values())
        saving = SAVED_A_CALL + SAVED_AN_OPERAND * operands
        self.fewest_rows = capturer.snapshot.cost / saving  # to repay checking the state
        # A dummy call supplies the engine's way of shaping a flat gradient like the arguments.
        self.arrange = Call(lambda *_, **__: 0.0, argnums, *point.tree).arrange
        # If the gradient is one float for each argument that is named, it needs no arranging.
        self.all_scalar = sum(type(arguments[i]) is float for i in indices) == len(point.indices)
        # A later call with arguments of these types needs no flattening: they are its numbers.
        is_flat = set(map(type, arguments)) == {float} and not (named or self.capture.pinned)
        self.flat_types = is_flat and tuple(map(type, arguments))
        self._require_same_on_floats()

    def pins(self, point: Point) -> str:
        """Return, as text, a point's numbers at the positions that this code has pinned."""
        return repr([point.numbers[i] for i in self.capture.pinned])

    def _require_same_on_floats(self) -> None:
        """Check that the function returns the same number on Values as on floats.

        An `isinstance` test can make them differ.
        """
        point = self.point

        def on_plain_numbers() -> Any:
            arguments, named = rebuilt(point.tree, point.numbers)
            return self._fn(*arguments, **named)

        with self._capturer.dry_run(), contextlib.suppress(*MATH_ERRORS):
            if problem := disagreement(self._on_engine(point.numbers), on_plain_numbers):
                raise TypeError(problem)

    def _on_engine(self, numbers: Sequence[float]) -> Call:
        return Call(self._fn, self.point.argnums, *rebuilt(self.point.tree, numbers))

    def compare(self, numbers: Sequence[float]) -> None:
        """Raise Obstacles if the code and the engine give different finite results at a point."""
        with contextlib.suppress(*MATH_ERRORS):
            check, *found = self.on_point(*numbers, *[x._data for x in self.captured])
            if np.isfinite(check):
                with self._capturer.dry_run():
                    call = self._on_engine(numbers)
                    require_agreement([found], [[call.root._data, *call.slopes(as_values=False)]])

    @functools.cached_property
    def _routine(self) -> Routine:
        return Routine(self.program, self.sources)

    @functools.cached_property
    def on_point(self) -> Callable[..., Sequence[float]]:
        """The code for one point: from its numbers to a check, the value and the gradients."""
        is_long = len(self.program.steps) > WORTH_A_TAPE
        on_tape = self._jit and is_long and machine.on_point(self.program, self.sources)
        return on_tape or source.as_function(self._routine, on_arrays=False)

    @functools.cached_property
    def on_columns(self) -> batches.OnColumns:
        """The code for a batch, which takes a column of numbers for each input."""
        routine = self._routine
        with_numpy = batches.with_numpy(routine)
        if (
            self._jit
            and not routine.opaque
            and len(routine.terms) + len(routine.reads) <= LONGEST_LOOP
        ):
            return batches.natively(native.load().Loop(routine, len(self.captured)), with_numpy)
        return with_numpy
