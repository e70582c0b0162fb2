"""`microgrid sheet`: from problems on the command line to a folder of exams and keys."""

import re
from typing import Any

import numpy as np

import microgrid as mg
from microgrid.cli.options import Options, free_path
from microgrid.cli.values import assignments, read_number, read_word

_DRAWN = re.compile(
    r"(?:any|(?P<first>[-+]?\d+)\.\.(?P<last>[-+]?\d+))(?::(?P<shape>\d(?:[x×]\d){0,2}))?"
)


def write_sheet(options: Options) -> None:
    """Build the problems on the command line, and save their exams and keys in a folder."""
    from microgrid.sheets import Problem  # the other commands need not load it

    problems = []
    for x in options.problems:
        try:
            given = {name: _given(name, text) for name, text in assignments(x.values).items()}
        except ValueError as error:
            raise ValueError(f"{error}. Between two problems, write --and") from None
        passes: Any = ("forward", "backward") if x.passes is None else x.passes
        lr, points = read_number("--lr", x.lr), read_number("--points", x.points)
        problems.append(Problem(x.formula, given, x.wrt, passes, lr, x.detail, x.text, points))
    settings = {x: getattr(options, x) for x in ("title", "variants", "seed") if x in options}
    sheet = mg.sheet(problems, **settings)
    path = options.output if "output" in options else free_path("sheet")
    folder = sheet.save(path, practice="practice" in options)
    print(f"Saved the exams, the keys and answers.csv in {folder}, from seed {sheet.seed}")


def _given(name: str, text: str) -> Any:
    """Parse a problem's input, a fixed value, a range such as -2..2:3x2 or `any`, as an array.

    Its entries are the numbers, a `range` to draw from, or `...` for any small number.
    """
    drawn = _DRAWN.fullmatch(text.replace("−", "-"))
    if drawn is None:
        if ".." in text or text.startswith("any"):
            raise ValueError(
                f"cannot draw {name} from {text}: write a range of whole numbers as -2..2, "
                "a matrix of them as -2..2:3x2 or any:3x2"
            )
        return read_word(name, text)
    table = np.empty(tuple(map(int, re.findall(r"\d", drawn["shape"] or ""))), object)
    if drawn["first"] is None:
        table.fill(...)
    else:
        first, last = sorted(map(int, drawn.group("first", "last")))
        table.fill(range(first, last + 1))
    return table
