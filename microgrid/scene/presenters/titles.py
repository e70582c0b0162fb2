"""How the title of a box writes its op."""

from collections.abc import Callable, Sequence

from microgrid import ops
from microgrid.engine import Value
from microgrid.ops import split_dot
from microgrid.symbolic.term import Term
from microgrid.symbolic.text import printable
from microgrid.symbolic.writer import Binding, Writer, binding_of_name

HOLE = "·"  # an input with no name. A letter could be taken for one of the user's variables.

_MOST_OPERANDS = 3
_LONGEST_OPERAND = 16


class _TitleWriter(Writer):
    def times(self, factors: Sequence[Term]) -> str:
        return " × "  # a dot would be taken for a hole


def write_op(node: Value, name: Callable[[Value], str], named: bool) -> tuple[str, bool]:
    """Return (title, is_formula) for a node's op, such as ("a × b", True) or ("×", False).

    `name(x)` gives an input's name, or "". The bare symbol is used where a formula would add only
    unnamed inputs. `named` says that the title follows the box's name, as in "y = …".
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
    has_known = holes < len(terms)
    says_more = (
        any(x.is_constant for x in terms)
        or op in (ops.neg, ops.identity)
        or (has_known and op in (ops.sub, ops.div, ops.power))  # the order shows
        or (named and (has_known or holes == 1))
    )
    if holes and (op is ops.total or not says_more):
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
    """Check whether a name can stand in a formula without being read as several things."""
    return binding_of_name(name) >= Binding.POWER
