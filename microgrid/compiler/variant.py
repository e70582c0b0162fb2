"""`Variant`: the compiled code of a function for one structure of arguments."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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


@dataclass
class Point:
    """One call's arguments, flattened into a `structure` and `numbers`.

    `sources` are the positions of the numbers to differentiate by. Those are converted to
    floats.
    """

    fn: Callable[..., Any]
    argnums: Argnums
    arguments: Sequence[Any]
    named: dict[str, Any]

    def __post_init__(self) -> None:
        indices = resolve_argnums(self.argnums, len(self.arguments))
        self.numbers: list[float] = []
        self.others: dict[int, object] = {}
        self.arguments, structure, places = list(self.arguments), [], []
        for i, argument in enumerate([*self.arguments, self.named]):
            if i in indices:
                self.arguments[i] = argument = trees.map_leaves(_as_floats, argument)
            start = len(self.numbers)
            structure.append(flatten(argument, self.numbers, self.others))
            places.append(range(start, len(self.numbers)))
        self.structure, self.tree = tuple(structure), (self.arguments, self.named)
        self.sources = [place for i in dict.fromkeys(indices) for place in places[i]]


def _as_floats(leaf: Any) -> Any:
    if isinstance(leaf, float | int):
        return float(leaf)
    return np.asarray(leaf).astype(float, casting="same_kind", copy=False)[()]


class Variant:
    """The compiled code for all points that have the structure of `point`.

    The constructor traces the function, and raises Obstacles if it cannot be compiled.
    """

    def __init__(self, point: Point, kinds: str, jit: bool, volatile: Sequence[Any]) -> None:
        self.point, self._jit = point, jit
        fn, argnums = point.fn, point.argnums
        self._capturer = capturer = Capturer(
            lambda tree: [Call(fn, argnums, *tree).root], point.others.values(), volatile
        )
        self.capture = capturer.capture(point.tree, point.numbers, kinds, set(point.sources))
        self.program, self.changed = self.capture.program, capturer.snapshot.changed
        self.captured = list(self.program.captured.values())
        operands = sum(len(step.operands) for step in self.program.steps.values())
        saving = SAVED_A_CALL + SAVED_AN_OPERAND * operands
        self.fewest_rows = capturer.snapshot.cost / saving  # to repay checking the state
        self.calls = 0
        # A dummy call supplies the engine's way of shaping a flat gradient like the arguments.
        self.arrange = Call(lambda *_, **__: 0.0, point.argnums, *point.tree).arrange
        self.layout = self.arrange(np.arange(len(point.sources)))
        # If the gradient is one float for each source, in order, a call need not arrange it.
        parts = self.layout if isinstance(self.layout, tuple) else [self.layout]
        self.all_scalar = type(self.layout) is (int if isinstance(point.argnums, int) else tuple)
        self.all_scalar &= [x for x in parts if type(x) is int] == [*range(len(parts))]
        self._require_same_on_floats()

    def _on_engine(self, numbers: Sequence[float]) -> Call:
        return Call(self.point.fn, self.point.argnums, *rebuilt(self.point.tree, numbers))

    def _require_same_on_floats(self) -> None:
        """Check that the function returns the same number on Values as on floats.

        An `isinstance` test can make them differ.
        """
        point = self.point

        def on_plain_numbers() -> Any:
            arguments, named = rebuilt(point.tree, point.numbers)
            return point.fn(*arguments, **named)

        with self._capturer.dry_run(), contextlib.suppress(*MATH_ERRORS):
            if problem := disagreement(self._on_engine(point.numbers), on_plain_numbers):
                raise TypeError(problem)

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
        return Routine(self.program, self.point.sources)

    @functools.cached_property
    def on_point(self) -> Callable[..., Sequence[float]]:
        """The code for one point: from its numbers to a check, the value and the gradients."""
        is_long = len(self.program.steps) > WORTH_A_TAPE
        on_tape = self._jit and is_long and machine.on_point(self.program, self.point.sources)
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
