"""The `microgrid` command, which draws, differentiates, explains or checks a typed formula."""

import functools
import io
import os
import re
import sys
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import microgrid as mg
from microgrid.arrays import Array
from microgrid.cli.derivatives import print_derivatives
from microgrid.cli.engine_file import check_file
from microgrid.cli.options import Options, free_path, read_options
from microgrid.cli.sheet import write_sheet
from microgrid.cli.unknowns import symbolic_output
from microgrid.cli.values import assignments, read_number, read_word
from microgrid.derivatives.recording import scalar_result
from microgrid.engine import topological_order
from microgrid.files import StrPath
from microgrid.formula import FormulaError
from microgrid.formula.inputs import Leaf
from microgrid.formula.names import key

FAILED, MISUSED, INTERRUPTED = 1, 2, 130
# The options that `draw`, `steps` or `explain` takes just as they were read.
_PASSED_ON = (
    "detail",
    "digits",
    "start",
    "mode",
    "open",
    "direction",
    "blank",
    "symbolic",
    "fractions",
)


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
    drawing = mg.draw(_outputs(options), grads=grads, **_view_options(options))
    _save(drawing, options.output or free_path("graph", ".svg", drawing.svg))


def _steps(options: Options) -> None:
    """`microgrid steps`: print or save both passes, node by node."""
    steps = mg.steps(_graph(options), **_view_options(options))
    if options.output:
        _save(steps, options.output)
    else:
        print(*(step.text for step in steps), sep="\n\n")


def _explain(options: Options) -> None:
    """`microgrid explain`: print or save the worked solution."""
    lr = read_number("--lr", options.lr)
    try:
        root = _graph(options)
    except TypeError as error:
        hint = ". Or add --symbolic, which needs no values" if "no value" in str(error) else ""
        raise TypeError(f"{error}{hint}") from None
    solution = mg.explain(root, lr=lr, **_view_options(options))
    if options.output:
        _save(solution, options.output)
    else:
        print(solution.text.rstrip())


def _grad(options: Options) -> None:
    """`microgrid grad`: print the formula's value and its derivatives."""
    root, leaves = _graph(options), _wrt(options) or _continuous(options).values()
    for name in leaves:
        if isinstance(name, str):
            raise ValueError(f"--wrt has {name!r}: choose from {', '.join(options.leaves)}")
    print_derivatives(root, leaves, options.digits, options.mode)


def _check(options: Options) -> int:
    """`microgrid check`: print a gradient check, and return exit status 0, or 1 if it fails."""
    options.formula(**options.leaves)  # names a missing variable, even when none was given
    if not (leaves := _continuous(options)):
        raise ValueError("there is nothing to check: the formula has no variables")
    indices = {name: x.data for name, x in options.leaves.items() if name not in leaves}
    report = mg.gradcheck(
        functools.partial(options.formula, **indices), leaves, raise_exception=False
    )
    print(report)
    return 0 if report else FAILED


def _demo(options: Options) -> None:
    """`microgrid demo`: draw the sigmoid example and print its gradients."""
    root = mg.examples.sigmoid()
    drawing = mg.draw(root)
    path = drawing.save(options.output or free_path("sigmoid", ".svg", drawing.svg))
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


def _save(view: Any, path: StrPath) -> None:
    print(f"Saved {view.save(path)}")


# From what was typed to a graph


def _outputs(options: Options) -> Leaf:
    """Evaluate the formula, and return its result as a Value or an Array."""
    is_symbolic = getattr(options, "symbolic", False)
    output = symbolic_output(options) if is_symbolic else options.formula(**options.leaves)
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
    """Return the keyword arguments for `draw`, `steps` or `explain`."""
    passed_on = {x: getattr(options, x) for x in _PASSED_ON if x in options}
    return passed_on | {"wrt": _wrt(options)}


def _wrt(options: Options) -> Any:
    """Return a list of what --wrt names, or None if that option was not given."""
    return options.wrt and [_find(name, options) for name in options.wrt]


def _find(name: str, options: Options) -> Any:
    """Return the input or array entry that `name` spells, or `name` itself if there is none."""
    leaves = {key(typed): leaf for typed, leaf in options.leaves.items()}
    entry = re.fullmatch(r"(.+?)(?:_?(\d+)|\[([\d,\[\] ]+)\])", unicodedata.normalize("NFKC", name))
    if key(name) not in leaves and entry and isinstance(array := leaves.get(key(entry[1])), Array):
        digits = r"\d" if entry[2] and array.ndim > 1 else r"\d+"
        place = tuple(int(i) - options.start for i in re.findall(digits, entry[2] or entry[3]))
        if place in np.ndindex(array.shape):
            return array[place]
    return leaves.get(key(name), name)
