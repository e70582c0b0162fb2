"""Run a formula's program on numbers, Values, or arrays of either."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from microgrid import functions, operation, ops
from microgrid.arrays import Array, as_array
from microgrid.engine import Value
from microgrid.formula.errors import FormulaError, brief, two_ways
from microgrid.formula.functions import COMPOSITES, matrix_product, outer_product, transpose
from microgrid.formula.program import Code, Instruction, Program, SummedAxis
from microgrid.operation import DomainError, Op

MOST_TERMS = 1_000_000  # of all the sums in one call

# The == of two Values asks whether they are one node, so equality is put in terms of order.
CONDITIONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    ">": operator.gt,
    "≤": operator.le,
    "≥": operator.ge,
    "=": lambda a, b: (a <= b) & (a >= b),
    "≠": lambda a, b: (a < b) | (a > b),
    "and": operator.and_,
    "or": operator.or_,
}
# The missing "otherwise" branch of cases. Choosing it raises a DomainError.
_uncovered = Op(
    "cases",
    lambda x: math.sqrt(-1.0),
    lambda y, x: (0.0,),
    array=lambda x: x * math.nan,
    domain="none of the cases holds",
)


def evaluate(program: Program, given: Mapping[str, Any]) -> Any:
    """Run a program on the given inputs, which are keyed by `names.key`, and return its result."""
    run = _Run(program)
    for key, argument in given.items():
        if isinstance(argument, list | tuple | np.ndarray):
            argument = _as_array(argument)
        run.in_graph |= isinstance(argument, Value | Array)
        run.slots[program.inputs[key]] = argument
    result = run.code(program.code)
    return float(result) if type(result) is np.float64 else result


def _as_array(numbers: Any) -> Any:
    """Convert to an Array if any entry is a Value, and otherwise to a NumPy array.

    Integers and booleans become floats.
    """
    if isinstance(numbers, Array):
        return numbers
    array = np.asarray(numbers)
    if array.dtype == object and any(isinstance(x, Value) for x in array.flat):
        return as_array(array)
    return array.astype(float) if array.dtype.kind in "biu" else array


def _whole(number: Any) -> int:
    """Return an index or a bound as an int. Raise ValueError if it is not a whole number."""
    plain = number.data if isinstance(number, Value) else number
    if np.ndim(plain) or not float(plain).is_integer():
        raise ValueError("an index or a bound is one whole number")
    return int(plain)


def _ndim(x: Any) -> int:
    """Return the number of axes of an array, or 0 for anything else. Faster than `np.ndim`."""
    return x.ndim if isinstance(x, np.ndarray) else 0


class _Run:
    """One evaluation of a program. Each kind of tree but "op" is run by the method of that name."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.slots = program.slots.copy()
        self.in_graph = False  # whether any input is a Value
        self.rows: set[int] = set()  # the slots that hold row vectors, such as xᵀ
        self.terms = 0

    def code(self, code: Code) -> Any:
        """Run a list of instructions, and return the value of its output slot."""
        slots, has_rows = self.slots, self.program.has_rows
        for step in code.instructions:
            tree, operands = step.tree, [slots[i] for i in step.operands]
            try:
                if tree.kind == "op":
                    result = tree.detail(*operands)
                else:
                    result = getattr(self, tree.kind)(step, *operands)
            except FormulaError:
                raise
            except DomainError as error:
                vars(error).setdefault("span", (tree.start, tree.end))
                raise
            except (ValueError, IndexError) as error:
                raise FormulaError(str(error), self.program.text, tree.start, tree.end) from None
            if step.label is not None and self.in_graph:
                result = _named(result, step.label)
            if has_rows and _ndim(result) == 1 and self._gives_row(step):
                self.rows.add(step.output)
            slots[step.output] = result
        return slots[code.output]

    def _gives_row(self, step: Instruction) -> bool:
        """Whether the vector that an instruction produces is a row, and not a column."""
        is_row = [i in self.rows for i in step.operands]
        if step.tree.kind == "transpose":
            turns = bool(step.tree.detail != ".T")  # NumPy's .T leaves a vector as it is
            return is_row[0] != turns
        if step.tree.kind == "product" and _ndim(self.slots[step.operands[0]]) > 1:
            return False
        return any(is_row)

    def _quote(self, step: Instruction, part: int) -> str:
        """Return the text of one of an instruction's operands, for a message."""
        tree = step.tree.parts[part]
        return brief(self.program.text[tree.start : tree.end].strip())

    def product(self, step: Instruction, a: Any, b: Any) -> Any:
        """Multiply a and b: entry by entry, as matrices, or as a column times a row."""
        sign = step.tree.detail
        if sign in ("*", "⊙") or not (_ndim(a) and _ndim(b)):
            return ops.mul(a, b)
        if sign == "×":
            if a.ndim == b.ndim == 1:
                return ops.mul(a, b)
            left, right = self._quote(step, 0), self._quote(step, 1)
            raise ValueError(two_ways(f"{left}·{right}", f"{left} ⊙ {right}"))
        left_is_row, right_is_row = (i in self.rows for i in step.operands)
        if a.ndim == b.ndim == 1 and right_is_row:
            if left_is_row:
                raise ValueError("two rows have no matrix product: transpose only one of them")
            return outer_product(a, b)
        return matrix_product(a, b)

    def transpose(self, step: Instruction, x: Any, *exponent: Any) -> Any:
        """Return the transpose of x, or x to the power T if a variable T is passed as `exponent`.

        Raise ValueError for x^T where an array has a T to go with it, or a number has none.
        """
        if exponent and _ndim(x):
            base = self._quote(step, 0)
            raise ValueError(two_ways(f"{base}^\\top for the transpose", f"({base}^T) for a power"))
        if exponent:
            return ops.power(x, *exponent)
        if step.tree.detail == "^T" and not _ndim(x):
            problem = f"{self._quote(step, 0)} is one number, so it has no transpose"
            raise ValueError(f"{problem}: for a power, give T a value")
        return transpose(x)

    def inverse(self, step: Instruction, x: Any, exponent: float) -> Any:
        """Return x to the power −1. A square matrix is refused, as its inverse may be meant."""
        if _ndim(x) == 2 and x.shape[0] == x.shape[1]:
            raise ValueError(
                "this could be a matrix's inverse, which is not supported. "
                f"For each entry's reciprocal, write 1/{self._quote(step, 0)}"
            )
        return ops.power(x, exponent)

    def call(self, step: Instruction, *operands: Any) -> Any:
        """Call one of the array functions in `COMPOSITES`."""
        name, options = step.tree.detail
        return COMPOSITES[name](*operands, **options)

    def vector(self, step: Instruction, *entries: Any) -> Any:
        """Stack numbers into a vector, or vectors into a matrix."""
        if len(set(map(np.shape, entries))) > 1:
            raise ValueError("the rows of a matrix must be of one length")
        return _as_array([np.asarray(x) if _ndim(x) else x for x in entries])

    def slice(self, step: Instruction, *ends: Any) -> Any:
        """Build a slice from whichever of start, stop and step were written."""
        written = map(_whole, ends)
        return slice(*(next(written) if is_written else None for is_written in step.tree.detail))

    def index(self, step: Instruction, array: Any, *indices: Any) -> Any:
        """Index an array with square brackets, which count from 0."""
        name = self._quote(step, 0)
        if not _ndim(array):
            problem = f"{name} is one number, so it has no entries"
            raise ValueError(f"{problem}: give it a vector, or write {name}*[…] for a product")
        places = tuple(x if isinstance(x, slice) else _whole(x) for x in indices)
        try:
            return array[places]
        except IndexError:
            shape = " × ".join(map(str, array.shape))
            raise ValueError(f"{name} has {shape} entries, which [ ] counts from 0") from None

    def entry(self, step: Instruction, array: Any, *indices: Any) -> Any:
        """Index an array with subscripts, which count from 0 or 1 as the formula's sums do."""
        (base, *parts), places = step.tree.parts, []
        if len(parts) > _ndim(array):
            raise ValueError(
                f"this has more subscripts than its array has axes: give a "
                f"{'matrix' if parts[1:] else 'vector'}, or give the whole name a value"
            )
        for axis, (part, slot, index) in enumerate(zip(parts, step.operands[1:], indices)):
            first, count = self.program.origin(base.key, axis), array.shape[axis]
            place = self.slots[slot + 1] if part.kind == "counter" else _whole(index) - first
            if place not in range(count):
                raise ValueError(
                    f"there is no entry {place + first}: the {count} entries count from {first}"
                )
            places.append(place)
        return array[tuple(places)]

    def length(self, step: Instruction, array: Any) -> float:
        """Return the upper bound of a sum that runs along the whole of an array's axis."""
        axis, first = step.tree.detail
        return float((*np.shape(array), 1, 1, 1)[axis] - 1 + first)

    def member(self, step: Instruction, counter: float, *members: Any) -> Any:
        """Return the one of w1, w2, … that w_i stands for at this value of the counter."""
        wanted = f"{step.tree.detail}{int(counter)}"
        for tree, member in zip(step.tree.parts[1:], members):
            if tree.key == wanted:
                return member
        raise ValueError(f"the sum reaches {wanted}, which has no value")

    def condition(self, step: Instruction, a: Any, b: Any) -> Any:
        return CONDITIONS[step.tree.detail](a, b)

    def cases(self, step: Instruction, condition: Any) -> Any:
        """Evaluate the branch that the condition chooses, or choose entry by entry for arrays."""
        branches = [functools.partial(self.code, code) for code in step.inner]
        if len(branches) == 1:
            nowhere = np.zeros(condition.shape) if _ndim(condition) else 0.0
            branches.append(functools.partial(_uncovered, nowhere))
        if self.in_graph:
            return functions.where(condition, *branches)
        result = operation.where(condition, *branches)
        return ops.identity(result) if type(result) is int else result

    def series(self, step: Instruction, *bounds: Any) -> Any:
        """Return the value of a ∑ or ∏: its term, added or multiplied over the counter's range."""
        counter, uses, term = step.inner
        counts = self._range(step, uses, [_whole(x) for x in bounds])
        self.terms += max(counts.stop - counts.start, 0)
        if self.terms > MOST_TERMS:
            raise ValueError(f"a formula's sums can have {MOST_TERMS:,} terms")
        terms = []
        for place, count in enumerate(counts):
            self.slots[counter : counter + 2] = float(count), place
            terms.append(self.code(term))
        if step.tree.detail[0] == "sum":
            return ops.total(*terms)
        return functools.reduce(ops.mul, terms) if len(terms) > 1 else ops.mul(1.0, *terms or [1.0])

    def _range(self, step: Instruction, uses: list[SummedAxis], bounds: list[int]) -> range:
        """Return the values of a sum's counter, from its bounds or the arrays that it indexes."""
        letter = step.tree.detail[1]
        lengths = set()
        for array, axis, is_subscript in uses:
            if axis >= _ndim(self.slots[array]):
                kind = "matrix" if axis else "vector"
                raise ValueError(f"what {letter} is an index of must be a {kind}")
            if is_subscript or not bounds:
                lengths.add(self.slots[array].shape[axis])
        if len(lengths) > 1:
            sizes = " and ".join(map(str, sorted(lengths)))
            raise ValueError(f"{letter} runs along arrays of {sizes} entries")
        if not bounds:
            if not lengths:
                raise ValueError(
                    f"nothing says how far {letter} goes: write ∑_{{{letter}=1}}^{{3}}"
                )
            return range(lengths.pop())
        first, last = bounds
        if lengths and (first not in (0, 1) or lengths != {last - first + 1}):
            raise ValueError(
                f"{letter} goes from {first} to {last}, and there are {lengths.pop()} entries. "
                f"To take only some, write x[{letter}], which counts from 0"
            )
        return range(first, last + 1)


def _named(result: Any, label: str) -> Any:
    """Return a statement's result as a Value or an Array with this label.

    A result that is no float, array or Value is returned unchanged.
    """
    if isinstance(result, float):
        return Value(result, label)
    if isinstance(result, np.ndarray):
        return as_array(result).named(label)
    return result.named(label) if isinstance(result, Value) else result
