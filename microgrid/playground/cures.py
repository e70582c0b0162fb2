"""The buttons shown beside an error. Each makes one change to the formula or its values."""

import contextlib
import re
from collections.abc import Iterator, Mapping

from microgrid.formula import FormulaError
from microgrid.formula.functions import shape_text
from microgrid.formula.inputs import SeveralOutputsError
from microgrid.formula.names import key
from microgrid.formula.solver import Shape
from microgrid.operation import DomainError
from microgrid.player.targets import Json
from microgrid.playground.problem import Problem

_MOST_TRIED = 12  # inputs whose shape may be at fault


def naming(names: list[str], role: str = "one name") -> Json:
    """Return the JSON of a button, its label and `names`, that reads each as one variable."""
    label = f"Treat {names[0]} as {role}" if len(names) == 1 else f"Read as {'·'.join(names)}"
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
    for names in error.namings:
        is_factor = "not a known function" in error.problem
        yield naming(names, "a factor" if is_factor else "one name")


def for_shapes(problem: Problem, may_be_array: bool = False) -> Iterator[Json]:
    """Yield buttons that reset some inputs to shapes that fit. Each is tried before it is offered.

    Unless `may_be_array`, the result must then be one number.
    """
    text, values = problem.formula.text, problem.values
    inferred = Problem(text, {}, problem.names).values
    typed = [x for x in values if key(x) in problem.given]
    misfits = [x for x in typed if values[x].ndim != inferred.get(x, values[x]).ndim]
    suspects = [[x] for x in typed[:_MOST_TRIED] if [x] != misfits]
    for names in filter(None, [misfits, *suspects]):
        kept = {x: values[x] for x in typed if x not in names}
        cured = _if_shapes_fit(text, kept, problem, may_be_array)
        if cured and cured.reading.shapes != problem.reading.shapes:
            changes = (f"{x} {_described(cured.values[x].shape)}" for x in names)
            yield {"label": f"Make {', and '.join(changes)}", "forget": names}


def for_array(problem: Problem) -> Iterator[Json]:
    """Yield buttons that end a formula with a sum, so that its result is one number."""
    text, result = problem.formula.text, problem.reading.result
    named = text if result else re.sub(r"[^;\n]+[;\s]*$", r"out = \g<0>", text, count=1)
    for label, power in (("the sum of squares", "^2"), ("the sum", "")):
        formula = f"{named}\nL = sum({result or 'out'}{power})"
        if _if_shapes_fit(formula, problem.given, problem, False):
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
    return f"a {shape_text(shape)} matrix"
