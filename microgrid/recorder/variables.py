"""Read the user's variables without running any of their code, such as a property."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Container, Iterable
from types import CodeType, FrameType, MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

from microgrid.core.blocks import Alias, Entries
from microgrid.core.node import Node, snapshot
from microgrid.recorder import tensors

UNKNOWN: Any = object()
MOST_ENTRIES = 100_000  # in one variable

_MOST_AXES = 8
_LARGEST_ALIAS = 2048  # entries
_PLAIN_INDEX = (
    *(ast.Name, ast.Load, ast.Constant, ast.Tuple, ast.Slice, ast.JoinedStr, ast.FormattedValue),
    *(ast.BinOp, ast.operator, ast.UnaryOp, ast.unaryop),
)


class Scope:
    """The variables of a frame, as they are now."""

    def __init__(self, frame: FrameType, hidden: Collection[str] = ()) -> None:
        self._locals, self._globals = frame.f_locals, frame.f_globals
        self.hidden = hidden

    def read(self, name: str) -> Any:
        """Return a variable's value, or UNKNOWN if it is unset or shadowed."""
        if name in self.hidden:
            return UNKNOWN
        found = self._locals.get(name, UNKNOWN)
        return self._globals.get(name, UNKNOWN) if found is UNKNOWN else found


class Place(NamedTuple):
    """A variable, attribute or item that can be assigned to. Its index is already evaluated."""

    name: str
    holder: Any = None  # None for a variable
    key: Any = None
    is_attribute: bool = False

    def read(self, scope: Scope) -> Any:
        """Return what the place holds now, or UNKNOWN if that cannot be read safely."""
        if self.holder is None:
            return scope.read(self.name)
        if self.is_attribute:
            return attributes_of(self.holder).get(self.key, UNKNOWN)
        kind = type(self.holder)
        if issubclass(kind, dict):
            return dict.get(self.holder, self.key, UNKNOWN)
        with contextlib.suppress(LookupError, TypeError):
            if issubclass(kind, np.ndarray):
                return np.asarray(self.holder)[self.key]
            if kind in (list, tuple):
                return self.holder[self.key]
        return UNKNOWN


def place_of(target: ast.expr, scope: Scope) -> Place:
    """Return the variable, attribute or item that an assignment's target refers to now.

    For `xs.append(…)` it is the new item. A target that is unsafe to evaluate reads as UNKNOWN.
    """
    if type(target) is ast.Name:
        return _variable(target.id)
    match target:
        case ast.Attribute(value, attribute):
            outer = place_of(value, scope)
            return Place(f"{outer.name}.{attribute}", outer.read(scope), attribute, True)
        case ast.Subscript(value, index):
            outer = place_of(value, scope)
            if (key := _key_of(index, scope)) is not UNKNOWN:
                return Place(f"{outer.name}[{key_text(key)}]", outer.read(scope), key)
        case ast.Call(ast.Attribute(value, "append")):
            outer = place_of(value, scope)
            if type(items := outer.read(scope)) is list:
                return Place(f"{outer.name}[{len(items)}]", items, len(items))
            return Place(outer.name, UNKNOWN)
    return Place(_text_of(target), UNKNOWN)


_variable = functools.lru_cache(1024)(Place)
_text_of = functools.lru_cache(256)(ast.unparse)


def _key_of(index: ast.expr, scope: Scope) -> Any:
    """Evaluate a subscript's index, or return UNKNOWN if that might run the user's code."""
    if (code := _compiled_index(index)) is None:
        return UNKNOWN
    given = {name: scope.read(name) for name in code.co_names if name != "[]"}
    if not all(issubclass(type(x), int | str | np.integer) for x in given.values()):
        return UNKNOWN
    try:
        return eval(code, {"[]": np.s_, **given})
    except (ArithmeticError, TypeError, ValueError):
        return UNKNOWN


@functools.lru_cache(256)
def _compiled_index(index: ast.expr) -> CodeType | None:
    """Compile an index that is plain arithmetic, and so safe to evaluate again; else None."""
    if not all(isinstance(x, _PLAIN_INDEX) for x in ast.walk(index)):
        return None
    expression = ast.Expression(ast.Subscript(ast.Name("[]", ast.Load()), index, ast.Load()))
    return compile(ast.fix_missing_locations(expression), "<index>", "eval")


def key_text(key: object) -> str:
    """Write an index as it would appear between square brackets."""
    if isinstance(key, tuple):
        return ", ".join(map(key_text, key))
    if isinstance(key, slice):
        parts = ["" if x is None else str(x) for x in (key.start, key.stop, key.step)]
        return ":".join(parts).removesuffix(":")
    return repr(key) if isinstance(key, str) else str(key)


def attributes_of(thing: object) -> dict[str, Any]:
    """Return the attributes in an object's `__dict__` and slots, without running properties."""
    found: dict[str, Any] = {}
    with contextlib.suppress(AttributeError):
        found = object.__getattribute__(thing, "__dict__")
    if hasattr(type(thing), "__slots__"):
        found = dict(found)
        for kind in type(thing).__mro__:
            for name, slot in vars(kind).items():
                if type(slot) is MemberDescriptorType:
                    with contextlib.suppress(AttributeError):
                        found[name] = slot.__get__(thing)
    return found


def values_in(thing: Any) -> Entries | None:
    """Return the entries of a Value, or of a rectangular list or array that holds Values.

    Plain numbers may be mixed in. For anything else, return None.
    """
    thing = tensors.as_arrays(thing)
    if issubclass(type(thing), Node):
        return Entries((thing,), (thing._data,), ())
    items = [thing]
    shape: list[int] = []
    while items and _is_sequence(items[0]) and len(shape) < _MOST_AXES:
        length = len(items[0])
        if length * len(items) > MOST_ENTRIES:
            return None
        if not all(_is_sequence(row) and len(row) == length for row in items):
            return None
        items = list(itertools.chain.from_iterable(items))
        shape.append(length)
    kinds = set(map(type, items))
    if not any(issubclass(kind, Node) for kind in kinds):
        return None
    if not all(issubclass(kind, Node | int | float | np.floating | np.integer) for kind in kinds):
        return None
    return Entries(*snapshot(items), tuple(shape))


def aliases_of(
    variables: Iterable[ast.Name | ast.Attribute], literals: Container[object], scope: Scope
) -> list[Alias]:
    """Return an Alias (name, shape, entries) for each small array, int list or float variable.

    A float is left out if another variable, or one of the line's `literals`, has the same value.
    """
    found = []
    floats: dict[float, set[str]] = defaultdict(set)
    for variable in variables:
        place = place_of(variable, scope)
        name, thing = place.key or place.name, tensors.as_arrays(place.read(scope), _LARGEST_ALIAS)
        if type(thing) is list and thing and all(type(x) is int for x in thing):
            thing = np.array(thing)
        if issubclass(type(thing), float) and thing not in literals:
            floats[float(thing)].add(name)
        elif issubclass(type(thing), np.ndarray) and thing.ndim and thing.size <= _LARGEST_ALIAS:
            entries = np.asarray(thing).ravel().tolist()
            if thing.dtype == object:
                serials = [x.serial if isinstance(x, Node) else None for x in entries]
                found.append(Alias(name, thing.shape, tuple(serials)))
            elif thing.dtype.kind in "biuf":
                found.append(Alias(name, thing.shape, tuple(entries), is_plain=True))
    for number, (name, *namesakes) in floats.items():
        if not namesakes:
            found.append(Alias(name, (), (number,), is_plain=True))
    return found


def _is_sequence(thing: Any) -> bool:
    """Whether this is a list, tuple or object array, any of which could hold Values."""
    kind = type(thing)
    if issubclass(kind, np.ndarray):
        return bool(thing.dtype == object and thing.ndim)
    return issubclass(kind, list | tuple)
