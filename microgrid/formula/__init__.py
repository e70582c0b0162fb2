"""`parse`: typed mathematics as a function. Nothing in the text is ever executed.

The text becomes `tokens`, the `grammar` makes a `tree` of them, and that becomes a `program` for
`evaluation`, or a `reading` to show. The names that are given settle how a run of letters splits,
so a formula keeps one program for each set of names that it is called with. Where inputs have no
values yet, `shapes` finds theirs, and `subscripts` tells an entry such as z_y from a name.
"""

import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from microgrid.formula.errors import FormulaError, did_you_mean, some
from microgrid.formula.evaluation import evaluate
from microgrid.formula.names import key, parts
from microgrid.formula.program import Program
from microgrid.formula.reading import Reading
from microgrid.formula.scope import CONSTANTS, KnownNames, Runs
from microgrid.formula.shapes import solve
from microgrid.formula.statements import joined_tokens
from microgrid.formula.subscripts import sort_subscripts

__all__ = ["Formula", "FormulaError", "Reading", "parse"]

MOST_CHARACTERS = 1_000_000

_D = r"(?:\\\w+ ?\{? ?)?d\}?"  # perhaps in a font
_DERIVATIVE = re.compile(
    rf"(?<![\w\\])(?:{_D})[^-+/=]{{0,20}}?(?:/|\}} ?\{{) ?\(?({_D} ?\\?[^\W\d_])"
)


def parse(text: str) -> "Formula":
    """Read a formula, and return a function that takes its variables as keywords.

    >>> from microgrid import Value
    >>> f = parse("c = a + b; c(b + 1)")
    >>> f.variables, f(a=2, b=1)
    (('a', 'b'), 6.0)
    >>> parse("y = σ(wx − b)")(w=Value(2), x=1, b=2)
    Value(data=0.5, grad=0.0, label='y')
    """
    return Formula(text)


class _Call(NamedTuple):
    program: Program
    keys: tuple[str, ...]  # of the positional arguments, then of the keywords


class Formula:
    """A parsed formula. Like an op, it takes Values, numbers or arrays, and gives the same kind."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f'parse takes text, such as "w*x + b", not {type(text).__name__}')
        if len(text) > MOST_CHARACTERS:
            problem = f"a formula can have {MOST_CHARACTERS:,} characters: write this one in Python"
            raise FormulaError(problem, text, MOST_CHARACTERS)
        self.text = text
        self._tokens = joined_tokens(text)
        self._program = program = self._read((), "whole").check()
        self._calls: dict[tuple[int | str, ...], _Call] = {}
        self.variables = tuple(program.spellings[x] for x in program.needed)

    def __repr__(self) -> str:
        return f"parse({self.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.text,)

    @property
    def __signature__(self) -> inspect.Signature:
        """The header f(w, x), by which `gradcheck` names positional inputs."""
        program = self._program
        spelt = [program.spellings[x] for x in program.parameters] or self.variables[:1]
        count = len(program.parameters) or len(self.variables) == 1
        listed = [x if x.isidentifier() else f"_{i}" for i, x in enumerate(spelt[:count])]
        kind = inspect.Parameter.POSITIONAL_ONLY
        named = inspect.Parameter("_named", inspect.Parameter.VAR_KEYWORD)
        return inspect.Signature([*(inspect.Parameter(name, kind) for name in listed), named])

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        form: tuple[int | str, ...] = (len(positional), *named)
        if form not in self._calls:
            self._calls[form] = self._settle(len(positional), list(named))
        program, keys = self._calls[form]
        return evaluate(program, dict(zip(keys, (*positional, *named.values()))))

    def reading(self, names: Iterable[str] | Mapping[str, Any] = ()) -> Reading:
        """How the formula is read, and its inputs: these names, and each other letter.

        A mapping also gives values, whose shapes the other inputs must fit. None is any shape.

        >>> parse("σ(wᵀx + b_1)").reading().inputs
        {'w': 1, 'x': 1, 'b_1': 0}
        >>> parse("‖Wx − y‖").reading({"x": [1, 2]}).shapes
        {'W': (3, 2), 'x': (2,), 'y': (3,)}
        """
        values = names if isinstance(names, Mapping) else dict.fromkeys(names)
        given = {key(name): np.shape(x) for name, x in values.items() if x is not None}
        keys = list(map(key, values))
        if "d" not in keys and (found := _DERIVATIVE.search(self.text)) and found[1] not in keys:
            problem = "for a derivative, write the function itself, and microgrid finds it"
            raise FormulaError(problem, self.text, *found.span())
        program = self._read(keys, "letters")
        arrays, own_names = sort_subscripts(program, keys, given)
        if arrays:
            program = self._read(keys + own_names, "letters", arrays)
        return Reading.of(program.check(), keys, solve(program, given))

    def indices(self, names: Iterable[str]) -> frozenset[str]:
        """Of these inputs, those that count or pick entries, and so have no gradient.

        >>> parse("-log p_y").indices(["p", "y"])
        frozenset({'y'})
        """
        return self._read(map(key, names), "known").indices

    def _read(self, keys: Iterable[str], runs: Runs, arrays: Iterable[str] = ()) -> Program:
        return Program(self.text, self._tokens, KnownNames(keys, runs, arrays))

    def _settle(self, count: int, names: list[str]) -> _Call:
        keys = dict(zip(map(key, names), names))
        if len(keys) < len(names):
            twice = next(x for x in names if keys[key(x)] != x)
            raise TypeError(f"{twice} is given twice, in two spellings: leave one out")
        program = self._program
        if count and not program.parameters and not keys.keys() <= program.inputs.keys():
            program = self._read(keys, "letters")
        placed = self._places(program, count, keys)
        given = {*placed, *keys}
        if program.is_provisional or given != program.needed.keys() or given & CONSTANTS.keys():
            program = self._read(given, "known").check()
        missing = [x for x in program.needed if x not in given]
        if missing or not given <= program.inputs.keys():
            raise TypeError(self._why_not(program, keys, given))
        return _Call(program, (*placed, *keys))

    def _places(self, program: Program, count: int, keys: dict[str, str]) -> list[str]:
        missing = [x for x in program.needed if x not in keys]
        listed = [x for x in program.parameters if x not in keys]
        places = listed or (missing if len(missing) == 1 else [])
        if count > len(places):
            raise TypeError(
                f"cannot tell which variables {count} positional argument(s) stand for: "
                f"use keywords, or start the formula with f({some(self.variables)}) ="
            )
        return places[:count]

    def _why_not(self, program: Program, keys: dict[str, str], given: set[str]) -> str:
        """Why these names do not fit the formula."""
        variables = [program.spellings[x] for x in program.needed]
        absent = [program.spellings[x] for x in program.needed if x not in given]
        functions = KnownNames((), "known").functions
        for name in (name for x, name in keys.items() if x not in program.inputs):
            if key(name) in program.assigned:
                return f"{name} is computed by the formula, so it cannot be given a value"
            if runs := [x for x in absent if key(name) in key(x)]:
                return _why_not_split(runs[0], name, given)
            if name in functions and name in self.text:
                return f"{name}(…) is a function here: for a product, write {name}*(…)"
            listed = f"Its variables are {some(variables)}." if variables else "It has none."
            return f"the formula has no variable {name}. {did_you_mean(name, absent) or listed}"
        if absent[0] in functions:
            return f"no value for {absent[0]}: give one, or write {absent[0]}(…) for the function"
        return f"no value for {some(absent)}: give one, as in {absent[0]}=1"


def _why_not_split(run: str, name: str, given: set[str]) -> str:
    if run == f"d{name}":
        return f"no value for {run}: for a derivative, write the function, and microgrid finds it"
    index = parts(run).subscript or key(run).removeprefix(key(name))
    if key(run).startswith(key(name)) and (index.isdecimal() or key(parts(run).stem) == key(name)):
        power = f"{name}^{index} for a power, or " if run == name + index else ""
        return f"no value for {run}: give one, or write {power}{name}[0] for a vector's first entry"
    others = [x for x in KnownNames(given, "letters").splits(run)[0] if key(x) not in given]
    if others in ([], [run]):
        return f"no value for {run}: give one, or write * between the names of a product"
    return f"no value for {run}: give one, or for a product give {some(others)} too"
