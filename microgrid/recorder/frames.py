"""Follow a stack frame through its lines and loop iterations, and make a block for each.

An iteration of a loop is called a turn here, as it is in the pictures.
"""

from __future__ import annotations

import ast
import builtins
import inspect
from collections import defaultdict
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np

from microgrid.core import node
from microgrid.core.blocks import Block, Source
from microgrid.recorder.lines import Line, give_outputs
from microgrid.recorder.sources import Listing
from microgrid.recorder.statements import SourceStatement, called_name, passage_between, unpacked
from microgrid.recorder.variables import Scope, aliases_of, place_of

RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NUMBERS = (int, float, np.integer, np.floating)


@dataclass(eq=False, slots=True)
class Follower:
    """Tracks which statement and which loop iteration one stack frame is in.

    It sees the frame only when a node is made, so it must infer what happened in between.
    """

    frame: FrameType
    listing: Listing | None
    opened: Block | None  # the innermost of microgrid's own blocks when the frame began
    block: Block  # the block that a node made now belongs to
    turns: list[Block]  # the block of the frame's whole run, and then those of its open turns
    call: Block | None = None
    is_resumable: bool = False
    outer_loops: int = 0  # how many loops enclose `with record()`; they get no blocks
    is_in_loop: bool = False
    offset: int = -1  # of the bytecode instruction that was running
    callee: FrameType | None = None  # the frame that the instruction had called
    line: Line | None = None
    _hidden_line: Line | None = None  # a finished one, whose variable a comprehension shadows
    # How many turns each loop has made, inside each block
    _counts: dict[object, int] = field(default_factory=lambda: defaultdict(int))

    def advance(self, callee: FrameType | None) -> bool:
        """Update the current line and loop blocks to where the frame is now, calling `callee`.

        Return whether a new execution of a statement has begun.
        """
        if self.listing is None:
            return False
        offset, line = self.frame.f_lasti, self.line
        statement = self.listing.statements[offset // 2]
        is_same = line is not None and line.statement is statement
        if not is_same or (self.is_in_loop and not self._is_same_call(callee)):
            scope = Scope(self.frame, statement.hidden)
            kept = self._turns_kept(statement, scope, callee)
            is_same = is_same and kept == len(self.turns)
            if not is_same:
                self._finish_line(scope, statement)
                del self.turns[kept:]
                self._begin_line(statement, scope)
        if line is not None and offset != self.offset:
            del line.blocks[1:]  # the line went on after that call, so its result is another
        self.offset, self.callee = offset, callee
        return not is_same

    # Turns

    def _is_same_call(self, callee: FrameType | None) -> bool:
        """Whether the frame is still inside the same call as when it was last seen."""
        return callee is not None and callee is self.callee and not is_resumable(callee)

    def _turns_kept(
        self, statement: SourceStatement, scope: Scope, callee: FrameType | None
    ) -> int:
        """Return how many open loop iterations are still running now that `statement` is reached.

        They count from the outermost, and the frame's whole run counts as the first.
        """
        if (line := self.line) is None or not self.is_in_loop:
            return 1
        passage = passage_between(line.statement, statement)
        counters = passage.counters[self.outer_loops :]
        turned = _first_changed(passage.indicators[self.outer_loops :], line, scope)
        if turned is None:
            ran_again = line.statement is statement and self._ran_again(line, scope, callee)
            if not (counters and (passage.needs_a_turn or ran_again)):
                return 1 + len(counters)
            turned = len(counters) - 1
        # A loop whose counter has not gone up has begun afresh, in a new turn of one around it.
        while turned and _has_not_risen(counters[turned], line, scope):
            turned -= 1
        return 1 + turned

    def _ran_again(self, line: Line, scope: Scope, callee: FrameType | None) -> bool:
        """Whether the line's statement has started again, although no loop variable has changed.

        The signs are a jump backwards, a target that has been written, or a new call of one
        function.
        """
        offset, statement = self.frame.f_lasti, line.statement
        if offset > self.offset:
            return False
        if offset < self.offset and not statement.hidden:
            return True
        if all(passage_between(statement, statement).counters):
            return False  # one of them would have shown it
        for place, before in zip(line.places, line.held):
            now = place.read(scope)
            if place.holder is not None and now is not before and type(now) is not np.ndarray:
                return not isinstance(place.key, slice)
        if callee is None or self.callee is None or callee is self.callee:
            return False
        return callee.f_code is self.callee.f_code and callee.f_code.co_name in statement.callees

    def _begin_turn(self, loop: SourceStatement, statement: SourceStatement, scope: Scope) -> None:
        """Open the block for a loop's next iteration, named as in "i = 3", or else "turn 4"."""
        around = self.turns[-1]
        self._counts[around, loop] += 1
        name = f"turn {self._counts[around, loop]}"
        if loop.variable and loop.keeps_variable_until(statement):
            number = scope.read(loop.variable)
            if _is_simple_number(number):
                name = f"{loop.variable} = {number}"
        self.turns.append(Block("turn", name, (), Source(loop.text), around))

    # Lines

    def _begin_line(self, statement: SourceStatement, scope: Scope) -> None:
        """Open the block for a statement, and a turn for each loop that it has newly entered."""
        loops = statement.loops[self.outer_loops :]
        for loop in loops[len(self.turns) - 1 :]:
            self._begin_turn(loop, statement, scope)
        places = [place_of(target, scope) for target in statement.targets]
        name = ", ".join([place.name for place in places])
        reads = aliases_of(statement.reads, statement.literals, scope)
        self.block = Block("line", name, (), Source(statement.text, (), (), reads), self.turns[-1])
        self.is_in_loop = bool(loops)
        self.line = line = Line(statement, [self.block], node.next_serial(), places, [], {})
        if loops:
            line.held = [place.read(scope) for place in places]
            line.variables = {name: scope.read(name) for name in loops[0].stored_within}

    def _finish_line(self, scope: Scope, now: SourceStatement) -> None:
        """Record what the finished statement assigned. `now` is the statement running now."""
        if (line := self.line) is None:
            return
        if earlier := self._hidden_line:
            give_outputs(earlier.blocks, earlier.places, scope, earlier.since, line.since)
            self._hidden_line = None
        if scope.hidden and any(place.name in scope.hidden for place in line.places):
            self._hidden_line = line
            return
        overwritten = passage_between(line.statement, now).overwritten
        places = [place for place in line.places if place.name not in overwritten]
        give_outputs(line.blocks, places, scope, line.since)

    # The end

    def finish(self, caller: Follower | None) -> None:
        """Close the last line of a frame that has ended, and give its call's block its outputs.

        If the returned Values cannot be read here, the `caller`'s line supplies them later.
        """
        if self.listing is None or (line := self.line) is None:
            return
        scope, last = Scope(self.frame), self.listing.statements[self.frame.f_lasti // 2]
        self._finish_line(scope, last)
        if self.call is None or self.is_resumable or not isinstance(last.syntax, ast.Return):
            return
        returners = [self.call]
        if last is line.statement:
            returners += line.blocks
        elif last.syntax.value is not None:
            places = [place_of(part, scope) for part in unpacked(last.syntax.value)]
            if give_outputs(returners, places, scope, -1):
                return
        if caller is not None:
            caller.offer_result(self.frame, returners)

    def offer_result(self, callee: FrameType, returners: list[Block]) -> None:
        """Let `returners` share the current line's outputs, if those are what `callee` returned."""
        if self.listing is None or self.line is None or callee is not self.callee:
            return
        if call := self.line.statement.final_call:
            name, called = callee.f_code.co_name, called_name(call)
            is_named = name == called or (name == "__call__" and not hasattr(builtins, called))
            _, last_line, _, end = self.listing.positions[self.offset // 2]
            if is_named and (last_line, end) == (call.end_lineno, call.end_col_offset):
                self.line.blocks[1:] = returners


def is_resumable(frame: FrameType) -> bool:
    """Whether a frame belongs to a generator or a coroutine."""
    return bool(frame.f_code.co_flags & RESUMABLE)


def _first_changed(indicators: list[set[str]], line: Line, scope: Scope) -> int | None:
    """Return the depth of the outermost loop with an indicator that is new since `line` began."""
    for depth, names in enumerate(indicators):
        for name in names:
            if scope.read(name) is not line.variables[name]:
                return depth
    return None


def _has_not_risen(counter: Any, line: Line, scope: Scope) -> bool:
    """Whether a loop has a counter that has failed to go up, which shows that it restarted."""
    before = line.variables.get(counter)
    return type(before) is int and type(now := scope.read(counter)) is int and now <= before


def _is_simple_number(thing: Any) -> bool:
    """Whether this is a number short enough to name a turn, as in "i = 3"."""
    kind = type(thing)
    is_number = issubclass(kind, _NUMBERS) and kind not in (bool, np.timedelta64)
    return is_number and -1e9 < thing < 1e9 and len(str(thing)) <= 10
