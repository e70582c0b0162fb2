"""A scalar autograd engine that shows its work."""

import importlib
from typing import Any

from microgrid import copying as _copying  # noqa: F401  (teaches pickle about Values)
from microgrid.custom import define_op
from microgrid.derivatives import gate, grad, hessian, value_and_grad
from microgrid.engine import Value, topological_order
from microgrid.functions import dot, sum, variables, where
from microgrid.operation import DomainError
from microgrid.ops import (
    cos,
    elu,
    exp,
    expm1,
    leaky_relu,
    log,
    log1p,
    maximum,
    minimum,
    relu,
    sigmoid,
    sign,
    sin,
    softplus,
    sqrt,
    swish,
    tan,
    tanh,
)

__version__ = "0.1.0"

__all__ = [
    "DomainError",
    "Value",
    "cos",
    "define_op",
    "dot",
    "elu",
    "exp",
    "expm1",
    "gate",
    "grad",
    "hessian",
    "leaky_relu",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "relu",
    "sigmoid",
    "sign",
    "sin",
    "softplus",
    "sqrt",
    "sum",
    "swish",
    "tan",
    "tanh",
    "topological_order",
    "value_and_grad",
    "variables",
    "where",
]

_HOMES = {
    "gradcheck": "checking",
    "parse": "formula",
    "compile": "compiler",
    "draw": "viz.drawing",
    "steps": "viz.stepping",
    "explain": "viz.solution",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"microgrid.{_HOMES[name]}"), name)
    if name in ("nn", "optim", "plot", "examples"):
        return importlib.import_module(f"microgrid.{name}")
    raise AttributeError(f"module 'microgrid' has no attribute {name!r}")
