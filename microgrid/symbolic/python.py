"""A writer of Python source. Brackets keep the order of operations, on which rounding depends."""

from collections.abc import Mapping, Sequence

from microgrid import ops
from microgrid.operation import Op
from microgrid.symbolic import symbols
from microgrid.symbolic.term import Term
from microgrid.symbolic.writer import Binding, Operator, Piece, Writer, is_whole

_LEFT_TO_RIGHT = {
    Binding.PRODUCT: {ops.mul: "*", ops.div: "/", ops.mod: "%", ops.floor_divide: "//"},
    Binding.SUM: {ops.add: "+", ops.sub: "-"},
    Binding.BOTH: {symbols.both: "&"},
    Binding.EITHER: {symbols.either: "|"},
    Binding.LOOSE: {
        symbols.less: "<",
        symbols.less_equal: "<=",
        symbols.greater: ">",
        symbols.greater_equal: ">=",
        symbols.equal: "==",
        symbols.not_equal: "!=",
    },
}
# Any other op of the table is either a function of `math` or is written in terms of the rest.
OPERATORS = {
    op: Operator(f" {sign} ", binding, binding, Binding(binding + 1))
    for binding, signs in _LEFT_TO_RIGHT.items()
    for op, sign in signs.items()
} | {
    ops.power: Operator(" ** ", Binding.POWER, Binding.ATOM),
    ops.neg: Operator("-", Binding.FACTOR, Binding.FACTOR),
}


class PythonWriter(Writer):
    """A writer of terms as Python expressions.

    `functions` gives the names of the ops that are written as calls. `known` holds the text of each
    term that was written before; put a variable there to have it used in the term's place.
    """

    def __init__(self, functions: Mapping[str, Op]) -> None:
        self._calls = {op: name for name, op in functions.items()}
        self.known: dict[Term, Piece] = {}

    def piece(self, term: Term) -> Piece:
        if term not in self.known:
            self.known[term] = super().piece(term)
        return self.known[term]

    def applied(self, op: Op, operands: Sequence[Term]) -> Piece:
        # ** would give a complex number where pow raises, but not with a whole exponent.
        if op is ops.power and is_whole(operands[1]):
            return self.joined(OPERATORS[op], [operands[0], Term(int(operands[1].number))])
        if op in self._calls:
            return self.call(self._calls[op], operands)
        return self.joined(OPERATORS[op], operands)

    def numeral(self, term: Term) -> Piece:
        text = repr(term.number)
        return Piece(text, Binding.FACTOR) if text.startswith("-") else Piece(text)
