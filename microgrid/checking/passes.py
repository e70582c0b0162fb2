"""Call the user's own forward and backward passes on plain floats and arrays."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np

from microgrid.checking import messages
from microgrid.engine import Value
from microgrid.trees import Tree, leaf_paths, leaves, map_leaves, shape_of

# A loss's backward pass gets this multiple of the upstream gradient, and its result is divided by
# it. The usual 1 would hide a failure to multiply by the upstream gradient.
LOSS_UPSTREAM = 1.37

Path = tuple[Any, ...]  # an argument's name, then the keys that lead to an array inside it
Arrays = dict[Path, np.ndarray]


class UserPasses:
    """`fn` and `backward`, with their keyword arguments. Each call gets new copies of those.

    The methods take `moved`, the inputs that are to have other numbers. They treat all the outputs
    as one flat vector, and `upstream` is a fixed random gradient for it.
    """

    def __init__(
        self, fn: Callable[..., Any], backward: Callable[..., Any], arguments: dict[str, Any]
    ) -> None:
        self.fn, self.backward, self.arguments = fn, backward, plain(arguments)
        self.inputs, self.paths = arrays_in(self.arguments), leaf_paths(self.arguments)
        self.takes_cache = _ends_with_cache(backward) and "cache" not in self.arguments
        self.changed: dict[Path, str] = {}  # what was changed in place, and by which pass
        outputs = self._without_cache(self.fn(**self._copies({})))
        self.output, self.outputs = _flat(outputs), arrays_in({"output": outputs})
        self.is_loss = self.output.size <= 1  # whose report shows its own gradient
        draws = signed_draws(np.random.default_rng(0), self.output.shape)
        self.upstream = np.ones(1) if self.is_loss else draws

    def forward(self, moved: Arrays) -> np.ndarray:
        """Call fn, and return all of its outputs as one flat vector."""
        return _flat(self._without_cache(self.fn(**self._copies(moved))))

    def forward_or_nan(self, moved: Arrays) -> np.ndarray:
        """Call fn like `forward`, but return NaN if it fails on these trial inputs."""
        try:
            return self.forward(moved).reshape(self.output.shape)
        except Exception:
            return np.full_like(self.output, math.nan)

    def is_repeatable(self) -> bool:
        """Whether two more calls of fn give the same output as the first."""
        return all(np.array_equal(self.forward({}), self.output) for _ in range(2))

    def gradients(self, moved: Arrays, mask: Any = 1) -> Arrays:
        """Return backward's gradient for each input, under the upstream gradient times `mask`.

        fn runs first, since it may fill a cache.
        """
        arguments = self._copies(moved)
        result = self.fn(**arguments)
        self._note_changes(arguments, moved, "fn")
        scale = LOSS_UPSTREAM if self.is_loss else 1.0
        shaped = _shaped_like(self._without_cache(result), scale * mask * self.upstream)
        before = _flat(shaped)
        if self.takes_cache:
            upstreams = shaped if isinstance(shaped, tuple) else [shaped]
            returned = self.backward(*upstreams, result[-1])
        else:
            arguments = self._copies(moved)
            try:
                returned = self.backward(shaped, **arguments)
            except Exception as error:
                error.add_note(f"It was called as backward(upstream, {', '.join(arguments)})")
                if isinstance(result, tuple):
                    error.add_note(messages.SEVERAL_OUTPUTS)
                raise
        self._note_changes(arguments, moved, "backward")
        if (before != _flat(shaped)).any():
            self.changed["the upstream gradient",] = "backward"
        by_name = self._by_name(returned)
        found = {path: _look_up(by_name, path) for path in self.inputs}
        return {path: _as_gradient(path, x) / scale for path, x in found.items() if x is not None}

    def settings(self, gradients: Arrays) -> set[str]:
        """Return the names of the arguments that are dicts of settings, not of parameters.

        Such a dict holds a string, or else it gets no gradient and is not just arrays. It needs no
        gradient, and fn may write to it.
        """
        with_gradient = {path[0] for path in gradients}
        return {
            name
            for name, argument in self.arguments.items()
            if isinstance(argument, Mapping)
            and (
                str in (kinds := set(map(type, leaves(argument))))
                or (kinds != {np.ndarray} and name not in with_gradient)
            )
        }

    def _by_name(self, returned: Any) -> Mapping[str, Any]:
        """Return backward's result as a mapping from each argument's name to its gradient.

        Labels and settings may be absent. Raise an error if the result does not fit the arguments.
        """
        if returned is None:
            raise TypeError("backward returned None. Does it lack a return?")
        floats = {path[0] for path, x in self.inputs.items() if is_float(x)}
        required = floats - self.settings({})
        ranked = sorted(self.arguments, key=lambda name: (name not in required, name not in floats))
        if isinstance(returned, Mapping):
            for name, argument in self.arguments.items():
                if isinstance(argument, Mapping) and returned.keys() <= argument.keys():
                    return {name: returned}
            if returned.keys() <= self.arguments.keys():
                return returned
            raise ValueError(
                f"backward returned gradients for {[*returned]}. Key them by the names of the "
                "inputs, or as the one dict of parameters is keyed"
            )
        # A list or tuple is itself the gradient of a lone input that is nested in the same way.
        is_nested_alike = len(required) < 2 and any(
            path[0] == ranked[0]
            and shape_of(plain(_look_up(returned, path[1:])), (list,)) == x.shape
            for path, x in self.inputs.items()
        )
        if is_nested_alike or not isinstance(returned, tuple | list):
            returned = [returned]
        if not len(required) <= len(returned) <= len(ranked):
            raise ValueError(
                f"backward returned {len(returned)} gradient(s) for the inputs "
                f"{', '.join(self.arguments)}. Return one for each, in order. {messages.KEEP_FIXED}"
            )
        return dict(zip(filter(ranked[: len(returned)].count, self.arguments), returned))

    def _copies(self, moved: Arrays) -> Tree:
        """Return fresh copies of the arguments, with the `moved` inputs replaced."""
        paths = iter(self.paths)

        def fresh(given: Any) -> Any:
            x = moved.get(next(paths), given)
            if isinstance(given, np.ndarray):
                return np.array(x)
            return x if x is given else x.item()

        return map_leaves(fresh, self.arguments)

    def _note_changes(self, arguments: dict[str, Any], moved: Arrays, culprit: str) -> None:
        """Record in `changed` each input that the pass named `culprit` altered in `arguments`."""
        for path, x in (self.inputs | moved).items():
            if not np.array_equal(_look_up(arguments, path), x):
                self.changed.setdefault(path, culprit)

    def _without_cache(self, result: Any) -> Any:
        """Return fn's outputs as plain numbers, without the cache if it returns one."""
        if self.takes_cache:
            if not isinstance(result, tuple) or len(result) < 2:
                raise TypeError("backward takes a cache, so fn must return (output, cache)")
            result = result[0] if len(result) == 2 else result[:-1]
        return plain(result)


def plain(tree: Tree) -> Tree:
    """Convert the Values, tensors and lists of numbers in a tree to floats and NumPy arrays."""
    return map_leaves(_plain_leaf, tree, lambda branch: bool(shape_of(branch, (list,))))


def _plain_leaf(thing: Any) -> Any:
    """Convert a Value, tensor, NumPy scalar or list of numbers to a number or a NumPy array.

    Anything else is returned unchanged.
    """
    if isinstance(thing, Value):
        return thing.data
    if isinstance(thing, np.generic) and not isinstance(thing, np.float32 | np.float16):
        return thing.item()
    if not (isinstance(thing, list) or hasattr(thing, "__array__")):
        return thing
    array = np.asarray(thing)
    return np.array(map_leaves(_plain_leaf, array.tolist())) if array.dtype == object else array


def arrays_in(tree: Any) -> dict[Path, np.ndarray]:
    """Return each number and numeric array in a tree as an array, keyed by its path."""
    return {path: np.asarray(x) for path, x in leaves_by_path(tree) if _is_numeric(x)}


def leaves_by_path(tree: Tree) -> Iterator[tuple[Path, Any]]:
    """Yield (path, leaf) for each leaf of a tree."""
    return zip(leaf_paths(tree), leaves(tree))


def is_float(array: np.ndarray) -> bool:
    return array.dtype.kind == "f"


def name_of(path: Path) -> str:
    """Write a path as Python would, such as params['W1']."""
    return str(path[0]) + "".join(f"[{key!r}]" for key in path[1:])


def signed_draws(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return random numbers of either sign and of size 0.5 to 1.5, so that none is near 0."""
    numbers = random.uniform(-1, 1, shape)
    return numbers + np.copysign(0.5, numbers)


def _is_numeric(thing: Any) -> bool:
    """Whether this is a real number or an array of them. Complex numbers raise TypeError."""
    kind = np.asarray(thing).dtype.kind if isinstance(thing, np.ndarray | Number) else "O"
    if kind == "c":
        raise TypeError("gradcheck takes real numbers, not complex ones")
    return kind in "fiub"


def _flat(outputs: Any) -> np.ndarray:
    """Join all the outputs into one vector of floats."""
    parts = leaves(outputs)
    if not parts or not all(map(_is_numeric, parts)):
        raise TypeError(
            f"fn must return numbers or arrays, and returned {outputs!r:.60}. To pass a cache on, "
            "return it last, and name backward's last parameter `cache`"
        )
    return np.concatenate(parts, axis=None, dtype=float)


def _shaped_like(outputs: Tree, flat: np.ndarray) -> Tree:
    """Split a flat vector into new arrays with the outputs' nesting, shapes and precision."""
    pieces = iter(np.split(flat, np.cumsum(list(map(np.size, leaves(outputs))))))
    return map_leaves(
        lambda x: next(pieces).reshape(np.shape(x)).astype(np.result_type(x, 1.0))[()], outputs
    )


def _look_up(tree: Any, path: Path) -> Any:
    """Return the item at a path in a tree, or None if there is none."""
    try:
        for key in path:
            tree = tree[key]
    except (LookupError, TypeError):
        return None
    return tree


def _as_gradient(path: Path, returned: Any) -> np.ndarray:
    """Convert a gradient that backward returned to a NumPy array, or raise TypeError."""
    array = np.asarray(plain(returned))
    if array.dtype.kind == "V":  # JAX's float0, for an integer input
        return np.zeros(array.shape)
    if not _is_numeric(array):
        raise TypeError(f"the gradient for {name_of(path)} is not numbers, but {returned!r:.60}")
    return array


def _ends_with_cache(function: Callable[..., Any]) -> bool:
    """Whether a function has a parameter named "cache", and no required one after that."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in
        return False
    required = [p.name for p in parameters if p.default is p.empty or p.name == "cache"]
    return required[-1:] == ["cache"]
