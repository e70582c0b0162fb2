"""The buttons shown beside an error. Each makes one change to the formula or its values."""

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
    """Return the JSON of a button, its label and `names`, that reads each as one variable."""
    label = f"Treat {names[0]} as one name" if len(names) == 1 else f"Read as {'·'.join(names)}"
    return {"label": label, "names": names}


def for_text(error: FormulaError) -> Iterator[Json]:
    """Yield the JSON of a button for each fix that a syntax error suggests.

    Each has a label, and either the rewritten formula or names to read as single variables.
    """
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
    """Yield buttons that cure a mismatch of shapes, or a result that is not one number.

    A button either resets some inputs to shapes that fit, or ends the formula with a sum. Each is
    tried before it is offered.
    """
    text, given = problem.formula.text, problem.given
    inferred = Problem(text, {}, problem.names).values
    misfits = [x for x in inferred if key(x) in given and given[key(x)].ndim != inferred[x].ndim]
    suspects = [[x] for x in problem.values if key(x) in given and [x] != misfits]
    for names in filter(None, [misfits, *suspects[:_MOST_TRIED]]):
        kept = {name: x for name, x in given.items() if name not in map(key, names)}
        if cured := _if_shapes_fit(text, kept, problem, isinstance(error, FormulaError)):
            changes = (f"{x} {_described(cured.values[x].shape)}" for x in names)
            if any(cured.values[x].shape != problem.values[x].shape for x in names):
                yield {"label": f"Make {', and '.join(changes)}", "forget": names}
    if isinstance(error, SeveralOutputsError):
        result = problem.reading.result
        named = text if result else re.sub(r"[^;\n]+[;\s]*$", r"out = \g<0>", text, count=1)
        for label, power in (("the sum of squares", "^2"), ("the sum", "")):
            formula = f"{named}\nL = sum({result or 'out'}{power})"
            if _if_shapes_fit(formula, given, problem, False):
                yield {"label": f"End with {label}", "formula": formula}


def _if_shapes_fit(
    text: str, given: Mapping[str, object], like: Problem, may_be_array: bool
) -> Problem | None:
    """Return a Problem for this formula and values, with `like`'s names, or None if it fails.

    A value outside an op's domain is tolerated, and so is an array result if `may_be_array`.
    """
    ignored = (DomainError, SeveralOutputsError) if may_be_array else (DomainError,)
    with contextlib.suppress(ValueError, TypeError):
        problem = Problem(text, given, like.names)
        with contextlib.suppress(*ignored):
            _ = problem.root
        return problem
    return None


def _described(shape: Shape) -> str:
    """Describe a shape in words, such as "a vector of 3"."""
    if len(shape) < 2:
        return f"a vector of {shape[0]}" if shape else "one number"
    return f"a {' × '.join(map(str, shape))} matrix"
