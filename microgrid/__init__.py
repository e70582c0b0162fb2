"""A scalar autograd engine that shows its work."""

import importlib
from typing import TYPE_CHECKING, Any

from microgrid import copying as _copying  # noqa: F401  (teaches pickle about Values)
from microgrid.arrays import Array, array
from microgrid.custom_ops import define_op
from microgrid.derivatives import gate, grad, hessian, jacobian, jvp, value_and_grad, vjp
from microgrid.engine import Value, topological_order
from microgrid.functions import dot, logsumexp, sum, variables, where
from microgrid.operation import DomainError
from microgrid.ops import (
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    ceil,
    cos,
    cosh,
    degrees,
    elu,
    erf,
    erfc,
    exp,
    exp2,
    expm1,
    floor,
    fmax,
    fmin,
    gelu,
    hypot,
    leaky_relu,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logaddexp2,
    maximum,
    minimum,
    mod,
    radians,
    reciprocal,
    relu,
    sigmoid,
    sign,
    sin,
    sinc,
    sinh,
    softplus,
    sqrt,
    square,
    swish,
    tan,
    tanh,
)

if TYPE_CHECKING:
    from microgrid import examples, nn, optim, plot
    from microgrid.bridges.learners.diagnosis import check_engine
    from microgrid.checking import gradcheck
    from microgrid.compiler import compile
    from microgrid.formula import parse
    from microgrid.lessons.solution import explain
    from microgrid.pictures.drawing import draw
    from microgrid.player.stepping import steps
    from microgrid.recorder import record
    from microgrid.sheets import problem, sheet

__version__ = "0.3.0"

__all__ = [
    "Array",
    "DomainError",
    "Value",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "array",
    "ceil",
    "check_engine",
    "compile",
    "cos",
    "cosh",
    "define_op",
    "degrees",
    "dot",
    "draw",
    "elu",
    "erf",
    "erfc",
    "examples",
    "exp",
    "exp2",
    "explain",
    "expm1",
    "floor",
    "fmax",
    "fmin",
    "gate",
    "gelu",
    "grad",
    "gradcheck",
    "hessian",
    "hypot",
    "jacobian",
    "jvp",
    "leaky_relu",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logaddexp2",
    "logsumexp",
    "maximum",
    "minimum",
    "mod",
    "nn",
    "optim",
    "parse",
    "plot",
    "problem",
    "radians",
    "reciprocal",
    "record",
    "relu",
    "sheet",
    "sigmoid",
    "sign",
    "sin",
    "sinc",
    "sinh",
    "softplus",
    "sqrt",
    "square",
    "steps",
    "sum",
    "swish",
    "tan",
    "tanh",
    "topological_order",
    "value_and_grad",
    "variables",
    "vjp",
    "where",
]

# The views load on first use, so that importing the engine stays quick.
_HOMES = {
    "gradcheck": "checking",
    "check_engine": "bridges.learners.diagnosis",
    "parse": "formula",
    "compile": "compiler",
    "record": "recorder",
    "draw": "pictures.drawing",
    "steps": "player.stepping",
    "explain": "lessons.solution",
    "problem": "sheets",
    "sheet": "sheets",
}


def _load(name: str) -> Any:
    """Import and return a public name on its first use. This is the package's `__getattr__`."""
    if name not in __all__:
        raise AttributeError(f"module 'microgrid' has no attribute {name!r}")
    module = importlib.import_module(f"microgrid.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # a type checker would take it to allow any name
    __getattr__ = _load
