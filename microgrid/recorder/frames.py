"""Follow a stack frame through its lines and loop iterations, and make a block for each.

An iteration of a loop is called a turn here, as it is in the pictures.
"""

from __future__ import annotations

import ast
import builtins
import inspect
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np

from microgrid.core import node
from microgrid.core.blocks import Block, CodeKind, Source
from microgrid.recorder.lines import Line, read_outputs
from microgrid.recorder.sources import Listing
from microgrid.recorder.statements import SourceStatement, called_name, unpacked
from microgrid.recorder.variables import Scope, aliases_of, place_of

RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def new_block(kind: CodeKind, name: str, text: str, parent: Block) -> Block:
    """Create the block for a line, a call or a turn, with its source text."""
    return Block(kind, name, (), Source(text), parent)


@dataclass(slots=True)
class Turn:
    """One iteration of a loop. The outermost Turn stands for the whole run of the frame."""

    block: Block
    # How many turns each loop inside this one has made so far
    counts: dict[SourceStatement, int] = field(default_factory=dict)


class Follower:
    """Tracks which statement and which loop iteration one stack frame is in.

    It sees the frame only when a node is made, so it must infer what happened in between.
    """

    def __init__(
        self, frame: FrameType, listing: Listing | None, block: Block, opened: Block | None
    ) -> None:
        self.frame = frame
        self.listing = listing
        self.opened = opened  # the innermost of microgrid's own blocks when the frame began
        self.block = block  # the block that a node made now belongs to
        self.call: Block | None = None
        self.outer_loops = 0  # how many loops enclose `with record()`; they get no blocks
        self.is_resumable = False
        self.is_in_loop = False
        self.offset = -1  # of the bytecode instruction that was running
        self.callee: FrameType | None = None  # the frame that the instruction had called
        self.line: Line | None = None
        self._turns = [Turn(block)]
        self._hidden_line: Line | None = None

    def advance(self, callee: FrameType | None) -> bool:
        """Update the current line and loop blocks to where the frame is now, calling `callee`.

        Return whether a new execution of a statement has begun.
        """
        if self.listing is None:
            return False
        offset, line = self.frame.f_lasti, self.line
        if line is not None and offset == self.offset:
            statement = line.statement
        else:
            statement = self.listing.statement_at(offset)
        is_same = line is not None and line.statement is statement
        if not is_same or (self.is_in_loop and not self._is_same_call(callee)):
            scope = Scope(self.frame, statement.hidden)
            kept = self._turns_kept(statement, scope, callee)
            is_same = is_same and kept == len(self._turns)
            if not is_same:
                self._finish_line(scope, statement)
                del self._turns[kept:]
                self._begin_line(statement, scope)
        if line is not None and offset != self.offset:
            line.returners = []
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
        passage = line.statement.passage_to(statement)
        indicators = passage.indicators[self.outer_loops :]
        loops = statement.loops[self.outer_loops : len(passage.indicators)]
        turned = None
        for depth, names in enumerate(indicators):
            if _any_changed(names, line.variables, scope):
                turned = depth
                break
        if turned is None:
            if not loops or not (passage.needs_a_turn or self._ran_again(line, scope, callee)):
                return 1 + len(loops)
            turned = len(loops) - 1
        # A loop whose counter has not gone up has begun afresh, in a new turn of one around it.
        while turned > 0 and _has_not_risen(loops[turned], indicators[turned], line, scope):
            turned -= 1
        return 1 + turned

    def _ran_again(self, line: Line, scope: Scope, callee: FrameType | None) -> bool:
        """Whether the same statement has started again, although no loop variable has changed.

        The signs are a jump backwards, a target that has been written, or a new call of one
        function.
        """
        assert self.listing is not None
        offset, statement = self.frame.f_lasti, line.statement
        if offset > self.offset or self.listing.statement_at(offset) is not statement:
            return False
        if offset < self.offset and not statement.hidden:
            return True
        indicators = statement.passage_to(statement).indicators
        if all(loop.counter in names for loop, names in zip(statement.loops, indicators)):
            return False  # one of them would have shown it
        for place, before in zip(line.places, line.held):
            now = place.read(scope)
            if place.holder is not None and now is not before and type(now) is not np.ndarray:
                return not isinstance(place.key, slice)
        return (
            callee is not None
            and self.callee is not None
            and callee is not self.callee
            and callee.f_code is self.callee.f_code
            and callee.f_code.co_name in statement.callees
        )

    def _begin_turn(self, loop: SourceStatement, statement: SourceStatement, scope: Scope) -> None:
        """Open the block for a loop's next iteration, named as in "i = 3", or else "turn 4"."""
        around = self._turns[-1]
        count = around.counts[loop] = around.counts.get(loop, 0) + 1
        name = f"turn {count}"
        if loop.variable and not statement.is_stored_on_the_way(loop.variable, loop):
            number = scope.read(loop.variable)
            if _is_simple_number(number):
                name = f"{loop.variable} = {number}"
        self._turns.append(Turn(new_block("turn", name, loop.text, around.block)))

    # Lines

    def _begin_line(self, statement: SourceStatement, scope: Scope) -> None:
        """Open the block for a statement, and a turn for each loop that it has newly entered."""
        loops = statement.loops[self.outer_loops :]
        for loop in loops[len(self._turns) - 1 :]:
            self._begin_turn(loop, statement, scope)
        places = [place_of(target, scope) for target in statement.targets]
        name = ", ".join([place.name for place in places])
        self.block = new_block("line", name, statement.text, self._turns[-1].block)
        if reads := aliases_of(statement.reads, statement.literals, scope):
            self.block.detail = Source(statement.text, reads=reads)
        self.is_in_loop = bool(loops)
        held, variables = [], {}
        if loops:
            held = [place.read(scope) for place in places]
            variables = {name: scope.read(name) for name in loops[0].stored_within}
        self.line = Line(statement, self.block, node.next_serial(), places, held, variables, [])

    def _finish_line(self, scope: Scope, now: SourceStatement) -> None:
        """Record what the finished statement assigned. `now` is the statement running now."""
        if (waiting := self._hidden_line) is not None and self.line is not None:
            outputs = read_outputs(waiting.places, scope)
            if outputs and outputs.newest < self.line.since:
                waiting.give(outputs)
            self._hidden_line = None
        if (line := self.line) is None:
            return
        if scope.hidden and any(place.name in scope.hidden for place in line.places):
            self._hidden_line = line  # read it later: a comprehension shadows the name for now
            return
        places = line.places
        if overwriters := line.statement.overwriters:
            start = line.statement.index
            overwritten = {x for x, end in overwriters.items() if not start <= now.index <= end}
            places = [place for place in places if place.name not in overwritten]
        line.give(read_outputs(places, scope))

    # The end

    def finish(self, caller: Follower | None) -> None:
        """Close the last line of a frame that has ended, and give its call's block its outputs.

        If the returned Values cannot be read here, the `caller`'s line supplies them later.
        """
        if self.listing is None or (line := self.line) is None:
            return
        scope, last = Scope(self.frame), self.listing.statement_at(self.frame.f_lasti)
        self._finish_line(scope, last)
        if self.call is None or self.is_resumable or not isinstance(last.syntax, ast.Return):
            return
        returners = [self.call]
        if last is line.statement:
            returners += [line.block, *line.returners]
        elif last.syntax.value is not None:
            places = [place_of(part, scope) for part in unpacked(last.syntax.value)]
            if outputs := read_outputs(places, scope):
                outputs.give_to(self.call)
                return
        if caller is not None and caller.line is not None and caller.takes_result_of(self.frame):
            caller.line.returners = returners

    def takes_result_of(self, callee: FrameType) -> bool:
        """Whether the current line's result is exactly what `callee` returned."""
        assert self.line is not None and self.listing is not None
        call = self.line.statement.final_call
        if call is None or callee is not self.callee:
            return False
        name, called = callee.f_code.co_name, called_name(call)
        is_named = name == called or (name == "__call__" and not hasattr(builtins, called))
        ends_there = self.listing.end_at(self.offset) == (call.end_lineno, call.end_col_offset)
        return is_named and ends_there


def is_resumable(frame: FrameType) -> bool:
    """Whether a frame belongs to a generator or a coroutine."""
    return bool(frame.f_code.co_flags & RESUMABLE)


def _any_changed(names: list[str], before: dict[str, Any], scope: Scope) -> bool:
    """Whether any of these variables now refers to another object than it did before."""
    return any(scope.read(name) is not before[name] for name in names)


def _has_not_risen(loop: SourceStatement, indicators: list[str], line: Line, scope: Scope) -> bool:
    """Whether a loop's counter has failed to go up, which shows that the loop restarted."""
    if loop.counter is None or loop.counter not in indicators:
        return False
    before, now = line.variables[loop.counter], scope.read(loop.counter)
    return type(before) is int and type(now) is int and now <= before


def _is_simple_number(thing: object) -> bool:
    """Whether this is a number short enough to name a turn, as in "i = 3"."""
    kind = type(thing)
    if kind is bool or not issubclass(kind, int | float | np.integer | np.floating):
        return False
    return -1e9 < thing < 1e9 and len(str(thing)) <= 10  # type: ignore[operator]
