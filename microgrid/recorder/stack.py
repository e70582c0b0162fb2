"""`record`, and the hook that reads the call stack each time a node is made."""

from __future__ import annotations

import sys
import threading
import traceback
from contextlib import ExitStack
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any

from microgrid.core import node
from microgrid.core.blocks import Block, Source
from microgrid.recorder import sources, tensors
from microgrid.recorder.frames import Follower, is_resumable
from microgrid.recorder.inputs import VisibleValues, globals_used, variables_of

_active: ContextVar[Any] = ContextVar("recorder", default=None)  # the latest, even if it has ended
_running: set[Recorder] = set()  # in every thread
_lock = threading.Lock()


class record:
    """Record which line, call and loop iteration makes each node, so that pictures can show them.

    Use it as a context manager around ordinary code. Pictures and worked solutions then group the
    nodes into boxes, named after the code's own variables and functions.

    >>> from microgrid import Value
    >>> with record():
    ...     x = Value(3.0)
    ...     y = x * x + 1
    >>> y.block
    <line 'y'>

    It changes no number or label. A `record` inside another has no effect. If PyTorch has been
    imported, its calls are recorded too, and `draw` and the other views accept their tensors.
    """

    def __init__(self) -> None:
        self._recorders: list[Recorder | None] = []

    def __enter__(self) -> None:
        outer = _active.get()
        if outer in _running and outer.thread == threading.get_ident():
            self._recorders.append(None)
            return
        recorder = Recorder(sys._getframe(1))
        self._recorders.append(recorder)
        _active.set(recorder)
        with _lock:
            _running.add(recorder)
            node.current_block = _current_block

    def __exit__(self, *_: object) -> None:
        if (recorder := self._recorders.pop()) is None:
            return
        recorder.pytorch.close()
        with _lock:
            _running.remove(recorder)
            if not _running:
                node.current_block = node.open_block.get
        recorder.finish()


def _current_block() -> Block | None:
    """Return the block that a node made now belongs to.

    This runs for every node. Most nodes come from the same frame as the previous one, and skip the
    full walk of the stack.
    """
    opened: Block | None = node.open_block.get()
    recorder: Recorder = _active.get()
    if recorder not in _running:
        return opened
    frame: FrameType | None = sys._getframe(2)
    callee = None
    while frame is not None and id(frame.f_code) in recorder.skipped_code:
        callee, frame = frame, frame.f_back
    top = recorder.top
    if top is None or frame is not top.frame or top.is_resumable:
        return recorder.catch_up(sys._getframe(2), opened)
    if opened is not top.opened:
        return opened
    if top.is_in_loop or frame.f_lasti != top.offset:
        top.advance(callee)
    return top.block


class Recorder:
    """The state of one `with record()`. It keeps frames alive until then, to recognize them."""

    def __init__(self, frame: FrameType) -> None:
        self.thread = threading.get_ident()
        self.top: Follower | None = None
        self.skipped_code: dict[int, CodeType] = {}  # by id, since code is slow to hash
        self._opened = node.open_block.get()
        self._root = Block("record", "record", (), Source(""))
        self._followers: list[Follower] = []
        self._depths: dict[FrameType, int] = {}
        self._listings: dict[int, tuple[CodeType, sources.Listing | None]] = {}
        # A helper can enter `record` for its caller, so any of these may hold the `with`.
        self._starts = {x: x.f_lasti for x, _ in traceback.walk_stack(frame)}
        self._home = next(x for x in self._starts if x.f_globals.get("__name__") != "contextlib")
        self._inputs = VisibleValues(self._root, node.next_serial())
        self._inputs.add(variables_of(self._home))
        self.pytorch = ExitStack()
        if sys.modules.get("torch"):
            from microgrid.bridges.pytorch.mirror import Mirror

            tensors.mirror.set(self.pytorch.enter_context(Mirror(self._name_tensor)))

    def _name_tensor(self, tensor: object, values: object) -> None:
        """Add a PyTorch leaf's mirror, `values`, to the inputs, named after the user's variable."""
        frames = [self._home, *(follower.frame for follower in self._followers)]
        self._inputs.add_tensor(tensor, values, dict.fromkeys(frames))

    def catch_up(self, frame: FrameType | None, opened: Block | None) -> Block | None:
        """Walk the stack up from `frame`, close finished calls, open new ones, and return a block.

        That is the block for a node made now: the user's current line, or else `opened`, the
        innermost of microgrid's own blocks, if it was opened inside that line.
        """
        if threading.get_ident() != self.thread:  # one that was given a copy of the context
            return opened
        path: list[tuple[FrameType, FrameType | None]] = []  # each with the frame that it called
        callee = None
        while frame is not None:
            if id(frame.f_code) not in self.skipped_code:
                if frame not in self._starts and sources.is_debugger(frame):
                    return opened  # typed at its prompt, so no part of the program
                if self._is_followed(frame):
                    path.append((frame, callee))
                    if frame in self._depths and not is_resumable(frame):
                        break
            if frame in self._starts:
                break
            callee, frame = frame, frame.f_back
        if not path:
            self._finish_from(0)
            return self._root if opened is self._opened else opened
        first = path[-1][0]
        depth = 0 if is_resumable(first) else self._depths.get(first, 0)
        for frame, callee in reversed(path):
            self._follow(depth, frame, callee, opened)
            depth += 1
        top = self.top = self._followers[depth - 1]
        self._finish_from(depth)
        return top.block if opened is top.opened else opened

    def _follow(
        self, depth: int, frame: FrameType, callee: FrameType | None, opened: Block | None
    ) -> None:
        """Bring the Follower at this stack depth up to date with `frame`, which called `callee`.

        Start a new one if the frame is new there, and close deeper frames that have ended.
        """
        if self._depths.get(frame) != depth:
            self._finish_from(depth)
            self._depths[frame] = depth
            self._followers.append(self._begin(frame, opened))
        follower = self._followers[depth]
        if depth + 1 < len(self._followers) and not self._followers[depth + 1].is_resumable:
            self._finish_from(depth + 1)  # it has returned, or the walk would have stopped there
        if opened is follower.opened and follower.advance(callee):
            self._finish_from(depth + 1)

    def _is_followed(self, frame: FrameType) -> bool:
        """Whether a frame runs the user's own code, and no library's, lambda or comprehension.

        On first sight of that code, load its source and add the Values that it can see as inputs.
        """
        code = frame.f_code
        if id(code) in self._listings:
            return True
        is_home = code.co_filename == self._home.f_code.co_filename
        if sources.is_expression(code) or (sources.is_library(frame) and not is_home):
            self.skipped_code[id(code)] = code
            return False
        self._listings[id(code)] = code, sources.listing_of(frame)
        closure = {name: frame.f_locals.get(name) for name in code.co_freevars}
        self._inputs.add(
            variables_of(frame) if frame in self._starts else globals_used(frame) | closure
        )
        return True

    def _begin(self, frame: FrameType, opened: Block | None) -> Follower:
        """Return a Follower for a new frame, with a block for the call if it needs one."""
        _, listing = self._listings[id(frame.f_code)]
        if frame in self._starts:
            loops = listing.statements[self._starts[frame] // 2].loops if listing else ()
            return Follower(
                frame, listing, self._opened, self._root, [self._root], outer_loops=len(loops)
            )
        caller = self._followers[-1] if self._followers else None
        parent, outer = (caller.block, caller.opened) if caller else (self._root, self._opened)
        name = _function_name(frame)
        needs_block = name != "<module>"
        if opened is not outer and opened is not None:
            parent = opened
            needs_block = needs_block and name != opened.name  # a gate is already its call
        call = Block("call", name, (), Source(""), parent) if needs_block else None
        block = call or parent
        return Follower(frame, listing, opened, block, [block], call, is_resumable(frame))

    def _finish_from(self, depth: int) -> None:
        """Close the followed frames at this depth and deeper."""
        while len(self._followers) > depth:
            follower = self._followers.pop()
            del self._depths[follower.frame]
            self.top = self._followers[-1] if self._followers else None
            follower.finish(self.top)

    def finish(self) -> None:
        """End the recording, and release every frame."""
        try:
            self._finish_from(0)
            self._inputs.drop_unused_results(self._home)
        finally:  # the context keeps this object
            vars(self).clear()
            tensors.mirror.set(None)


def _function_name(frame: FrameType) -> str:
    """Return the name for a call's block. `__call__` and `forward` take their class's name."""
    code = frame.f_code
    if code.co_name not in ("__call__", "forward", "__init__"):
        return code.co_name
    owner = code.co_qualname.rpartition(".")[0].rpartition(".")[2]
    if owner in ("", "<locals>"):
        return code.co_name
    if code.co_varnames[:1] == ("self",) and "self" in (variables := frame.f_locals):
        owner = type(variables["self"]).__name__
    return f"{owner}.__init__" if code.co_name == "__init__" else owner
