"""`sheet`: an exam made from problems, with a variant for each student, and keys.

`problems` holds what the teacher gave. `variants` draws random numbers, and a `trial` checks that
they are fit to set. An `exercise` is one problem with its numbers; `documents` writes it as LaTeX
and HTML, and `folder` saves the files.
"""

import numbers
import secrets
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

from microgrid.files import StrPath
from microgrid.lessons.document import MARKDOWN, Heading, Paragraph, Passage
from microgrid.lessons.writing import Equation
from microgrid.sheets import documents
from microgrid.sheets.exercise import Exercise
from microgrid.sheets.figures import Figures
from microgrid.sheets.folder import write_folder
from microgrid.sheets.practice import INTRODUCTION, practice_grid, practice_page
from microgrid.sheets.problems import DIGITS, Problem, problem
from microgrid.sheets.variants import draw_points
from microgrid.symbolic.text import counted, printable
from microgrid.symbolic.writer import Line

__all__ = ["Problem", "Sheet", "problem", "sheet"]

MOST_VARIANTS = 999
MOST_PROBLEMS = 50


class Sheet:
    """An exam in all its variants, as `sheet` returns it. A notebook shows the first variant.

    `seed` is the seed that its numbers were drawn with, and `save` writes its files.

    >>> sheet("xy + x", seed=7).seed
    7
    """

    def __init__(self, problems: list[Problem], title: str, variants: int, seed: int) -> None:
        self.problems, self.title, self.seed = problems, title, seed
        self._figures: Figures = {}
        self._variants = list(zip(*(self._exercises(i, variants) for i in range(len(problems)))))

    def _exercises(self, place: int, count: int) -> list[Exercise]:
        """Return `count` exercises, one for each variant, for the problem at index `place`."""
        problem = self.problems[place]
        return [Exercise(problem, x) for x in draw_points(problem, count, f"{self.seed}/{place}")]

    def save(self, folder: StrPath, *, practice: bool = False) -> Path:
        """Write each exam and key as LaTeX and as HTML, with the figures and answers.csv.

        They replace an earlier sheet in the folder, and any other file is left alone. With
        `practice`, each paper is also written as a page that marks itself, and so holds its
        answers. It returns the folder's path.
        """
        files = {"answers.csv": documents.answers_csv(self._variants)}
        places = range(len(self._variants))
        for kind in ("exam", "key"):
            papers = [self._paper(i, kind) for i in places]
            for name, text in documents.paper_files(kind, self.title, papers):
                files[name] = text.encode()
        for i in places if practice else ():
            page = practice_page(self.title, self._paper(i, "practice"), self._variants[i])
            files[f"practice-{i + 1:03}.html"] = page.encode()
        files |= {x.image.filename: x.pdf for x in self._figures.values()}
        return write_folder(folder, files)

    def _paper(self, place: int, kind: str) -> documents.Paper:
        """Write the "exam", "key" or "practice" paper of the variant at index `place`."""
        seed = f"Seed {self.seed}. " if any(x.is_drawn for x in self.problems) else ""
        blank = Equation(None)
        forms: dict[str, tuple[str, Line, Callable[[Exercise], list[Passage]]]] = {
            "exam": ("", ["Name: ", blank, blank], Exercise.exam),
            "key": (": key", [seed, "Numbers are rounded only for printing."], Exercise.key),
            "practice": (": practice", [INTRODUCTION], practice_grid),
        }
        subtitle, opening, work = forms[kind]
        sections: list[list[Passage]] = [[Heading([self.title + subtitle], 1), Paragraph(opening)]]
        variant = f" (variant {place + 1})" if len(self._variants) > 1 else ""
        for number, exercise in enumerate(self._variants[place], 1):
            heading = Heading([exercise.problem.heading(number, variant)])  # pages come loose
            sections.append([heading, *exercise.statement(self._figures), *work(exercise)])
        return sections

    def _repr_markdown_(self) -> str:
        """Show the first exam as Markdown, since an untrusted notebook strips MathML from HTML."""
        return MARKDOWN.write(chain(*self._paper(0, "exam")), DIGITS)

    def __repr__(self) -> str:
        problems = counted(len(self.problems), "problem")
        return (
            f"<Sheet of {problems} in {counted(len(self._variants), 'variant')}, seed {self.seed}>"
        )


def sheet(
    problems: Problem | str | Iterable[Problem | str],
    *,
    title: str = "Backpropagation",
    variants: int = 1,
    seed: int | None = None,
) -> Sheet:
    """Make an exam on backpropagation, with different numbers in each variant, and keys.

    It returns a `Sheet`, whose `save` writes the papers to a folder.

    Args:
        problems: One or several problems, each from `problem` or just a formula.
        title: The heading of each paper.
        variants: The number of different papers.
        seed: The same seed gives the same numbers. Without one, the sheet's `seed` has the one
            that was picked.

    >>> sheet([problem("σ(wx + b)", x=2), "xy + max(x, y)"], title="Quiz 1", variants=30, seed=0)
    <Sheet of 2 problems in 30 variants, seed 0>
    """
    listed = [problems] if isinstance(problems, Problem | str) else list(problems)
    if not all(isinstance(x, Problem | str) for x in listed):
        raise TypeError(f"a sheet takes formulas and what mg.problem gives, not {listed!r:.60}")
    if not 1 <= len(listed) <= MOST_PROBLEMS:
        raise ValueError(f"a sheet has from 1 to {MOST_PROBLEMS} problems, not {len(listed):,}")
    if not isinstance(variants, numbers.Integral) or not 1 <= variants <= MOST_VARIANTS:
        raise ValueError(f"variants must be from 1 to {MOST_VARIANTS}, not {variants!r}")
    if not isinstance(seed, numbers.Integral | None):
        raise TypeError(f"seed must be a whole number, not {seed!r}")
    ready = [problem(x) if isinstance(x, str) else x for x in listed]
    if variants > 1 and not any(x.is_drawn for x in ready):
        raise ValueError(
            f"every number is fixed, so there cannot be {variants} different variants: "
            "give an input a range, or leave it out"
        )
    seed = secrets.randbelow(10**6) if seed is None else seed
    return Sheet(ready, printable(" ".join(str(title).split())), variants, seed)
