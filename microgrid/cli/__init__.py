"""The `microgrid` command, which draws, differentiates, explains or checks a typed formula."""

import functools
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import microgrid as mg
from microgrid.cli.derivatives import print_derivatives
from microgrid.cli.engine_file import check_file
from microgrid.cli.options import free_path, read_options
from microgrid.cli.point import Point
from microgrid.cli.sheet import write_sheet
from microgrid.cli.values import assignments, read_word
from microgrid.engine import topological_order
from microgrid.formula import FormulaError
from microgrid.scene.graph import Mode

FAILED, MISUSED, INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Errors are printed as one line each."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # for ∂ and σ
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _complain("warning", message)
            command, options = read_options(sys.argv[1:] if arguments is None else arguments)
            status = COMMANDS[command](**options)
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
    except (ValueError, TypeError, RuntimeError, ImportError) as error:
        _complain("error", error)
    return MISUSED


def _complain(kind: str, message: object) -> None:
    """Print an error or a warning to stderr, on one line."""
    print(f"microgrid: {kind}:", *str(message).split(), file=sys.stderr)


# The commands. Each takes its options as keywords.


def _view(
    view: Callable[..., Any], formula: str, values: list[str], wrt: Any = None, **options: Any
) -> Any:
    """Evaluate a formula, and return the `view` of it: `draw`, `steps` or `explain`."""
    point = Point(formula, values)
    may_be_array = view is mg.draw or options.get("mode") == "forward"
    try:
        root = point.root(may_be_array, "symbolic" in options)
    except TypeError as error:
        if view is mg.explain and "no value" in str(error):
            raise TypeError(f"{error}. Or add --symbolic, which needs no values") from None
        raise
    return view(root, wrt=wrt and [point.find(x, options.get("start", 0)) for x in wrt], **options)


def _draw(output: str = "", grads: str = "yes", **options: Any) -> None:
    """`microgrid draw`: save a picture of the formula's graph."""
    drawing = _view(mg.draw, grads={"yes": True, "no": False}.get(grads, grads), **options)
    print("Saved", drawing.save(output or free_path("graph", ".svg", drawing.svg)))


def _steps(output: str = "", **options: Any) -> None:
    """`microgrid steps`: print or save both passes, node by node."""
    steps = _view(mg.steps, **options)
    print(f"Saved {steps.save(output)}" if output else "\n\n".join(x.text for x in steps))


def _explain(output: str = "", **options: Any) -> None:
    """`microgrid explain`: print or save the worked solution."""
    solution = _view(mg.explain, **options)
    print(f"Saved {solution.save(output)}" if output else solution.text.rstrip())


def _grad(wrt: Sequence[str] = (), digits: int = 15, mode: Mode = "reverse", **typed: Any) -> None:
    """`microgrid grad`: print the formula's value and its derivatives."""
    point = Point(**typed)
    root = point.root(mode == "forward")
    leaves = list(map(point.find, wrt)) or point.continuous().values()
    for name in leaves:
        if isinstance(name, str):
            raise ValueError(f"--wrt has {name!r}: choose from {', '.join(point.leaves)}")
    print_derivatives(root, leaves, digits, mode)


def _check(**typed: Any) -> int:
    """`microgrid check`: print a gradient check, and return exit status 0, or 1 if it fails."""
    point = Point(**typed)
    point.root(may_be_array=True)  # names a missing variable, even when none was given
    if not (leaves := point.continuous()):
        raise ValueError("there is nothing to check: the formula has no variables")
    indices = {name: x.data for name, x in point.leaves.items() if name not in leaves}
    report = mg.gradcheck(
        functools.partial(point.formula, **indices), leaves, raise_exception=False
    )
    print(report)
    return 0 if report else FAILED


def _demo(output: str = "") -> None:
    """`microgrid demo`: draw the sigmoid example and print its gradients."""
    root = mg.examples.sigmoid()
    drawing = mg.draw(root)
    path = drawing.save(output or free_path("sigmoid", ".svg", drawing.svg))
    print("f(w, x) = 1 / (1 + e^−(w₀x₀ + w₁x₁ + w₂))\n")
    print_derivatives(root, [node for node in topological_order(root) if node.op is None], digits=4)
    print(f"\nThe picture is in {path.resolve()}")


def _play(values: list[str], **options: Any) -> None:
    """`microgrid play`: serve the playground."""
    from microgrid.playground.server import serve  # the other commands need not load it

    texts = assignments(values)
    for name, text in texts.items():  # so that a mistake shows here, as in the other commands
        read_word(name, text)
    serve(texts, **options)


COMMANDS: dict[str, Callable[..., int | None]] = {
    "demo": _demo,
    "draw": _draw,
    "grad": _grad,
    "check": _check,
    "check-engine": check_file,
    "steps": _steps,
    "explain": _explain,
    "sheet": write_sheet,
    "play": _play,
}
