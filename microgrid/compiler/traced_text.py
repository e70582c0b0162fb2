"""Tracing text, so that one trace serves many words or names.

Traced text is an entry of a vocabulary, chosen by a traced index. Looking it up in a dict, whole
or letter by letter, becomes a `pick` from a table over that vocabulary. Any other use makes the
index concrete.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from microgrid.compiler import obstacles
from microgrid.compiler.indexing import pick
from microgrid.compiler.traced_numbers import TracedScalar, concrete, typed
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.operation import NUMBER


class TracedText:
    """Replaces the string `options[index]` in a trace. `length` is the whole word's, traced."""

    def __init__(self, options: Sequence[str], index: TracedScalar, length: TracedScalar) -> None:
        self._options, self._index, self._length = options, index, length

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance
        return str

    def _real(self) -> str:
        """Return the actual string. The trace is then valid only for this string."""
        return self._options[concrete(self._index, obstacles.TEXT)]  # type: ignore[no-any-return]

    def _changed(self, change: Callable[[str], str]) -> "TracedText":
        """Return the traced text that results from applying `change` to this text."""
        return TracedText(list(map(change, self._options)), self._index, self._length)

    def __len__(self) -> int:
        concrete(self._length, obstacles.INDEX)
        return len(self._options[self._index.example])

    def __getitem__(self, part: Any) -> "TracedText":
        if not isinstance(part, slice):
            place = range(len(self))[part]
            part = slice(place, place + 1)
        return self._changed(operator.itemgetter(part))

    def __iter__(self) -> Iterator["TracedText"]:
        return map(self.__getitem__, range(len(self)))

    def __add__(self, other: Any) -> "TracedText":
        return self._changed(operator.methodcaller("__add__", _as_it_is(other)))

    def __radd__(self, other: str) -> "TracedText":
        return self._changed(other.__add__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    def looked_up(self, find: Callable[[str], Any]) -> Any:
        """Return `find(text)` as a traced number. `find` gives NaN for text that it lacks."""
        numbers = list(map(find, self._options))
        node = Value.apply(pick, (self._index, *map(float, numbers)))
        tracer.get().require(node == node)
        is_uniform = len({type(x) for x in numbers if x == x}) == 1
        return typed(node, numbers[self._index.example] if is_uniform else node._data)


def _as_it_is(thing: Any) -> Any:
    return thing._real() if type(thing) is TracedText else thing


def _on_real_text(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*map(_as_it_is, operands))


for _function in (hash, str, repr, format, int, float):
    setattr(TracedText, f"__{_function.__name__}__", _on_real_text(_function))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "contains"):
    setattr(TracedText, f"__{_name}__", _on_real_text(getattr(operator, _name)))


class TextTable(dict[str, Any]):
    """A read-only copy of a dict from text to numbers, which accepts traced text as a key."""

    @staticmethod
    def can_copy(thing: Any) -> bool:
        """Return whether `thing` is a plain dict from strings to numbers."""
        is_keyed = type(thing) is dict and set(map(type, thing)) == {str}
        return is_keyed and all(isinstance(x, NUMBER) for x in thing.values())

    def __getitem__(self, key: Any) -> Any:
        return self.get(key, math.nan) if type(key) is TracedText else super().__getitem__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        if type(key) is TracedText and isinstance(default, NUMBER):
            return key.looked_up(lambda text: dict.get(self, text, default))
        return super().get(key, default)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a change would not reach the real dict")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse
