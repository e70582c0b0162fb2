"""What boxes are called, and how their ops are written."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.engine import Value
from microgrid.ops import split_dot
from microgrid.scene.record import Record
from microgrid.symbolic.term import Term
from microgrid.symbolic.text import printable, subscript, superscript, typeset
from microgrid.symbolic.writer import Binding, Writer

HOLE = "·"  # an input with no name. A letter could be taken for one of the user's variables.

_WORD_MARKS = str.maketrans("", "", "_,[]⁽⁾‖")
_MOST_OPERANDS = 3
_LONGEST_OPERAND = 8


@functools.lru_cache(maxsize=4096)  # a batch asks for the same few again and again
def neuron_index(layer: int, *indices: int | None) -> str:
    """The layer above the line and the rest below it, leaving out what a lone neuron lacks.

    >>> "w" + neuron_index(2, 0, 1), "w" + neuron_index(0, None, 1)
    ('w²₀₁', 'w₁')
    """
    return superscript(layer) * (layer > 0) + subscript(*(i for i in indices if i is not None))


class Names:
    """A node's name: its label, else its variable in `names`, else its place in a network."""

    def __init__(self, record: Record, names: Mapping[str, Any] | None = None) -> None:
        if names is not None and not isinstance(names, Mapping):
            raise TypeError(f"names must map names to Values, as locals() does, not {names!r:.60}")
        self._variables: dict[Value, tuple[str, tuple[int, ...]]] = {}
        for name, thing in list((names or {}).items()):
            if isinstance(name, str) and not name.startswith("_"):  # IPython's _, __ and _7
                for indices, node in _values_in(thing):
                    self._variables.setdefault(node, (name, indices))
        self._parameters: dict[Value, tuple[str, Any, int | None]] = {}  # letter, role, position
        seen = set[int]()  # a neuron's roles are the same objects on every sample
        for node in record.order:
            if node.role and id(node.role) not in seen:
                seen.add(id(node.role))
                for x, letter, position in _parameters_of(node):
                    if isinstance(x, Value) and x.op is None:
                        self._parameters.setdefault(x, (letter, node.role, position))

    def given(self, node: Value) -> str:
        """The name that the user gave, if any."""
        if node.label is not None and str(node.label).strip():
            return typeset(node.label)
        if node not in self._variables:
            return ""
        name, indices = self._variables[node]
        if indices and len(typeset(name)) > 1:
            return printable(name) + "".join(f"[{i}]" for i in indices)
        return typeset(name) + subscript(*indices)

    def __call__(self, node: Value) -> str:
        if given := self.given(node):
            return given
        if role := node.role:
            return f"{role.part}{neuron_index(role.layer, role.index)}"
        if node in self._parameters:
            letter, role, position = self._parameters[node]
            return letter + neuron_index(role.layer, role.index, position)
        return ""


def _parameters_of(node: Value) -> Iterator[tuple[Value | float, str, int | None]]:
    """What a neuron's z or a takes beside its input, each with its letter and its position."""
    if node.role.part == "z":
        weights, _, bias = split_dot(node.operands)
        yield from ((w, "w", i) for i, w in enumerate(weights))
        yield bias, "b", None
    elif node.op is not None and node.op.defaults:
        yield node.operands[-1], "γ", None


def _values_in(thing: Any, depth: int = 2) -> Iterator[tuple[tuple[int, ...], Value]]:
    """A Value, or those in a vector or matrix of them, each with its indices."""
    if isinstance(thing, Value):
        yield (), thing
    elif depth and _may_hold_values(thing):
        for i, entry in enumerate(thing):
            found = list(_values_in(entry, depth - 1))
            if not found:
                return  # some other data, which may be huge
            yield from (((i, *indices), node) for indices, node in found)


def _may_hold_values(thing: Any) -> bool:
    if isinstance(thing, np.ndarray):
        return thing.dtype == object and thing.ndim > 0
    return isinstance(thing, list | tuple)


class _TitleWriter(Writer):
    def times(self, factors: Sequence[Term]) -> str:
        return " × "  # a dot would be taken for a hole


def write_op(node: Value, name: Callable[[Value], str], named: bool) -> tuple[str, bool]:
    """How a box shows its op, and whether that is a formula and not the bare symbol.

    The symbol serves where a formula would add nothing but holes. A `named` box reads "y = …".
    """
    op, operands = node.op, node.operands
    if op is None:
        return "", False
    symbol = printable(op.symbol)
    if op is ops.dot:
        return _write_dot(node, name), named
    if not 0 < len(operands) <= _MOST_OPERANDS:
        return symbol, False
    terms = tuple(_operand(x, name) for x in operands)
    holes = sum(x.name == HOLE for x in terms)
    if op is ops.total:
        worth_spelling = not holes
    else:
        order_shows = op in (ops.sub, ops.div, ops.power) and holes < len(terms)
        says_more = order_shows or not holes or any(x.is_constant for x in terms)
        worth_spelling = named or says_more or op in (ops.neg, ops.identity)
    if not worth_spelling:
        return symbol, False
    if op is ops.chosen:
        return _TitleWriter().call(symbol, terms).text, True
    return _TitleWriter().within(Term(op=op, operands=terms), Binding.SUM), True


def _write_dot(node: Value, name: Callable[[Value], str]) -> str:
    weights, inputs, bias = split_dot(node.operands)
    product = "Σ w²" if all(w is x for w, x in zip(weights, inputs)) else "w·x"
    if isinstance(bias, Value):
        return f"{product} + b"
    constant = _TitleWriter().within(_operand(bias, name), Binding.QUOTIENT)
    return f"{product} + {constant}" if bias else product


def _operand(operand: Value | float, name: Callable[[Value], str]) -> Term:
    if not isinstance(operand, Value):
        return Term(float(operand))
    word = name(operand)
    return Term(name=word if is_word(word) and len(word) <= _LONGEST_OPERAND else HOLE)


def is_word(name: str) -> bool:
    """Whether a name can stand in a formula and not be taken for several things."""
    return name.translate(_WORD_MARKS).isalnum()
