"""`parse`: turn typed mathematics into a function. Nothing in the text is ever executed.

The text goes through these modules:

- `tokens` splits it into tokens, after `latex` has turned commands into characters.
- `statements`, `grammar`, `atoms` and `calls` parse the tokens into a syntax `tree`.
- `program` finds what each name stands for, and the order in which the trees are computed.
- `evaluation` computes them, and `reading` shows how the text was understood.

Whether wx is one name or a product depends on which names have values, so a formula keeps one
program for each set of names that it is called with. For inputs that have no values yet, `shapes`
and `solver` infer their shapes, and `subscripts` tells an entry such as z_y from a name.
"""

import re
from collections.abc import Iterable, Mapping
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from microgrid.formula.errors import FormulaError, did_you_mean, some
from microgrid.formula.evaluation import evaluate
from microgrid.formula.names import key, parts
from microgrid.formula.program import Program
from microgrid.formula.reading import Reading, reading_of
from microgrid.formula.scope import KnownNames, Runs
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
    """Turn a formula into a function that takes the formula's variables as keywords.

    The text may be written as in a textbook, in LaTeX or as for NumPy. Statements are separated by
    `;` or new lines, and the last one gives the result. Text that is malformed, or that could be
    read in two ways, raises `FormulaError`.

    >>> from microgrid import Value
    >>> f = parse("c = a + b; c(b + 1)")
    >>> f.variables, f(a=2, b=1)
    (('a', 'b'), 6.0)
    >>> parse("y = σ(wx − b)")(w=Value(2), x=1, b=2)
    Value(data=0.5, grad=0.0, label='y')
    """
    return Formula(text)


class Formula:
    """A formula that can be called like a function. `parse` makes one.

    Like an op, it takes Values, numbers or arrays, and returns the same kind. `text` is the formula
    as typed, and `variables` lists the names that need values.

    >>> f = parse("f(w, x) = w x^2")
    >>> f.variables, f(2, 3), f(x=3, w=2)
    (('w', 'x'), 18.0, 18.0)
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f'parse takes text, such as "w*x + b", not {type(text).__name__}')
        if len(text) > MOST_CHARACTERS:
            problem = f"a formula can have {MOST_CHARACTERS:,} characters: write this one in Python"
            raise FormulaError(problem, text, MOST_CHARACTERS, len(text))
        self.text, self._tokens = text, joined_tokens(text)
        self._program = self._read((), "whole").check()
        self._calls: dict[tuple[int | str, ...], tuple[Program, list[str]]] = {}
        self.variables = tuple(self._program.needed.values())

    def __repr__(self) -> str:
        return f"parse({self.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.text,)

    @property
    def __signature__(self) -> Signature:
        """The signature, with a header's parameters as in f(w, x), or else a lone variable.

        It also takes any keywords. `gradcheck` names inputs by it.
        """
        lone = self.variables if len(self.variables) == 1 else ()
        spelt = self._program.parameters.values() or lone
        listed = [x if x.isidentifier() else f"_{i}" for i, x in enumerate(spelt)]
        named = Parameter("_named", Parameter.VAR_KEYWORD)
        return Signature([*(Parameter(name, Parameter.POSITIONAL_ONLY) for name in listed), named])

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        form: tuple[int | str, ...] = (len(positional), *named)
        if form not in self._calls:
            self._calls[form] = self._bind(len(positional), named)
        program, keys = self._calls[form]
        return evaluate(program, dict(zip(keys, (*positional, *named.values()))))

    def reading(self, names: Iterable[str] | Mapping[str, Any] = ()) -> Reading:
        """Return how the formula is understood, with its inputs and their shapes inferred.

        Each of `names` is read as one variable, and so is every other letter. If `names` is a
        mapping, its values fix those inputs' shapes; a value of None leaves a shape open.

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
        return reading_of(program.check(), keys, solve(program, given))

    def indices(self, names: Iterable[str]) -> frozenset[str]:
        """Return those of `names` that are indices or bounds of sums, and so have no gradient.

        >>> parse("-log p_y").indices(["p", "y"])
        frozenset({'y'})
        """
        return self._read(map(key, names), "known").indices

    def _read(self, keys: Iterable[str], runs: Runs, arrays: Iterable[str] = ()) -> Program:
        """Parse the tokens into a program, given the `keys` of the names that have values.

        `runs` says how to split a word such as wx. A subscript on one of `arrays` is an index.
        """
        return Program(self._tokens, KnownNames(keys, runs, arrays))

    def _bind(self, count: int, names: Iterable[str]) -> tuple[Program, list[str]]:
        """Return the program, and each argument's key, for one way of calling the formula.

        The call has `count` positional arguments and the keywords `names`. Raise TypeError if they
        do not match the formula's variables.
        """
        keys: dict[str, str] = {}
        for name in names:
            if keys.setdefault(key(name), name) != name:
                raise TypeError(f"{name} is given twice, in two spellings: leave one out")
        given = [*self._places(count, keys), *keys]
        program = self._program
        if program.scope.is_provisional or "e" in given or program.needed.keys() != set(given):
            program = self._read(given, "known").check()
        absent = [typed for x, typed in program.needed.items() if x not in given]
        for x in given:
            if x not in program.spellings:
                raise TypeError(self._not_a_variable(keys.get(x, x), program, absent))
        if absent:
            if (name := absent[0]) in program.scope.functions:
                raise TypeError(
                    f"no value for {name}: give one, or write {name}(…) for the function"
                )
            raise TypeError(f"no value for {some(absent)}: give one, as in {name}=1")
        return program, given

    def _places(self, count: int, keys: dict[str, str]) -> list[str]:
        """Return the keys of the variables that `count` positional arguments stand for."""
        program = self._program
        if count and not program.parameters and keys.keys() - program.spellings:
            program = self._read(keys, "letters")
        missing = [x for x in program.needed if x not in keys]
        listed = [x for x in program.parameters if x not in keys]
        places = listed or (missing if len(missing) == 1 else [])
        if count > len(places):
            raise TypeError(
                f"cannot tell which variables {count} positional argument(s) stand for: "
                f"use keywords, or start the formula with f({some(self.variables)}) ="
            )
        return places[:count]

    def _not_a_variable(self, name: str, program: Program, absent: list[str]) -> str:
        """Explain why `name` cannot be given a value. The variables in `absent` have none."""
        if key(name) in program.assigned:
            return f"{name} is computed by the formula, so it cannot be given a value"
        for run in absent:
            if key(name) in key(run):
                return (
                    f"no value for {run}: give one, or {_other_reading(run, name, program.scope)}"
                )
        if name in program.scope.functions and name in self.text:
            return f"{name}(…) is a function here: for a product, write {name}*(…)"
        variables = some(program.needed.values())
        listed = f"Its variables are {variables}." if variables else "It has none."
        return f"the formula has no variable {name}. {did_you_mean(name, absent) or listed}"


def _other_reading(run: str, name: str, scope: KnownNames) -> str:
    """Say what else a word `run`, such as wx, may mean if only its part `name` has a value."""
    if run == f"d{name}":
        return "for a derivative write the function itself, and microgrid finds it"
    if (index := key(run).removeprefix(key(name))).isdecimal():
        return f"write {name}^{index} for a power, or {name}[0] for a vector's first entry"
    if key(parts(run).stem) == key(name):
        return f"write {name}[0] for a vector's first entry"
    others = [x for x in scope.letters(run) if not scope.is_known(x)]
    if others not in ([], [run]):
        return f"for a product give {some(others)} too"
    return "write * between the names of a product"
