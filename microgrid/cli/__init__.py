"""The `microgrid` command, which draws, differentiates, explains or checks a typed formula."""

import functools
import io
import itertools
import os
import re
import sys
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import microgrid as mg
from microgrid.arrays import Array
from microgrid.cli import unknowns
from microgrid.cli.derivatives import print_derivatives
from microgrid.cli.engine_file import check_file
from microgrid.cli.options import Options, read_options
from microgrid.cli.sheet import write_sheet
from microgrid.cli.values import assignments, listed_names, read_number, read_word
from microgrid.derivatives.recording import scalar_result
from microgrid.engine import Value, topological_order
from microgrid.formula import FormulaError
from microgrid.formula.inputs import Leaf
from microgrid.formula.names import key

FAILED, MISUSED, INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Errors are printed as one line each."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # for ∂ and σ
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _complain("warning", message)
            options = read_options(sys.argv[1:] if arguments is None else arguments)
            status: int | None = COMMANDS[options.command](options)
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


# The commands


def _draw(options: Options) -> None:
    """`microgrid draw`: save a picture of the formula's graph."""
    grads = {"yes": True, "no": False}.get(options.grads, options.grads)
    drawing = mg.draw(
        _outputs(options), grads=grads, direction=options.direction, **_view_options(options)
    )
    _save(drawing, _picture_path(options, "graph", drawing.svg))


def _steps(options: Options) -> None:
    """`microgrid steps`: print or save both passes, node by node."""
    steps = mg.steps(_graph(options), direction=options.direction, **_view_options(options))
    if options.output is None:
        print(*(step.text for step in steps), sep="\n\n")
    else:
        _save(steps, options.output)


def _explain(options: Options) -> None:
    """`microgrid explain`: print or save the worked solution."""
    lr = None if options.lr is None else read_number("--lr", options.lr)
    if options.symbolic:
        unknowns.fill_in(options)
    try:
        root = _graph(options)
    except TypeError as error:
        hint = ". Or add --symbolic, which needs no values" if "no value" in str(error) else ""
        raise TypeError(f"{error}{hint}") from None
    if options.symbolic:
        root = unknowns.with_every_case(options, root)
    forms = {x: getattr(options, x) for x in ("blank", "symbolic", "fractions")}
    solution = mg.explain(root, lr=lr, **forms, **_view_options(options))
    if options.output is None:
        print(solution.text.rstrip())
    else:
        _save(solution, options.output)


def _grad(options: Options) -> None:
    """`microgrid grad`: print the formula's value and its derivatives."""
    leaves = [_leaf(name, options) for name in listed_names(options.wrt)] if options.wrt else None
    root = _graph(options)
    print_derivatives(root, leaves or _continuous(options).values(), options.digits, options.mode)


def _check(options: Options) -> int:
    """`microgrid check`: print a gradient check, and return exit status 0, or 1 if it fails."""
    options.formula(**options.leaves)  # names a missing variable, even when none was given
    if not (leaves := _continuous(options)):
        raise ValueError("there is nothing to check: the formula has no variables")
    indices = {name: x.data for name, x in options.leaves.items() if name not in leaves}
    formula = functools.partial(options.formula, **indices) if indices else options.formula
    report = mg.gradcheck(formula, leaves, raise_exception=False)
    print(report)
    return 0 if report else FAILED


def _demo(options: Options) -> None:
    """`microgrid demo`: draw the sigmoid example and print its gradients."""
    root = mg.examples.sigmoid()
    drawing = mg.draw(root)
    path = drawing.save(_picture_path(options, "sigmoid", drawing.svg))
    print("f(w, x) = 1 / (1 + e^−(w₀x₀ + w₁x₁ + w₂))\n")
    print_derivatives(root, [node for node in topological_order(root) if node.op is None], digits=4)
    print(f"\nThe picture is in {path.resolve()}")


def _play(options: Options) -> None:
    """`microgrid play`: serve the playground."""
    from microgrid.playground.server import serve  # the other commands need not load it

    texts = assignments(options.values)
    for name, text in texts.items():  # so that a mistake shows here, as in the other commands
        read_word(name, text)
    serve(options.port, not options.no_browser, options.formula, texts)


COMMANDS: dict[str, Callable[[Options], int | None]] = {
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


def _save(view: Any, path: str | Path) -> None:
    print(f"Saved {view.save(path)}")


def _picture_path(options: Options, stem: str, svg: str) -> str | Path:
    """Return the path given with -o, or else one of stem.svg, stem-2.svg, …

    It is the first that does not exist or already holds exactly `svg`.
    """
    if options.output is not None:
        return str(options.output)
    same = svg.encode()
    paths = (Path(f"{stem}-{n}.svg" if n > 1 else f"{stem}.svg") for n in itertools.count(1))
    return next(p for p in paths if not p.exists() or (p.is_file() and p.read_bytes() == same))


# From what was typed to a graph


def _outputs(options: Options) -> Leaf:
    """Evaluate the formula, and return its result as a Value or an Array."""
    output = options.formula(**options.leaves)
    return mg.array(output) if np.ndim(output) else scalar_result(output)


def _graph(options: Options) -> Leaf:
    """Evaluate the formula, and return its result as a Value or an Array.

    Raise ValueError for an Array in reverse mode, which needs a single number.
    """
    output = _outputs(options)
    if isinstance(output, Array) and options.mode == "reverse":
        raise ValueError(
            f"the formula gives {np.size(output)} numbers, and a gradient needs one: "
            "end with a loss, such as sum(y) or ‖y‖², or pick an entry, such as y[0]"
        )
    return output


def _continuous(options: Options) -> dict[str, Leaf]:
    """Return the inputs that have gradients: all but indices, such as the y of z_y."""
    indices = options.formula.indices(options.leaves)
    return {name: x for name, x in options.leaves.items() if key(name) not in indices}


def _view_options(options: Options) -> dict[str, Any]:
    """Return the keyword arguments that `draw`, `steps` and `explain` share."""
    look = {x: getattr(options, x) for x in ("detail", "digits", "start", "mode")}
    wrt = [_find(name, options) for name in listed_names(options.wrt)] if options.wrt else None
    return look | {"open": listed_names(options.open), "wrt": wrt}


def _find(name: str, options: Options) -> Leaf | str:
    """Return the input or array entry that `name` spells, or `name` itself if there is none."""
    leaves: dict[str, Leaf] = {key(typed): leaf for typed, leaf in options.leaves.items()}
    if key(name) in leaves:
        return leaves[key(name)]
    entry = re.fullmatch(r"(.+?)(?:_?(\d+)|\[([\d,\[\] ]+)\])", unicodedata.normalize("NFKC", name))
    if entry and isinstance(array := leaves.get(key(entry[1])), Array):
        digits = r"\d" if entry[2] and array.ndim > 1 else r"\d+"
        place = tuple(int(i) - options.start for i in re.findall(digits, entry[2] or entry[3]))
        if place in np.ndindex(array.shape):
            found: Value = array[place]
            return found
    return name


def _leaf(name: str, options: Options) -> Leaf:
    """Return the input or entry that --wrt names, or raise ValueError."""
    if isinstance(leaf := _find(name, options), str):
        raise ValueError(f"--wrt has {name!r}: choose from {', '.join(options.leaves)}")
    return leaf
