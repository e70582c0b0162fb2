"""The commands' options, and how the words on the command line are read as them."""

import argparse
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import microgrid as mg
from microgrid.cli.values import listed_names, read_number

EXAMPLES = """examples:
  microgrid demo
  microgrid play "x^2 + sin(x)" x=1
  microgrid grad "w*x + b" w=2 x=-1 b=0.5
  microgrid draw "f = σ(w*x + b)" w=2 x=-1 b=0.5 -o f.svg
  microgrid grad "‖Wx - y‖^2" "W=[[1,2],[3,4]]" "x=[1,1]" "y=[0,3]"

Write a formula as in a textbook, in LaTeX or as for NumPy: 2x^2, sin x, \\frac{1}{x}, w^T x.
Name its parts with ';': "z = wx + b; relu(z)"."""

SHEET_EXAMPLE = """--and starts another problem, with values and options of its own:

  microgrid sheet "σ(wx + b)" x=1..5 --wrt w,b --and "‖Wx‖²" W=-2..2:3x2 x=any:2 --variants 30

x=1..5 draws a whole number from 1 to 5, and :3x2 makes it a matrix of such numbers.
An input that is left out, or is `any`, is drawn from small numbers."""

SUMMARIES = {
    "demo": "draw the sigmoid example and print its gradients",
    "draw": "draw a formula's graph with its values and gradients",
    "grad": "print a formula's value and gradients",
    "check": "check the gradients against finite differences",
    "check-engine": "test a Value class of your own, and name what is wrong",
    "steps": "go through the forward and backward passes, node by node",
    "explain": "write the worked solution",
    "play": "open the playground: type a formula, and drag its inputs",
    "sheet": "write an exam in variants, with keys",
}
_OUTPUTS = {
    "demo": ".svg, .png, .pdf or .dot (default: sigmoid.svg, or a name that is free)",
    "draw": ".svg, .png, .pdf or .dot (default: graph.svg, or a name that is free)",
    "steps": ".html, .gif, .pdf, or a folder for frames (default: print the steps)",
    "explain": ".txt, .md or .tex (default: print the solution)",
    "papers": "a folder (default: sheet, or a name that is free)",
}
LEADING_MINUS = re.compile(r"^-(?!-|[oh]$|o.*\.[a-zA-Z]+$)")  # not --name, -o, -h or -of.svg


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises ValueError on a mistake, instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def read_options(arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Parse the command line, and return the command's name and the options that were given.

    For `microgrid sheet`, where --and separates the problems, `problems` has the options of each.
    """
    first, *words = arguments or ["--help"]
    if first != "sheet":
        return _read(first, *words)
    parts = itertools.groupby(words, lambda word: word == "--and")
    listed = [list(part) for is_break, part in parts if not is_break]
    return first, {"problems": [_read(first, *part)[1] for part in listed or [[]]]}


def _read(*arguments: str) -> tuple[str, dict[str, Any]]:
    """Return one command's name and options. Values may come before or after the options."""
    parser = _parser()
    known, rest = parser.parse_known_args(list(_with_true_minus(arguments)))
    command = vars(known).pop("command")
    for word in rest:  # a value that came after an option
        if word.startswith("-") or "values" not in known:
            parser.error(f"cannot use {word} with {command}")
        known.values.append(word)
    return command, {
        name: read_number(f"--{name}", x) if name in ("lr", "points") else x
        for name, x in vars(known).items()
    }


def _with_true_minus(arguments: Sequence[str]) -> Iterator[str]:
    """Yield the arguments with a formula's leading - as −, so that -x^2 is not an option."""
    past_formula = False
    for last, word in zip([None, *arguments], arguments):
        is_option = past_formula and word[1:2].isalpha() and not str(last).endswith("=")
        as_typed = is_option or last in (None, "-o", "--output")
        yield word if as_typed else LEADING_MINUS.sub("−", word)
        past_formula |= "=" in word and not word.startswith("-")


def free_path(stem: str, suffix: str = "", content: str = "") -> Path:
    """Return the first of stem, stem-2, … that is free, or that already holds exactly `content`."""
    path, count = Path(stem + suffix), 1
    while path.exists():
        if content and path.is_file() and path.read_bytes() == content.encode():
            break
        count += 1
        path = Path(f"{stem}-{count}{suffix}")
    return path


def _path(text: str) -> str:
    if not text:  # such as an unset shell variable
        raise argparse.ArgumentTypeError("the path is empty")
    return text


def _parser() -> argparse.ArgumentParser:
    """Build the parser for every command. The defaults are in the commands' own functions."""
    parser = _Parser(
        prog="microgrid",
        description="See backpropagation at work on a formula.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"microgrid {mg.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    groups: dict[str, Any] = {
        name: commands.add_parser(name, help=x, description=x, argument_default=argparse.SUPPRESS)
        for name, x in SUMMARIES.items()
    }
    sheet = groups["sheet"]
    sheet.epilog, sheet.formatter_class = SHEET_EXAMPLE, parser.formatter_class
    groups["problem"] = sheet.add_argument_group("for one problem")
    groups["papers"] = sheet.add_argument_group("for the sheet")

    def add(names: str, flags: str, summary: str, metavar: str | None = None, **how: Any) -> None:
        """Add an argument to each of the commands, or groups of options, in `names`."""
        for name in names.split():
            groups[name].add_argument(*flags.split(), help=summary, **how).metavar = metavar

    switch = functools.partial(add, action="store_true")
    listing = functools.partial(add, metavar="NAMES", action="extend", type=listed_names)
    on_formulas, views = "draw grad check steps explain sheet", "draw steps explain"

    add(on_formulas, "formula", 'in quotes, as in "σ(w*x + b)"', "FORMULA")
    add("play", "formula", "the one to open on", "FORMULA", nargs="?")
    add(
        f"{on_formulas} play", "values", "as in w=2 or x=[1,2]", "NAME=VALUE", nargs="*", default=[]
    )
    add("check-engine", "file", "it is run, as by an import", "FILE.py", type=_path)
    add("check-engine", "--class", "which one, if the file has several", dest="name")
    add("play", "--port", "default: any that is free", type=int)
    switch("play", "--no-browser", "only print the address")
    for name, summary in _OUTPUTS.items():
        add(name, "-o --output", summary, "PATH", type=_path)

    add(
        f"{views} grad",
        "--digits",
        "significant digits (default: 3, or 15 for grad)",
        "N",
        type=int,
        choices=range(1, 18),
    )
    add(
        views,
        "--detail",
        "every op, a box for each named part, or whichever reads best (the default)",
        choices=("auto", "ops", "blocks"),
    )
    listing(views, "--open", "show the insides of these blocks, as in z,softmax")
    add(views, "--start", "where indices begin (default: 0)", type=int, choices=(0, 1))
    add(
        "draw steps",
        "--direction",
        "LR is left to right",
        type=str.upper,
        choices=("LR", "RL", "TB", "BT"),
    )
    add("draw", "--grads", "blank makes a worksheet", choices=("yes", "no", "blank"))
    add(
        f"{views} grad",
        "--mode",
        "gradients from the output back (the default), or tangents from an input on",
        choices=("reverse", "forward"),
    )
    listing("draw steps", "--wrt", "forward mode's input")
    listing("explain grad problem", "--wrt", "only these, as in w,b")
    add("explain problem", "--lr", "add one step of gradient descent", "RATE")
    switch("explain", "--blank", "leave the gradients to fill in")
    switch("explain", "--symbolic", "closed forms; needs no values")
    switch("explain", "--fractions", "write 1/3 where that is exact")

    listing(
        "problem", "--passes", "of forward, backward and forward-mode (default: forward,backward)"
    )
    add("problem", "--detail", "blocks asks only for the named parts", choices=("auto", "blocks"))
    add("problem", "--text", "your own words, before the formula")
    add("problem", "--points", "what the problem is worth", "N")
    add("papers", "--title", "(default: Backpropagation)", "TEXT")
    add("papers", "--variants", "papers, each with other numbers", "N", type=int)
    switch("papers", "--practice", "add pages that mark themselves")
    add("papers", "--seed", "the same one gives the same numbers", "N", type=int)
    return parser
