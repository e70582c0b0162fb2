"""`microgrid sheet`: from problems on the command line to a folder of exams and keys."""

import re
from typing import Any

import numpy as np

import microgrid as mg
from microgrid.cli.options import free_path
from microgrid.cli.values import assignments, read_word

_FOR_THE_SHEET = ("output", "practice", "title", "variants", "seed")
_DRAWN = re.compile(
    r"(?:any|(?P<first>[-+]?\d+)\.\.(?P<last>[-+]?\d+))(?::(?P<shape>\d(?:[x×]\d){0,2}))?"
)


def write_sheet(problems: list[dict[str, Any]]) -> None:
    """Build problems from their options, and save their exams and keys in a folder.

    An option for the whole sheet may stand among those of any problem.
    """
    from microgrid.sheets import Problem  # the other commands need not load it

    built = []
    whole: dict[str, Any] = {}
    for options in problems:
        try:
            given = {x: _given(x, text) for x, text in assignments(options.pop("values")).items()}
        except ValueError as error:
            raise ValueError(f"{error}. Between two problems, write --and") from None
        whole |= {x: options.pop(x) for x in _FOR_THE_SHEET if x in options}
        built.append(Problem(given=given, **options))
    path, practice = whole.pop("output", free_path("sheet")), whole.pop("practice", False)
    sheet = mg.sheet(built, **whole)
    folder = sheet.save(path, practice=practice)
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
    ends = sorted(int(x) for x in drawn.group("first", "last") if x)
    table.fill(range(ends[0], ends[1] + 1) if ends else ...)
    return table
