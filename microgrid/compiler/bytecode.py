"""What a function's code reads and does, found without running it."""

import dis
import functools
import itertools
from dataclasses import dataclass, field
from types import CodeType

_LOAD_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_HAZARDS = {
    "STORE_GLOBAL": "assigns to the global {}",
    "DELETE_GLOBAL": "deletes the global {}",
    "DELETE_ATTR": "deletes the attribute {}",
    "IMPORT_NAME": "imports {}",
    "LOAD_BUILD_CLASS": "defines a class",
    "MATCH_CLASS": "matches on a class",
    "PUSH_EXC_INFO": "has a try or a with statement",
}
_WAYS_OUT = {"tofile", "dump", "ctypes", "setflags", "gi_frame"}  # of arrays and generators
_PLAIN_DUNDERS = {"__init__", "__call__", "__name__", *vars(float).keys() - vars(object).keys()}
_PLAIN_DUNDERS |= {"__getitem__", "__len__"}
_WRITES = {"STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"}
_WRITING_METHODS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "extendleft", "insert", "pop"),
    *("popitem", "popleft", "remove", "reverse", "rotate", "setdefault", "sort", "update"),
}


@dataclass
class Reading:
    # Each variable from outside, with the attributes taken straight from it: ("np", "random").
    global_paths: list[tuple[str, ...]] = field(default_factory=list)
    free_paths: list[tuple[str, ...]] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)
    hazard: str | None = None  # something that generated code would not repeat
    asks_types: bool = False
    may_write: bool = False  # to a container, which may well be its own


@functools.lru_cache(maxsize=4096)
def read(code: CodeType) -> Reading:
    reading = Reading()
    _read(code, set(code.co_freevars), reading)
    reading.asks_types |= "dtype" in reading.attributes
    reading.may_write |= not reading.attributes.isdisjoint(_WRITING_METHODS)
    for name in sorted(reading.attributes):
        if name in _WAYS_OUT or (name.startswith("__") and name not in _PLAIN_DUNDERS):
            reading.hazard = f"uses .{name}"
    return reading


def _read(code: CodeType, free: set[str], reading: Reading) -> None:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for i, step in enumerate(steps):
        action, name = step.opname, step.argval
        if action == "LOAD_GLOBAL":
            reading.global_paths.append(_path(steps, i))
        elif action == "LOAD_DEREF" and name in free:
            reading.free_paths.append(_path(steps, i))
        elif action in _LOAD_ATTRIBUTE:
            reading.attributes.add(name)
        elif action in _HAZARDS:
            reading.hazard = _HAZARDS[action].format(name)
        elif action in ("STORE_DEREF", "DELETE_DEREF") and name in free:
            reading.hazard = f"assigns to the nonlocal {name}"
        elif action == "STORE_ATTR" and name != "label" and not _is_new_self(code, steps[i - 1]):
            reading.hazard = f"assigns to the attribute {name}"
        elif action == "IS_OP":
            other = steps[i - 1]
            is_none = other.opname == "LOAD_CONST" and other.argval is None
            reading.asks_types |= not (is_none or other.opname == "LOAD_COMMON_CONSTANT")
        elif action in _WRITES or (action == "BINARY_OP" and step.argrepr.endswith("=")):
            reading.may_write = True
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and inner.co_name != "__annotate__":  # never run
            _read(inner, free.intersection(inner.co_freevars), reading)


def _path(steps: list[dis.Instruction], start: int) -> tuple[str, ...]:
    following = (steps[i] for i in range(start + 1, len(steps)))
    attributes = itertools.takewhile(lambda step: step.opname in _LOAD_ATTRIBUTE, following)
    return steps[start].argval, *(step.argval for step in attributes)


def _is_new_self(code: CodeType, load: dis.Instruction) -> bool:
    """Whether an instruction loads the object that a constructor is filling in."""
    if code.co_name not in ("__init__", "__post_init__") or "LOAD_" not in load.opname:
        return False
    name = load.argval[-1] if isinstance(load.argval, tuple) else load.argval  # two loads in one
    return load.opname not in _LOAD_ATTRIBUTE and name == code.co_varnames[0]
