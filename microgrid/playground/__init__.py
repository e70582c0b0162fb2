"""The playground: a web page where one types a formula and watches its gradients.

The page only displays results. `answer` computes them, both behind `microgrid play` and, on the
static site, in the browser.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from microgrid.formula import FormulaError
from microgrid.formula.inputs import SeveralOutputsError
from microgrid.lessons.solution import explain
from microgrid.operation import DomainError
from microgrid.pictures.drawing import draw
from microgrid.player.stepping import steps
from microgrid.player.targets import Json
from microgrid.playground import cures, curves, scenes
from microgrid.playground.problem import Problem, mathml
from microgrid.scene.graph import Mode

# The files to download: the view that makes each, and the view's attribute that has its text.
_DOCUMENTS: dict[str, tuple[Callable[..., Any], str]] = {
    "figure.svg": (draw, "svg"),
    "worksheet.svg": (partial(draw, grads="blank"), "svg"),
    "solution.html": (explain, "html"),
    "solution.md": (explain, "markdown"),
    "solution.tex": (explain, "latex"),
    "steps.html": (steps, "html"),
}


def answer(text: str) -> str:
    """Answer one request from the page. Both the request and the answer are JSON text.

    A request holds the page's whole state, so no session is needed. Its keys are the arguments of
    `Problem` and `_answer_parts`.

    If something fails, the answer has an `error`, along with whatever was computed before it.

    >>> request = {"formula": "wx", "values": {"w": 2, "x": "1/4"}, "ask": "descent"}
    >>> json.loads(answer(json.dumps(request | {"chosen": ["w"], "lr": "1", "count": 2})))["losses"]
    [0.5, 0.4375, 0.375]
    """
    found: Json = {}
    problem = None
    try:
        request = json.loads(text)
        problem = Problem(request["formula"], request.get("values", {}), request.get("names", ()))
        for part in _answer_parts(problem, **request):
            found |= part
    except FormulaError as error:
        found["error"] = _located_error(error.problem, error.text, error.place, error.end)
        for_shapes = cures.for_shapes(problem, may_be_array=True) if problem else ()
        found["cures"] = [*for_shapes, *cures.for_text(error)]
    except DomainError as error:
        # The x of "it needs x > 0" is the op's own, and the formula may have another.
        message = re.sub(r"it needs .*\bx\b.*", r"\g<0>, where x is the operand", str(error))
        found["error"] = _located_error(message, *vars(error).get("span", ()))
    except (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError) as error:
        found["error"] = {"message": str(error)}
        if problem and isinstance(error, SeveralOutputsError):
            found["cures"] = [*cures.for_shapes(problem), *cures.for_array(problem)]
    return json.dumps(found, separators=(",", ":"), allow_nan=False)


def _located_error(message: str, text: str = "", start: int = 0, end: int = 0) -> Json:
    """Return {"message", "parts"}, where the parts are the text before, at and after a fault.

    Offsets would not do, because JavaScript and Python count characters differently.
    """
    return {"message": message, "parts": [text[:start], text[start:end], text[end:]]}


def _answer_parts(
    problem: Problem,
    /,
    ask: str = "view",  # or "step", "inside", "descent", or a document's name
    hand: tuple[str, int] = ("", 0),  # the selected input, and which of its entries
    mode: Mode = "reverse",  # "forward" starts from the selected input
    span: float | None = None,  # the selected input's slider goes from −span to span
    layout: str | None = None,  # the fingerprint of the drawing that the page already has
    step: int | None = None,  # the step on display; None asks for the text of every step
    path: Sequence[str] = (),  # the ids of the boxes to look inside
    chosen: Sequence[str] = (),  # the inputs that descent moves
    lr: object = 0.1,
    count: int = 1,  # how many steps of descent to take
    **_: object,
) -> Iterator[Json]:
    """Yield the JSON answer to `ask`, a few keys at a time, so that an error keeps some.

    It has a descent's path, the side panel and scene, one step, or a document's text.
    """
    if ask == "descent":
        yield curves.descent(problem, chosen, lr, count)
        return
    entry = problem.entry(*hand)
    if ask == "view":
        # The inputs and the curve come first, so that a value outside a domain can be corrected.
        yield {
            "reading": mathml(problem.reading),
            "inputs": problem.inputs_json(),
            "offers": [cures.naming([run]) for run in dict.fromkeys(problem.reading.products)],
        }
        problem.check()
        if entry:
            yield from curves.plot(problem, entry, span)
        yield {"inputs": problem.inputs_json(problem.gradients)}
    shown = problem.one_pass(mode, entry)
    if ask in ("view", "inside"):
        yield {"scene": scenes.scene_json(shown, path, layout, step)}
    elif ask == "step":
        yield {"step": scenes.one_step(shown, step or 0)}
    elif ask in _DOCUMENTS:
        view, form = _DOCUMENTS[ask]
        yield {"text": getattr(view(**shown._asdict()), form)}
    else:
        raise ValueError(f"There is no {ask} to give.")
