"""`sheet`: an exam made from problems, with a variant for each student, and keys.

`problems` holds what the teacher gave. `variants` draws random numbers, and a `trial` checks that
they are fit to set. An `exercise` is one problem with its numbers; `documents` writes it as LaTeX
and HTML, and `folder` saves the files.
"""

import numbers
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path

from microgrid.files import StrPath
from microgrid.lessons.document import Heading, Paragraph, Passage, as_markdown
from microgrid.lessons.writing import Equation
from microgrid.sheets import documents
from microgrid.sheets.exercise import Exercise
from microgrid.sheets.figures import Figures
from microgrid.sheets.folder import write_folder
from microgrid.sheets.practice import practice_page
from microgrid.sheets.problems import DIGITS, Problem, problem
from microgrid.sheets.variants import draw_points
from microgrid.symbolic.text import counted, printable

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
        self._figures = Figures()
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
        files = {"answers.csv": documents.csv_bytes(self._answers())}
        for kind in ("exam", "key"):
            papers = [self._paper(i, kind == "key") for i in range(len(self._variants))]
            latex, html = (
                list(map(documents.latex_body, papers)),
                list(map(documents.html_body, papers)),
            )
            spans = {f"{kind}-{i + 1:03}": slice(i, i + 1) for i in range(len(papers))}
            if len(papers) > 1:  # to print for the whole class at once
                spans[f"all-{kind}s"] = slice(None)
            for name, span in spans.items():
                files[f"{name}.tex"] = documents.latex_document(latex[span]).encode()
                files[f"{name}.html"] = documents.html_document(self.title, html[span]).encode()
        for i, exercises in enumerate(self._variants if practice else ()):
            page = practice_page(self.title, self._variant(i), exercises, self._figures)
            files[f"practice-{i + 1:03}.html"] = page.encode()
        files |= {x.filename: x.pdf for x in self._figures.drawn.values()}
        return write_folder(folder, files)

    def _variant(self, place: int) -> str:
        """Return " (variant n)" for the variant at index `place`, or "" if there is only one."""
        return f" (variant {place + 1})" if len(self._variants) > 1 else ""

    def _paper(self, place: int, is_key: bool) -> documents.Paper:
        """Return the exam or key of the variant at index `place`: a title, then each problem."""
        variant = self._variant(place)
        sections: list[list[Passage]]
        if is_key:
            seed = f"Seed {self.seed}. " if any(x.is_drawn for x in self.problems) else ""
            rounding = "Numbers are rounded only for printing."
            sections = [[Heading([f"{self.title}: key"], 1), Paragraph([seed + rounding])]]
        else:
            line = Equation(None)
            sections = [[Heading([self.title], 1), Paragraph(["Name: ", line, line])]]
        for number, exercise in enumerate(self._variants[place], 1):
            heading = Heading([exercise.problem.heading(number, variant)])  # pages come loose
            write = exercise.key if is_key else exercise.exam
            sections.append([heading, *write(self._figures)])
        return sections

    def _answers(self) -> Iterator[tuple[int, int, str, float]]:
        """Yield the rows of answers.csv: the variant, the problem, a quantity and its value."""
        for variant, exercises in enumerate(self._variants, 1):
            for number, exercise in enumerate(exercises, 1):
                yield from ((variant, number, name, x) for name, x in exercise.answers())

    def _repr_markdown_(self) -> str:
        """Show the first exam as Markdown, since an untrusted notebook strips MathML from HTML."""
        return "\n".join(as_markdown(x, DIGITS) for x in self._paper(0, is_key=False))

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
