"""The `microgrid` command: a formula and its values in; a picture, gradients or a check out."""

import argparse
import contextlib
import io
import itertools
import math
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import microgrid as mg
from microgrid.core.recording import scalar_result
from microgrid.engine import Value, backpropagate, topological_order
from microgrid.formula import FormulaError, parse
from microgrid.formula.tokens import key, spelling

EXAMPLES = """examples:
  microgrid demo
  microgrid grad "w*x + b" w=2 x=-1 b=0.5
  microgrid draw "f = σ(w*x + b)" w=2 x=-1 b=0.5 -o f.svg

A formula has + - * / ^, brackets, e, pi, and functions such as exp, ln, sin, tanh, sigmoid,
relu and max. Name its parts with ';': "z = w*x + b; relu(z)"."""

WORD_ORDER = "Write the formula first, in quotes, then values without spaces, and -o before a file"

FAILED, MISUSED, INTERRUPTED = 1, 2, 130
LEADING_MINUS = re.compile(r"^-(?!-|[oh]$|o.*\.[a-zA-Z]+$)")  # not --name, -o, -h or -of.svg
Options = argparse.Namespace


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # for ∂ and σ
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _complain("warning", message)
            options = _read_options(sys.argv[1:] if arguments is None else arguments)
            status: int | None = options.run(options)
        print(end="", flush=True)  # a failed write shows here, and not as Python exits
        return status or 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # the reader has had enough, as `head` does; keep Python's exit quiet
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        place = error.filename
        _complain("error", f"cannot write {place}: {error.strerror}" if place else error)
    except FormulaError as error:
        rest = error.text[error.place :][:20]
        place = repr(rest) if rest else "the end"
        _complain("error", f"{error.where} of the formula, at {place}: {error.problem}")
    except (ValueError, TypeError, RuntimeError) as error:
        _complain("error", error)
    return MISUSED


def _complain(kind: str, message: object) -> None:
    print(f"microgrid: {kind}:", *str(message).split(), file=sys.stderr)


# The commands


def _draw(options: Options) -> None:
    grads = {"yes": True, "no": False}.get(options.grads, options.grads)
    drawing = mg.draw(_graph(options), grads=grads, direction=options.direction, **_look(options))
    _save(drawing, _picture_path(options, "graph", drawing.svg))


def _steps(options: Options) -> None:
    steps = mg.steps(_graph(options), direction=options.direction, **_look(options))
    if options.output is None:
        print(*(step.text for step in steps), sep="\n\n")
    else:
        _save(steps, options.output)


def _explain(options: Options) -> None:
    root, wrt = _graph(options), None
    if options.wrt:
        by_key = {key(name): leaf for name, leaf in options.leaves.items()}
        names = ",".join(options.wrt).replace(",", " ").split()
        wrt = [by_key.get(key(name), name) for name in names]
    lr = None if options.lr is None else _number("--lr", options.lr)
    solution = mg.explain(root, wrt=wrt, lr=lr, blank=options.blank, **_look(options))
    if options.output is None:
        print(solution.text.rstrip())
    else:
        _save(solution, options.output)


def _grad(options: Options) -> None:
    _print_gradients(_graph(options), list(options.leaves.values()), options.digits)


def _check(options: Options) -> int:
    formula, leaves = options.formula, options.leaves
    formula(**leaves)  # names a missing variable, even when none was given
    if not leaves:
        raise ValueError("there is nothing to check: the formula has no variables")
    report = mg.gradcheck(formula, leaves, raise_exception=False)
    print(report)
    return 0 if report else FAILED


def _demo(options: Options) -> None:
    root = mg.examples.sigmoid()
    drawing = mg.draw(root)
    path = drawing.save(_picture_path(options, "sigmoid", drawing.svg))
    print("f(w, x) = 1 / (1 + e^−(w₀x₀ + w₁x₁ + w₂))\n")
    _print_gradients(root, [node for node in topological_order(root) if node.op is None], digits=4)
    print(f"\nThe picture is in {path.resolve()}")


def _print_gradients(root: Value, leaves: Sequence[Value], digits: int) -> None:
    grads, output = backpropagate(topological_order(root)), root.label or "out"
    print(f"{output} = {root.data:z.{digits}g}")
    points = [f"{leaf.label} = {leaf.data:.15g}" for leaf in leaves]
    width = max(map(len, points), default=0)
    for point, leaf in zip(points, leaves, strict=True):
        print(f"{point:{width}}   ∂{output}/∂{leaf.label} = {grads.get(leaf, 0.0):.{digits}g}")


def _save(view: Any, path: str | Path) -> None:
    print(f"Saved {view.save(path)}")


def _picture_path(options: Options, stem: str, svg: str) -> str | Path:
    """The path that the user named, or else one where nothing would be lost."""
    if options.output is not None:
        return str(options.output)
    same = svg.encode()
    paths = (Path(f"{stem}-{n}.svg" if n > 1 else f"{stem}.svg") for n in itertools.count(1))
    return next(p for p in paths if not p.exists() or (p.is_file() and p.read_bytes() == same))


# From what was typed to a graph


def _graph(options: Options) -> Value:
    return scalar_result(options.formula(**options.leaves))


def _look(options: Options) -> dict[str, Any]:
    return {"detail": options.detail, "digits": options.digits}


def _leaves(words: Sequence[str]) -> dict[str, Value]:
    """Read `w=2 x=-1`, however the shell split it: `w = 2, x = -1` is the same."""
    stray, *parts = re.split(r"(?:^|[\s,;])([^\s,;=]+)\s*=", " ".join(words))
    if stray.strip():
        raise ValueError(f"expected NAME=VALUE, not {stray.strip()!r}. {WORD_ORDER}")
    leaves = {}
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        if name in leaves:
            raise ValueError(f"{name} is given twice")
        leaves[name] = Value(_number(name, text.strip(" ,;")), spelling(name))
    return leaves


def _number(name: str, text: str) -> float:
    """A number, or arithmetic on numbers such as 1/3 or pi/4."""
    if len(words := text.split()) > 1 and "," not in text:
        raise ValueError(f"cannot use {words[1]!r} after {name}={words[0]}. {WORD_ORDER}")
    if not re.search("[=#]", text):  # a formula may have these, and a number may not
        with contextlib.suppress(TypeError, ValueError):
            if math.isfinite(number := float(parse(text)())):
                return number
    hint = "1.5 for 1,5 and 1000 for 1,000" if "," in text else "one as -1.5, 2e-3 or 1/3"
    raise ValueError(f"{name}={text} is not a finite number: write {hint}")


# The options


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def _read_options(arguments: Sequence[str]) -> Options:
    parser = _parser()
    options, rest = parser.parse_known_args(list(_with_true_minus(arguments)) or ["--help"])
    unknown = [word for word in rest if word.startswith("-") or "values" not in options]
    if unknown:
        parser.error(f"cannot use {unknown[0]} with {options.command}")
    if "values" in options:  # the rest are values that came after an option
        options.formula, options.leaves = parse(options.formula), _leaves(options.values + rest)
    return options


def _with_true_minus(arguments: Sequence[str]) -> Iterator[str]:
    """argparse would take the formula -x^2 for an option, and leaves a true minus sign alone."""
    past_formula = False
    for last, word in zip([None, *arguments], arguments):
        is_option = past_formula and word[1:2].isalpha() and not str(last).endswith("=")
        as_typed = is_option or last in (None, "-o", "--output")
        yield word if as_typed else LEADING_MINUS.sub("−", word)
        past_formula |= "=" in word and not word.startswith("-")


def _path(text: str) -> str:
    if not text:  # such as an unset shell variable
        raise argparse.ArgumentTypeError("the path is empty")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="microgrid",
        description="See backpropagation at work on a formula.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"microgrid {mg.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(run: Callable[[Options], int | None], summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(run.__name__.lstrip("_"), help=summary, description=summary)
        sub.set_defaults(run=run)
        if run is not _demo:
            sub.add_argument("formula", metavar="FORMULA", help='in quotes, as in "σ(w*x + b)"')
            sub.add_argument(
                "values", metavar="NAME=VALUE", nargs="*", default=[], help="as in w=2"
            )
        return sub

    demo = command(_demo, "draw the sigmoid example and print its gradients")
    draw = command(_draw, "draw a formula's graph with its values and gradients")
    grad = command(_grad, "print a formula's value and gradients")
    command(_check, "check the gradients against finite differences")
    steps = command(_steps, "go through the forward and backward passes, node by node")
    explain = command(_explain, "write the worked solution")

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
        summary = "auto folds a graph that is too large to read"
        sub.add_argument(
            "--detail", choices=("auto", "ops", "blocks"), default="auto", help=summary
        )
    for sub in (draw, steps):
        ways = ("LR", "RL", "TB", "BT")
        sub.add_argument(
            "--direction", type=str.upper, choices=ways, default="LR", help="LR is left to right"
        )
    draw.add_argument(
        "--grads", choices=("yes", "no", "blank"), default="yes", help="blank makes a worksheet"
    )
    explain.add_argument("--wrt", action="append", metavar="NAMES", help="only these, as in w,b")
    explain.add_argument("--lr", metavar="RATE", help="add one step of gradient descent")
    explain.add_argument("--blank", action="store_true", help="leave the gradients to fill in")
    return parser
