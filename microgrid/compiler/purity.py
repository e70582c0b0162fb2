"""Deciding which library calls are pure, and watching which ones a traced function makes.

A pure function's result follows from its arguments, and it has no effect on the world. A change
to the user's own objects, or to a random generator, is found by `snapshot` instead.
"""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from microgrid.compiler import obstacles
from microgrid.compiler.obstacles import is_users, is_users_frame
from microgrid.compiler.trace import Trace

_PURE_PACKAGES = """abc argparse bisect builtins cmath collections contextlib copy dataclasses
    decimal enum fractions frozen_importlib frozen_importlib_external functools heapq importlib
    itertools math microgrid numbers numpy operator random re statistics string types typing
    warnings"""
_IMPURE_PARTS = "checking lessons pictures player plot recorder sheets training"  # of microgrid
_IMPURE_NAMES = """breakpoint datetime64 dump eval exec fromfile genfromtxt globals input load
    loadtxt memmap open print save savetxt savez savez_compressed tofile"""
_PURE, _IMPURE = set(_PURE_PACKAGES.split()), set(_IMPURE_NAMES.split())
_IMPURE_MODULES = tuple(f"microgrid.{part}" for part in _IMPURE_PARTS.split())


def is_pure(module: str, name: str = "") -> bool:
    """Return whether a library's function or class is known to be free of side effects."""
    package = module.partition(".")[0].lstrip("_")
    return package in _PURE and name not in _IMPURE and not module.startswith(_IMPURE_MODULES)


def home_of(builtin: Any) -> str:
    """Return the name of the module that defines a function or method written in C."""
    owner = builtin.__self__
    return str(builtin.__module__ or (owner if isinstance(owner, type) else type(owner)).__module__)


@contextmanager
def calls_watched(trace: Trace) -> Iterator[None]:
    """Within this block, stop the trace just before user code calls an impure function."""

    def judge(module: str, name: str) -> None:
        if not (is_pure(module, name) or is_users(module)):
            action = f"calls {module}.{name}".replace("builtins.", "")
            if module not in ("time", "datetime"):
                trace.stop(action)
            trace.note(f"{action}. {obstacles.OUTSIDE}")  # a clock is safe to read, so go on

    users: dict[Any, bool] = {}  # a cache by code object, since this runs at every call

    def on_event(frame: Any, event: str, callee: Any) -> None:
        if event == "call":
            caller = frame.f_back
        elif event == "c_call":
            caller = frame
            if callee is os.urandom:  # as for a generator with no seed
                trace.note(obstacles.RANDOM)
        else:
            return
        if (is_by_user := users.get(id(caller.f_code))) is None:
            is_by_user = users[id(caller.f_code)] = is_users_frame(caller)
        if is_by_user and event == "c_call":
            judge(home_of(callee), callee.__name__)
        elif is_by_user and not is_users_frame(frame):
            judge(str(frame.f_globals.get("__name__")), frame.f_code.co_name)

    profiler: Any = sys.getprofile()
    try:
        sys.setprofile(on_event)
        yield
    finally:
        sys.setprofile(profiler if callable(profiler) else None)
        if hasattr(profiler, "enable"):  # cProfile installs an object, not a function
            profiler.enable()


@contextmanager
def after_each_line(visit: Callable[[obstacles.Line], None]) -> Iterator[None]:
    """Within this block, call `visit(line)` after each line of user code has run."""
    running = obstacles.NOWHERE

    def on_event(frame: FrameType, event: str, _: object) -> Any:
        nonlocal running
        if not is_users_frame(frame):
            return None
        visit(running)
        running = obstacles.users_line(
            traceback.walk_stack(frame.f_back if event == "return" else frame)
        )
        return on_event

    debugger = sys.gettrace()
    try:
        sys.settrace(on_event)
        yield
    finally:
        sys.settrace(debugger)
