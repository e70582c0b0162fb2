"""The commands' options, and how the words on the command line are read as them."""

import argparse
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import microgrid as mg
from microgrid.cli.values import assignments, listed_names, read_word
from microgrid.formula import parse
from microgrid.formula.inputs import leaf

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

LEADING_MINUS = re.compile(r"^-(?!-|[oh]$|o.*\.[a-zA-Z]+$)")  # not --name, -o, -h or -of.svg
_NAMES: dict[str, Any] = {"action": "extend", "type": listed_names, "metavar": "NAMES"}
Options = argparse.Namespace


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises ValueError on a mistake, instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def read_options(arguments: Sequence[str]) -> Options:
    """Parse the command line, and return its options.

    Most commands get `formula` parsed, and its inputs as Values or Arrays in `leaves`.
    """
    if list(arguments[:1]) == ["sheet"]:
        return _read_problems(arguments[1:])
    options = _read(arguments)
    if options.command not in ("demo", "play", "check-engine"):
        options.formula, texts = parse(options.formula), assignments(options.values)
        options.leaves = {name: leaf(name, read_word(name, x)) for name, x in texts.items()}
    return options


def _read_problems(arguments: Sequence[str]) -> Options:
    """Parse the arguments of `microgrid sheet`, where --and separates the problems.

    Return the options of all of them merged, with each problem's own listed in `problems`.
    """
    parts = itertools.groupby(arguments, lambda word: word == "--and")
    listed = [list(words) for is_break, words in parts if not is_break]
    problems = [_read(["sheet", *words]) for words in listed or [[]]]
    return Options(problems=problems, **{k: x for one in problems for k, x in vars(one).items()})


def _read(arguments: Sequence[str]) -> Options:
    """Parse one command's arguments. Values may come before or after the options."""
    parser = _parser()
    options, rest = parser.parse_known_args(list(_with_true_minus(arguments)) or ["--help"])
    for word in rest:  # a value that came after an option
        if word.startswith("-") or "values" not in options:
            parser.error(f"cannot use {word} with {options.command}")
        options.values.append(word)
    return options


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


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"a port is a whole number below {2**16}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    """Build the parser for every command and its options."""
    parser = _Parser(
        prog="microgrid",
        description="See backpropagation at work on a formula.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"microgrid {mg.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        if name not in ("demo", "check-engine"):
            count, example = "?" if name == "play" else None, 'in quotes, as in "σ(w*x + b)"'
            sub.add_argument("formula", metavar="FORMULA", nargs=count, help=example)
            sub.add_argument(
                "values", metavar="NAME=VALUE", nargs="*", default=[], help="as in w=2 or x=[1,2]"
            )
        return sub

    demo = command("demo", "draw the sigmoid example and print its gradients")
    draw = command("draw", "draw a formula's graph with its values and gradients")
    grad = command("grad", "print a formula's value and gradients")
    grad.set_defaults(start=0)
    command("check", "check the gradients against finite differences")
    engine = command("check-engine", "test a Value class of your own, and name what is wrong")
    engine.add_argument("file", metavar="FILE.py", type=_path, help="it is run, as by an import")
    engine.add_argument("--class", dest="name", help="which one, if the file has several")
    steps = command("steps", "go through the forward and backward passes, node by node")
    explain = command("explain", "write the worked solution")
    play = command("play", "open the playground: type a formula, and drag its inputs")
    play.add_argument("--port", type=_port, default=0, help="default: any that is free")
    play.add_argument("--no-browser", action="store_true", help="only print the address")

    for sub, summary in (
        (demo, ".svg, .png, .pdf or .dot (default: sigmoid.svg, or a name that is free)"),
        (draw, ".svg, .png, .pdf or .dot (default: graph.svg, or a name that is free)"),
        (steps, ".html, .gif, .pdf, or a folder for frames (default: print the steps)"),
        (explain, ".txt, .md or .tex (default: print the solution)"),
    ):
        sub.add_argument("-o", "--output", metavar="PATH", type=_path, help=summary)
    for sub, digits in ((draw, 3), (steps, 3), (explain, 3), (grad, 15)):
        summary = f"significant digits (default: {digits})"
        sub.add_argument(
            "--digits", type=int, choices=range(1, 18), default=digits, metavar="N", help=summary
        )
    for sub in (draw, steps, explain):
        summary = "every op, a box for each named part, or whichever reads best (the default)"
        sub.add_argument(
            "--detail", choices=("auto", "ops", "blocks"), default="auto", help=summary
        )
        summary = "show the insides of these blocks, as in z,softmax"
        sub.add_argument("--open", default=[], help=summary, **_NAMES)
        summary = "where indices begin (default: 0)"
        sub.add_argument("--start", type=int, choices=(0, 1), default=0, help=summary)
    for sub in (draw, steps):
        ways = ("LR", "RL", "TB", "BT")
        sub.add_argument("--direction", type=str.upper, choices=ways, help="LR is left to right")
    draw.add_argument(
        "--grads", choices=("yes", "no", "blank"), default="yes", help="blank makes a worksheet"
    )
    for sub in (draw, steps, explain, grad):
        summary = "gradients from the output back (the default), or tangents from an input on"
        sub.add_argument("--mode", choices=("reverse", "forward"), default="reverse", help=summary)
        summary = "only these, as in w,b" if sub in (explain, grad) else "forward mode's input"
        sub.add_argument("--wrt", help=summary, **_NAMES)
    explain.add_argument("--lr", metavar="RATE", help="add one step of gradient descent")
    explain.add_argument("--blank", action="store_true", help="leave the gradients to fill in")
    explain.add_argument("--symbolic", action="store_true", help="closed forms; needs no values")
    explain.add_argument("--fractions", action="store_true", help="write 1/3 where that is exact")
    _add_sheet_options(command("sheet", "write an exam in variants, with keys"))
    return parser


def _add_sheet_options(sheet: argparse.ArgumentParser) -> None:
    sheet.epilog, sheet.formatter_class = SHEET_EXAMPLE, argparse.RawDescriptionHelpFormatter
    one = sheet.add_argument_group("for one problem")
    one.add_argument("--wrt", help="only these, as in w,b", **_NAMES)
    summary = "of forward, backward and forward-mode (default: forward,backward)"
    one.add_argument("--passes", help=summary, **_NAMES)
    one.add_argument("--lr", metavar="RATE", help="add one step of gradient descent")
    summary = "blocks asks only for the named parts"
    one.add_argument("--detail", choices=("auto", "blocks"), default="auto", help=summary)
    one.add_argument("--text", default="", help="your own words, before the formula")
    one.add_argument("--points", metavar="N", help="what the problem is worth")
    whole = sheet.add_argument_group("for the sheet", argument_default=argparse.SUPPRESS)
    summary = "(default: sheet, or a name that is free)"
    whole.add_argument("-o", "--output", metavar="FOLDER", type=_path, help=summary)
    whole.add_argument("--title", metavar="TEXT", help="(default: Backpropagation)")
    whole.add_argument("--variants", type=int, metavar="N", help="papers, each with other numbers")
    whole.add_argument("--practice", action="store_true", help="add pages that mark themselves")
    whole.add_argument("--seed", type=int, metavar="N", help="the same one gives the same numbers")
