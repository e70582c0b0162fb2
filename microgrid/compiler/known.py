"""What is known to be safe in a traced function. The guard sends all else to the engine."""

import abc
import builtins
import collections
import functools
import itertools
import math
import operator
import sys
import types

import numpy as np

from microgrid import ops
from microgrid.operation import Op

CONSTANTS = {types.NoneType, types.EllipsisType, types.UnionType, bool, int, float, str, range}
CONSTANTS |= {slice, *np.sctypeDict.values()} - {np.void}
# Containers, and what a class of the user's may be built on.
BASES = {object, tuple, frozenset, list, dict, types.SimpleNamespace, abc.ABC}

# Functions whose results follow from their arguments.
_PURE_NAMES = {
    builtins: """abs all any callable dict divmod enumerate filter frozenset isinstance iter len
        list map max min next object pow reversed round set sorted sum super tuple zip""",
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
        vdot vectorize vstack where zeros zeros_like
        c_ corrcoef cov fliplr flipud nan_to_num nanmax nanmean nanmin nansum ptp r_ real rot90
        sinc take_along_axis trapezoid tri""",
    np.linalg: "cholesky det inv matrix_power multi_dot norm pinv slogdet solve",
    np.lib.stride_tricks: "sliding_window_view",
}
_PURE = {id(getattr(home, name)) for home, names in _PURE_NAMES.items() for name in names.split()}
_PURE |= set(map(id, CONSTANTS))

# microgrid's modules that only build graphs, and the methods elsewhere that only look.
_OUR_MODULES = (
    *("ops", "engine", "core", "functions", "derivatives", "symbolic", "formula", "arrays"),
    *("trees", "nn.losses", "nn.loss_arguments", "nn.user_loss", "nn.labels", "nn.activations"),
    *("nn.on_values", "examples.transformer"),
)
_OUR_METHODS = {"parameters", "slots", "sizes", "activation", "nonlin", "W", "b"}

# Instructions that generated code would not repeat.
HAZARDS = {
    **dict.fromkeys(["STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"], "assigns to {}"),
    **dict.fromkeys(["DELETE_GLOBAL", "DELETE_DEREF", "DELETE_ATTR"], "deletes {}"),
    "IMPORT_NAME": "imports {}",
    "LOAD_BUILD_CLASS": "defines a class",
    "MATCH_CLASS": "matches on a class",
    "PUSH_EXC_INFO": "has a try or a with statement",
}
# Attributes that lead out of what is watched, and those by which a container or an array changes.
WAYS_OUT = {"ctypes", "dump", "gi_frame", "resize", "setflags", "tofile"}
WRITERS = {"append", "clear", "extend", "fill", "insert", "label", "partition", "pop", "popitem"}
WRITERS |= {"put", "remove", "reverse", "setdefault", "sort", "update"}


def is_pure(thing: object) -> bool:
    """Whether this holds no state that could change, and leads to nothing that does."""
    if id(thing) in _PURE or type(thing) in CONSTANTS or isinstance(thing, np.dtype):
        return True
    if isinstance(thing, Op):
        return ops.TABLE.get(thing.name) is thing
    if isinstance(thing, np.ufunc):
        return "vectorized" not in thing.__name__  # such a one wraps a Python function
    if isinstance(thing, type):
        return issubclass(thing, Exception) or _builds_graphs(thing.__module__)
    if isinstance(thing, types.FunctionType):  # methods that Python wrote, which only use fields
        by_dataclass = thing.__code__.co_qualname.startswith("__create_fn__")
        by_namedtuple = str(thing.__module__).startswith("namedtuple_")
        return by_namedtuple or (by_dataclass and thing.__name__ != "__init__")
    if isinstance(thing, types.MemberDescriptorType):  # a slot, in which we keep only caches
        return is_ours(thing.__objclass__.__module__)
    is_field = type(thing).__name__ == "_tuplegetter"  # of a named tuple
    return is_field or type(thing).__module__ == "microgrid.formula"


def is_trusted(module: str, qualified_name: str) -> bool:
    """Whether a function of microgrid's keeps to Values, as `predict` and `fit` do not."""
    owner, _, name = qualified_name.rpartition(".")
    only_looks = name in _OUR_METHODS or (name.startswith("_") and name != "__init__")
    return _builds_graphs(module) or (is_ours(module) and bool(owner) and only_looks)


def is_known_module(module: types.ModuleType) -> bool:
    """Whether a module's names keep their meanings, and so need no watching."""
    return module.__name__.partition(".")[0] in ("math", "numpy", "microgrid")


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "microgrid"


def is_users(module: str) -> bool:
    """Whether a module is neither microgrid's, nor Python's own, nor an installed library's."""
    if is_ours(module) or module.partition(".")[0] in sys.stdlib_module_names:
        return False
    path = str(getattr(sys.modules.get(module), "__file__", ""))
    return module == "__main__" or "-packages" not in path


def _builds_graphs(module: str) -> bool:
    return is_ours(module) and module.removeprefix("microgrid.").startswith(_OUR_MODULES)
