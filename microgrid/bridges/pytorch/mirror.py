"""Repeat each of PyTorch's calls on Arrays, and hold the result to PyTorch's own.

Recording must not break a program, so a refusal is kept until a view asks for the graph.
"""

import re
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from microgrid import trees
from microgrid.arrays import array, as_array
from microgrid.arrays.operations import give, numbers
from microgrid.arrays.values import as_result, map_nested
from microgrid.bridges.pytorch import table
from microgrid.bridges.pytorch.autograd import edge_of, has_hooked_node, is_tracked, pull_back
from microgrid.core import node
from microgrid.core.blocks import Block, entries
from microgrid.derivatives import Gate
from microgrid.derivatives.recording import Recording
from microgrid.engine import Value
from microgrid.recorder import tensors

_TOO_LARGE = (
    "it needs over 100,000 numbers. Record one forward pass, on one or two samples, with "
    "narrower layers, a smaller image or a shorter sequence"
)
_HOOKED = "a hook can change a gradient. Take it out, and use retain_grad to look at one"


class Mirror(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """The Arrays of one recording. A result's Array is kept in its `grad_fn`, and dies with it."""

    def __init__(self, name_leaf: Callable[[Any, Any], None]) -> None:
        self._name_leaf = name_leaf
        self._refusal = ""
        self._leaves: dict[torch.Tensor, Any] = {}
        self._seen: list[Any] = []  # weak references to the tensors, which may yet get hooks
        self._limit = node.next_serial() + 100_000  # the parameters, and all that they make
        self._last: Any = (), None  # what the last call gave, and the block that it was made in

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.__name__.strip("_")
        if torch.compiler.is_compiling():  # or it would compile the mirror too
            return func(*args, **kwargs)
        if name in table.OPENED:
            with self:
                return torch.overrides.redispatch_function(func, _, args, kwargs)
        self._catch_up()
        block = node.current_block()  # this ends the line before, while its tensors are intact
        if name == "register_hook":
            self._refusal = _HOOKED
        given = args, kwargs
        is_in_place = kwargs.get("inplace") or re.search("[^_]_$|setitem", func.__name__)
        if is_in_place and torch.is_grad_enabled() and any(map(is_tracked, trees.leaves(given))):
            given = self._attempt(name, map_nested, self._operand, given)
        result = func(*args, **kwargs)
        self._last = args[0] if name == "setitem" else result, block
        self._attempt(name, self._follow, self._last[0], name, func, given)
        return result

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._catch_up()

    def _catch_up(self) -> None:
        """Mirror the previous call's result if it has gained a `grad_fn` since that call returned.

        This happens with a custom autograd.Function, whose graph is attached after its inner calls.
        """
        result, block = self._last
        self._last = (), None
        with Block("record", "", parent=block):  # the line that it was on
            self._attempt("autograd.Function", self._follow, result)

    def _attempt(self, name: str, work: Any, *arguments: Any) -> Any:
        try:
            with np.errstate(all="ignore"), torch.no_grad():
                return work(*arguments)
        except Exception as error:
            self._refusal = self._refusal or f"record could not follow PyTorch's {name}: {error}"

    def require_true_gradients(self, output: torch.Tensor) -> None:
        hooks = (getattr(x(), "_backward_hooks", None) for x in self._seen)
        if self._refusal or any(hooks) or has_hooked_node(output.grad_fn):
            raise ValueError(self._refusal or _HOOKED)

    # From tensors to Arrays

    def counterpart(self, thing: Any) -> Any:
        """Return the Array or Value recorded for a tensor, or `thing` itself if there is none."""
        if not is_tracked(thing):
            return thing
        found = self._array_at(edge_of(thing)) if thing.grad_fn else self._leaves.get(thing)
        return thing if found is None else as_result(found)

    def _array_at(self, edge: Any) -> Any:
        maker, place = edge
        if (leaf := getattr(maker, "variable", None)) is None:
            return maker.metadata.get((self, place))
        if leaf not in self._leaves:
            self._admit(leaf)
            self._leaves[leaf] = made = array(tensors.numbers_of(leaf))
            self._name_leaf(leaf, as_result(made))
        return self._leaves[leaf]

    def _admit(self, tensor: torch.Tensor, cost: int = 1) -> None:
        """Remember a tensor, to check it for hooks later, or raise ValueError if it is too large.

        It needs room for `cost` Values an entry. After any earlier refusal this raises too.
        """
        if self._refusal or node.next_serial() + cost * tensor.numel() > self._limit:
            raise ValueError(_TOO_LARGE)
        self._seen.append(weakref.ref(tensor))

    def _operand(self, thing: Any) -> Any:
        if not torch.is_tensor(thing):
            return thing
        if not is_tracked(thing):
            self._admit(thing)
            return tensors.numbers_of(thing)
        self._follow(thing)  # it may be from before `record`, or changed through a view
        found = self._array_at(edge_of(thing))
        if not thing.grad_fn:
            found.data = tensors.numbers_of(thing)  # an optimizer may have taken a step
        elif not _agree(found, thing.numpy(force=True)):
            raise ValueError("its input was changed under no_grad or through .data. Change a copy")
        return as_result(found)

    # Following a call

    def _follow(self, result: Any, name: str = "", func: Any = None, given: Any = ()) -> None:
        """Make and store an Array for each tracked tensor in a call's `result` that has none yet.

        Repeat the call on Arrays by `table`. If that fails or disagrees with PyTorch, build an
        opaque block from PyTorch's Jacobian. `given` is the call's (args, kwargs).
        """
        results = [x for x in trees.leaves(result) if is_tracked(x) and x.grad_fn]
        for x in results:
            x.grad_fn.metadata["microgrid"] = self
        if all(self._array_at(edge_of(x)) is not None for x in results):
            return
        for x in results:
            self._admit(x, table.COSTS.get(name, 1))
        given = map_nested(self._operand, given)
        with suppress(Exception):  # there is no row, or the row does not take these arguments
            self._keep(results, lambda: table.repeat(name, func, results[0], *given))
            return
        for x in results:
            self._keep([x], lambda x=x: self._block(name or x.grad_fn.name(), x))

    def _block(self, name: str, result: torch.Tensor) -> Any:
        """Return an Array for `result`, made as one opaque block called `name`.

        Each entry is a single node, whose local gradients are its row of PyTorch's Jacobian.
        """
        arrays, _ = pull_back({edge_of(result): torch.zeros(result.shape)}, self._array_at)
        inputs = _flat(arrays)
        outputs = []
        name = re.sub(".*:|Backward.*", "", name)
        with Block("array", name, list(map(entries, arrays))) as block:
            for i, number in enumerate(result.ravel().tolist()):
                seed = torch.zeros(result.shape)
                seed.view(-1)[i] = 1
                _, row = pull_back({edge_of(result): seed}, self._array_at)
                used = np.flatnonzero(row) if row.any() else [i % row.size]
                outputs.append(Value.apply(Gate(name, number, row[used].tolist()), inputs[used]))
        return give(block, outputs, tuple(result.shape))

    def _keep(self, results: Any, compute: Any) -> None:
        """Store the Arrays that `compute()` returns as the counterparts of the tensors `results`.

        Raise ValueError unless their values and gradients match PyTorch's. The upstream gradient
        for that check is random, and large enough to show a backward pass that clips it.
        """
        run = Recording(compute)
        draws = np.random.default_rng(0)
        arrays = [as_array(a).reshape(x.shape) for a, x in zip(trees.leaves(run.result), results)]
        seeds = {edge_of(x): torch.tensor(draws.normal(0, 100, x.shape)) for x in results}
        outputs = as_array(_flat(arrays))
        ours = run.reached(run.order_of(outputs @ _flat(seeds.values())))
        reached, gradients = pull_back(dict(seeds), self._array_at)
        theirs = Counter[Value]()
        for x, share in zip(_flat(reached), gradients):
            theirs[x] += share
        pairs = [
            (ours.get(x, 0), theirs[x]) for x in ours | theirs if x in theirs or not run.is_new(x)
        ]
        is_same = _agree(outputs, _flat(results)) and _agree(*np.transpose(pairs))
        if not (is_same and np.isfinite(pairs).all()):
            raise ValueError("its gradient is not finite here, not linear, or coarser than float32")
        for (maker, place), found in zip(seeds, arrays):
            maker.metadata[self, place] = found


def _flat(arrays: Any) -> Any:
    return np.concatenate(list(map(np.asarray, arrays)), axis=None)


def _agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Check whether two arrays are equal, to within float32's accumulated rounding error."""
    largest = abs(theirs).max(initial=1, where=np.isfinite(theirs))
    return np.allclose(numbers(ours), theirs, 0, 3e-5 * largest)
