"""`parse`: typed mathematics as a function. Nothing in the text is ever executed."""

import inspect
from collections.abc import Iterable
from typing import Any

from microgrid import ops
from microgrid.engine import Value
from microgrid.formula.program import CONSTANTS, Program, did_you_mean
from microgrid.formula.syntax import statements
from microgrid.formula.tokens import FormulaError, key

__all__ = ["Formula", "FormulaError", "parse"]

MOST_CHARACTERS = 1_000_000


def parse(text: str) -> "Formula":
    """Read a formula, and return a function that takes its variables as keywords.

    >>> f = parse("c = a + b; c * (b + 1)")
    >>> f.variables, f(a=2, b=1)
    (('a', 'b'), 6.0)
    >>> parse("y = σ(w₀x₀ − b)")(w0=Value(2), x0=1, b=2)
    Value(data=0.5, grad=0.0, label='y')
    """
    return Formula(text)


class Formula:
    """A parsed formula. Like an op, it takes Values, numbers or arrays, and gives the same kind."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f'parse takes text, such as "w*x + b", not {type(text).__name__}')
        if len(text) > MOST_CHARACTERS:
            problem = f"a formula can have {MOST_CHARACTERS:,} characters: write this one in Python"
            raise FormulaError(problem, text, MOST_CHARACTERS)
        found = list(statements(text))
        if not found:
            raise FormulaError("the formula is empty: write one such as w*x + b", text, 0)
        self.text = text
        self._program = program = Program(found)
        needed = [x for x in program.inputs if x not in CONSTANTS]
        self._needed = program.parameters | dict.fromkeys(needed)
        self.variables = tuple(program.inputs[x] for x in self._needed)

    def __repr__(self) -> str:
        return f"parse({self.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.text,)

    @property
    def __signature__(self) -> inspect.Signature:
        """The header f(w, x), by which `gradcheck` names positional inputs."""
        count = 1 if len(self.variables) == 1 else len(self._program.parameters)
        listed = self.variables[:count]
        kind = inspect.Parameter.POSITIONAL_ONLY
        named = inspect.Parameter("_named", inspect.Parameter.VAR_KEYWORD)
        return inspect.Signature([*(inspect.Parameter(name, kind) for name in listed), named])

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        given = self._bind(positional, named)
        in_graph = any(isinstance(x, Value) for x in given.values())
        known: dict[Any, Any] = CONSTANTS | given
        for index, (op, references, label) in enumerate(self._program.instructions):
            operands = [x if type(x) is float else known[x] for x in references]
            if op is ops.power and references[0] == "e" and "e" not in given:
                result = ops.exp(operands[1])
            else:
                result = op(*operands)
            if label is not None and in_graph and isinstance(result, Value | float):
                result = (result if isinstance(result, Value) else Value(result)).named(label)
            known[index] = result
        return result

    def _bind(self, positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        inputs, given = self._program.inputs, {}
        for name, argument in named.items():
            variable = name if name in inputs else key(name)
            if variable not in inputs:
                raise TypeError(self._why_unknown(name))
            if variable in given:
                raise TypeError(f"{name} is given twice, in two spellings: leave one out")
            given[variable] = argument
        missing = [x for x in self._needed if x not in given]
        if positional:
            listed = [x for x in missing if x in self._program.parameters]
            places = missing if len(missing) == 1 else listed
            if len(positional) > len(places):
                raise TypeError(
                    f"cannot tell which variables {len(positional)} positional argument(s) stand "
                    f"for: use keywords, or start the formula with f({_some(self.variables)}) ="
                )
            given.update(zip(places, positional))
        if absent := [inputs[x] for x in missing if x not in given]:
            raise TypeError(f"no value for {_some(absent)}: give one, as in {absent[0]}=1")
        return given

    def _why_unknown(self, name: str) -> str:
        if key(name) in self._program.assigned:
            return f"{name} is computed by the formula, so it cannot be given a value"
        if joined := [x for x in self.variables if key(name) in key(x)]:
            return (
                f"the formula has no variable {name}: it has {joined[0]}, which is one name. "
                "Write * for a product, and brackets for a function"
            )
        names = f"Its variables are {_some(self.variables)}." if self.variables else "It has none."
        return f"the formula has no variable {name}. {did_you_mean(name, self.variables) or names}"


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:12] + ["…"] * (len(names) > 12))
