"""What the page offers beside an error: changes to the lesson, each made by one click."""

import contextlib
import re
from collections.abc import Iterator, Mapping

from microgrid.formula import FormulaError
from microgrid.formula.names import key
from microgrid.formula.shapes import Shape
from microgrid.operation import DomainError
from microgrid.player.targets import Json
from microgrid.playground.problem import Problem, SeveralOutputsError

_MOST_TRIED = 12  # inputs whose shape may be at fault


def naming(names: list[str]) -> Json:
    """Have these read as whole names."""
    label = f"Treat {names[0]} as one name" if len(names) == 1 else f"Read as {'·'.join(names)}"
    return {"label": label, "names": names}


def for_text(error: FormulaError) -> Iterator[Json]:
    before, after = error.text[: error.place], error.text[error.end :]
    gap = " " if before[-1:].isalpha() else ""  # or it would lengthen a LaTeX command
    for rewrite in (x for x in error.rewrites if "…" not in x):
        label = f"Write {rewrite}" if rewrite else "Delete it"
        yield {"label": label, "formula": before + gap + rewrite + after}
    if "not a known function" in error.problem:
        yield from ({"label": f"Treat {x[0]} as a factor", "names": x} for x in error.namings)
    else:
        yield from map(naming, error.namings)


def for_shapes(problem: Problem, error: ValueError) -> Iterator[Json]:
    """The values to give up, or the loss to add, after which the formula has a gradient."""
    text, given = problem.formula.text, problem.given
    unaided = Problem(text, {}, problem.names).values
    misfits = [x for x in unaided if key(x) in given and given[key(x)].ndim != unaided[x].ndim]
    suspects = [[x] for x in problem.values if key(x) in given and [x] != misfits]
    for names in filter(None, [misfits, *suspects[:_MOST_TRIED]]):
        kept = {name: x for name, x in given.items() if name not in map(key, names)}
        if cured := _working(text, kept, problem, isinstance(error, FormulaError)):
            changes = (f"{x} {_described(cured.values[x].shape)}" for x in names)
            if any(cured.values[x].shape != problem.values[x].shape for x in names):
                yield {"label": f"Make {', and '.join(changes)}", "forget": names}
    if isinstance(error, SeveralOutputsError):
        result = problem.reading.result
        named = text if result else re.sub(r"[^;\n]+[;\s]*$", r"out = \g<0>", text, count=1)
        for label, power in (("the sum of squares", "^2"), ("the sum", "")):
            formula = f"{named}\nL = sum({result or 'out'}{power})"
            if _working(formula, given, problem, False):
                yield {"label": f"End with {label}", "formula": formula}


def _working(
    text: str, given: Mapping[str, object], like: Problem, may_be_array: bool
) -> Problem | None:
    """The problem, if its shapes fit. A value outside a domain is another matter."""
    passed_over = (DomainError, SeveralOutputsError) if may_be_array else (DomainError,)
    with contextlib.suppress(ValueError, TypeError):
        problem = Problem(text, given, like.names)
        with contextlib.suppress(*passed_over):
            _ = problem.root
        return problem
    return None


def _described(shape: Shape) -> str:
    if len(shape) < 2:
        return f"a vector of {shape[0]}" if shape else "one number"
    return f"a {' × '.join(map(str, shape))} matrix"
