"""What is known to be safe in a traced function. The guard sends all else to the engine."""

import builtins
import collections
import functools
import itertools
import math
import operator
import sys
from decimal import Decimal
from fractions import Fraction
from types import FunctionType, MemberDescriptorType, NoneType, SimpleNamespace, UnionType

import numpy as np

from microgrid import ops
from microgrid.core.operation import Op

CONSTANTS = {
    *(NoneType, bool, int, float, complex, str, bytes, range, slice, Fraction, Decimal, UnionType),
    *(type(...), type(NotImplemented), MemberDescriptorType),
    type(collections.namedtuple("Pair", "first").first),  # type: ignore[attr-defined]
    *(kind for kind in np.sctypeDict.values() if kind is not np.void),
}
MUTABLE = (list, dict, set, collections.deque)
# What a class of the user's may be built on.
BASES = {object, tuple, frozenset, *MUTABLE, collections.OrderedDict, SimpleNamespace}
INERT_MODULES = {"abc", "collections.abc", "enum", "numbers", "typing"}

# Functions whose results follow from their arguments.
_PURE_NAMES = {
    builtins: """abs all any bool callable dict divmod enumerate filter float format frozenset int
        isinstance iter len list map max min next pow range repr reversed round set slice sorted
        str sum super tuple zip""",
    math: " ".join(name for name in vars(math) if not name.startswith("_")),
    itertools: " ".join(name for name in vars(itertools) if not name.startswith("_")),
    functools: "partial reduce",
    operator: "abs add eq ge getitem gt itemgetter le lt matmul mul ne neg pos pow sub truediv",
    collections: "deque",
    np: """all allclose amax amin any append apply_along_axis arange argmax argmin argsort array
        array_equal array_split asarray atleast_1d atleast_2d average block broadcast_to clip
        column_stack concatenate convolve copy correlate count_nonzero cross cumprod cumsum delete
        diag diagonal diff dot einsum empty empty_like expand_dims eye flatnonzero flip frompyfunc
        full full_like hstack identity inner insert interp isclose isscalar kron linspace logspace
        max mean median meshgrid min moveaxis ndarray ndenumerate ndim ndindex nonzero ones
        ones_like outer pad polyval prod ravel repeat reshape roll round shape size sort split
        squeeze stack std sum swapaxes take tensordot tile trace transpose tril triu unique var
        vdot vectorize vstack where zeros zeros_like""",
    np.linalg: "cholesky det inv matrix_power norm pinv solve",
}
_PURE = {
    *(id(getattr(module, name)) for module, names in _PURE_NAMES.items() for name in names.split()),
    *map(id, (*CONSTANTS, object, tuple.__new__)),
}

# microgrid's modules that only build graphs, and the methods elsewhere that only look.
_OUR_MODULES = (
    *("ops", "engine", "core", "functions", "derivatives", "symbolic", "formula", "arrays"),
    *("nn.losses", "nn.user_loss", "nn.labels", "nn.activations"),
)
_OUR_METHODS = {"parameters", "slots", "sizes", "activation", "nonlin"}


def is_pure(thing: object) -> bool:
    """Whether this holds no state that could change, and leads to nothing that does."""
    if id(thing) in _PURE or type(thing) in CONSTANTS or isinstance(thing, np.dtype):
        return True
    if isinstance(thing, Op):
        return ops.TABLE.get(thing.name) is thing
    if isinstance(thing, np.ufunc):
        return "vectorized" not in thing.__name__  # such a one wraps a Python function
    if isinstance(thing, type):
        module = thing.__module__
        return issubclass(thing, Exception) or module in INERT_MODULES or builds_graphs(module)
    return type(thing).__module__ in ("typing", "microgrid.formula")


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "microgrid"


def builds_graphs(module: str) -> bool:
    return is_ours(module) and module.removeprefix("microgrid.").startswith(_OUR_MODULES)


def is_trusted(ours: FunctionType) -> bool:
    """Whether a function of microgrid's keeps to Values, as `predict` and `fit` do not."""
    owner, _, name = ours.__code__.co_qualname.rpartition(".")
    if builds_graphs(ours.__globals__["__name__"]) or owner.endswith("<locals>"):
        return True
    return bool(owner) and name != "__init__" and (name.startswith("_") or name in _OUR_METHODS)


def is_library(module: str, home: str) -> bool:
    """Whether a module is Python's own, or is installed and not of the package `home`."""
    package = module.partition(".")[0]
    installed = "-packages" in str(getattr(sys.modules.get(module), "__file__", ""))
    return package in sys.stdlib_module_names or (installed and package not in (home, "__main__"))
