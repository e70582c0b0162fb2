"""`microgrid sheet`: from problems on the command line to a folder of exams and keys."""

import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np

import microgrid as mg
from microgrid.cli.options import Options
from microgrid.cli.values import assignments, listed_names, read_number, read_word

_DRAWN = re.compile(
    r"(?:any|(?P<first>[-+]?\d+)\.\.(?P<last>[-+]?\d+))(?::(?P<shape>\d(?:[x×]\d){0,2}))?"
)
_FORMS = "write a range of whole numbers as -2..2, a matrix of them as -2..2:3x2 or any:3x2"


def write_sheet(options: Options) -> None:
    """Build the problems on the command line, and save their exams and keys in a folder."""
    from microgrid.sheets import Problem  # the other commands need not load it

    problems = []
    for x in options.problems:
        try:
            given = {name: _given(name, text) for name, text in assignments(x.values).items()}
        except ValueError as error:
            raise ValueError(f"{error}. Between two problems, write --and") from None
        wrt = listed_names(x.wrt) if x.wrt else None
        passes: Any = listed_names(x.passes or ["forward,backward"])
        lr = None if x.lr is None else read_number("--lr", x.lr)
        points = None if x.points is None else read_number("--points", x.points)
        problems.append(Problem(x.formula, given, wrt, passes, lr, x.detail, x.text, points))
    settings = {x: getattr(options, x) for x in ("title", "variants", "seed") if x in options}
    sheet = mg.sheet(problems, **settings)
    path = options.output if "output" in options else _free_folder()
    folder = sheet.save(path, practice="practice" in options)
    print(f"Saved the exams, the keys and answers.csv in {folder}, from seed {sheet.seed}")


def _free_folder() -> Path:
    """Return the first of sheet, sheet-2, sheet-3, … that does not exist."""
    folders = (Path(f"sheet-{n}" if n > 1 else "sheet") for n in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


def _given(name: str, text: str) -> Any:
    """Parse a problem's input, a fixed value, a range such as -2..2:3x2 or `any`, as an array.

    Its entries are the numbers, a `range` to draw from, or `...` for any small number.
    """
    drawn = _DRAWN.fullmatch(text.replace("−", "-"))
    if drawn is None:
        if ".." in text or text.startswith("any"):
            raise ValueError(f"cannot draw {name} from {text}: {_FORMS}")
        return read_word(name, text)
    table = np.empty(tuple(map(int, re.findall(r"\d", drawn["shape"] or ""))), object)
    if drawn["first"] is None:
        table.fill(...)
    else:
        first, last = sorted(map(int, drawn.group("first", "last")))
        table.fill(range(first, last + 1))
    return table
