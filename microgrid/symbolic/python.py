"""Terms as Python. Brackets keep the order of the operations, since floats feel it."""

from collections.abc import Mapping, Sequence

from microgrid import ops
from microgrid.operation import Op
from microgrid.symbolic import symbols
from microgrid.symbolic.term import Term
from microgrid.symbolic.writer import Binding, Operator, Piece, Writer, is_whole


def _left_to_right(sign: str, binding: Binding) -> Operator:
    return Operator(f" {sign} ", binding, binding, Binding(binding + 1))


# Any other op of the table is either a function of `math` or is written in terms of the rest.
OPERATORS = {
    ops.add: _left_to_right("+", Binding.SUM),
    ops.sub: _left_to_right("-", Binding.SUM),
    ops.mul: _left_to_right("*", Binding.PRODUCT),
    ops.div: _left_to_right("/", Binding.PRODUCT),
    ops.mod: _left_to_right("%", Binding.PRODUCT),
    ops.floor_divide: _left_to_right("//", Binding.PRODUCT),
    ops.power: Operator(" ** ", Binding.POWER, Binding.ATOM),
    ops.neg: Operator("-", Binding.FACTOR, Binding.FACTOR),
    symbols.less: _left_to_right("<", Binding.LOOSE),
    symbols.less_equal: _left_to_right("<=", Binding.LOOSE),
    symbols.greater: _left_to_right(">", Binding.LOOSE),
    symbols.greater_equal: _left_to_right(">=", Binding.LOOSE),
    symbols.equal: _left_to_right("==", Binding.LOOSE),
    symbols.not_equal: _left_to_right("!=", Binding.LOOSE),
    symbols.both: _left_to_right("&", Binding.BOTH),
    symbols.either: _left_to_right("|", Binding.EITHER),
}


class PythonWriter(Writer):
    """`functions` names the ops that are calls. `known` holds what stands for earlier terms."""

    operators = OPERATORS

    def __init__(self, functions: Mapping[str, Op]) -> None:
        super().__init__()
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
