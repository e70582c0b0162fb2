"""The user's own forward and backward passes, called on plain floats and arrays."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from microgrid.checking.function import named_inputs
from microgrid.checking.outputs import HOW_TO_CHECK_A_GRADIENT
from microgrid.engine import Value
from microgrid.trees import Tree, leaf_paths, leaves, map_leaves, shape_of

Path = tuple[Any, ...]  # an argument's name, then the keys that lead to an array inside it
Arrays = Mapping[Path, np.ndarray]

SEVERAL_OUTPUTS = (
    "fn returns several things, so gradcheck takes each for an output, and upstream has a gradient "
    "for each. If the last is a cache, name backward's last parameter `cache`. If it is the "
    f"gradient: {HOW_TO_CHECK_A_GRADIENT}"
)


class UserPasses:
    """Each call gets new copies of the inputs. Outputs and their upstream gradient are flat."""

    def __init__(self, fn: Callable[..., Any], backward: Callable[..., Any], inputs: Any) -> None:
        if not callable(backward):
            raise TypeError(
                f"backward is a function (upstream, *inputs), not a {type(backward).__name__}: "
                "write backward=lambda upstream, x: upstream * 2 * x"
            )
        self.fn, self.backward = fn, backward
        self.by_keyword = isinstance(inputs, Mapping)
        self.arguments = {name: plain(x) for name, x in named_inputs(fn, inputs).items()}
        self.inputs = arrays_in(self.arguments)
        self.takes_cache = _last_parameter(backward) == "cache" and "cache" not in self.arguments
        self.changed: dict[Path, str] = {}  # in place, and by which of the passes
        self.outputs = self._outputs(self._call(self.fn, self._copies({})))

    def forward(self, moved: Arrays) -> np.ndarray:
        return _flat(self._outputs(self._call(self.fn, self._copies(moved))))

    def gradients(self, upstream: np.ndarray, moved: Arrays) -> dict[Path, np.ndarray]:
        """Run both passes, since the first may leave the second its cache. None is left out."""
        arguments = self._copies(moved)
        result = self._call(self.fn, arguments)
        self._note_changes(arguments, moved, "The forward pass")
        outputs = self._outputs(result)
        shaped = self._shaped_like(outputs, upstream)
        before = _flat(shaped)
        if self.takes_cache:
            upstreams = shaped if isinstance(shaped, tuple) else [shaped]
            returned = self.backward(*upstreams, result[-1])
        else:
            arguments = self._copies(moved)
            try:
                returned = self._call(self.backward, arguments, shaped)
            except Exception as error:
                if isinstance(outputs, tuple):
                    error.add_note(SEVERAL_OUTPUTS)
                elif isinstance(error, TypeError):
                    error.add_note(f"It was called as backward(upstream, {', '.join(arguments)})")
                raise
        self._note_changes(arguments, moved, "backward")
        if not np.array_equal(before, _flat(shaped)):
            self.changed["the upstream gradient",] = "backward"
        by_name = self._by_name(returned)
        found = {path: _look_up(by_name, path) for path in self.inputs}
        return {path: _gradient(path, x) for path, x in found.items() if x is not None}

    def _call(self, function: Callable[..., Any], arguments: dict[str, Any], *first: Any) -> Any:
        if self.by_keyword:
            return function(*first, **arguments)
        return function(*first, *arguments.values())

    def _copies(self, moved: Arrays) -> dict[str, Any]:
        remaining = iter(leaf_paths(self.arguments))

        def fresh(x: Any) -> Any:
            if (path := next(remaining)) in moved:
                return moved[path].copy() if isinstance(x, np.ndarray) else moved[path].item()
            return x.copy() if isinstance(x, np.ndarray) else x

        return dict(map_leaves(fresh, self.arguments))

    def _note_changes(self, arguments: dict[str, Any], moved: Arrays, culprit: str) -> None:
        for path, x in {**self.inputs, **moved}.items():
            if not np.array_equal(_look_up(arguments, path), x, equal_nan=True):
                self.changed.setdefault(path, culprit)

    def _outputs(self, result: Any) -> Any:
        if self.takes_cache:
            if not isinstance(result, tuple) or len(result) < 2:
                raise TypeError("backward takes a cache, so fn must return (output, cache)")
            return result[0] if len(result) == 2 else result[:-1]
        return result

    def _shaped_like(self, outputs: Any, flat: np.ndarray) -> Any:
        start = 0

        def piece(output: Any) -> Any:
            nonlocal start
            array = np.asarray(output)
            start += array.size
            part = flat[start - array.size : start].reshape(array.shape)
            return part.astype(array.dtype if is_float(array) else float)[()]

        return map_leaves(piece, plain(outputs))

    def _by_name(self, returned: Any) -> Mapping[str, Any]:
        """What backward returned for each argument. It may skip those that hold no floats."""
        names = list(self.arguments)
        with_floats = [
            name
            for name in names
            if any(path[0] == name and is_float(x) for path, x in self.inputs.items())
            and not self.is_settings(name)
        ]
        if returned is None:
            raise TypeError("backward returned None. Does it lack a return?")
        if isinstance(returned, Mapping):
            dicts = [name for name in names if isinstance(self.arguments[name], Mapping)]
            for name in dicts:
                if returned.keys() <= self.arguments[name].keys():
                    return {name: returned}
            if returned.keys() <= self.arguments.keys():
                return returned
            known = [*names, *(key for name in dicts for key in self.arguments[name])]
            raise ValueError(f"backward returned gradients for {[*returned]}. Key them by {known}")

        first = (with_floats or names)[0]
        if not isinstance(returned, tuple | list):
            return {first: returned}
        alone = self.arguments[first]
        if len(with_floats or names) == 1 and _has_layout_of(alone, returned):
            return {first: returned}
        for listed in (names, with_floats):
            if len(returned) == len(listed):
                return dict(zip(listed, returned))
        if len(returned) < len(names) and set(names[len(returned) :]).isdisjoint(with_floats):
            return dict(zip(names, returned))
        raise ValueError(
            f"backward returned {len(returned)} gradient(s) for the inputs {', '.join(names)}. "
            "Return one for each, in order, and keep inside fn what is to stay fixed"
        )

    def is_settings(self, name: str) -> bool:
        """Whether an argument is a dict such as {"mode": "train", "eps": 1e-5}."""
        argument = self.arguments.get(name)
        return isinstance(argument, Mapping) and any(isinstance(x, str) for x in argument.values())


def plain(tree: Tree) -> Tree:
    """Values and tensors as their numbers, and a full list of numbers as an array."""
    return map_leaves(_plain_leaf, tree, lambda branch: bool(shape_of(branch, (list,))))


def _plain_leaf(thing: Any) -> Any:
    if isinstance(thing, list):
        return np.array(map_leaves(_plain_leaf, thing))
    if isinstance(thing, Value):
        return thing.data
    if isinstance(thing, np.generic):
        return np.asarray(thing) if thing.dtype.kind == "f" and thing.itemsize < 8 else thing.item()
    if not hasattr(thing, "__array__"):
        return thing
    array = np.asarray(thing)
    return np.array(plain(array.tolist())) if array.dtype == object else array


def arrays_in(tree: Any) -> dict[Path, np.ndarray]:
    """Each number and array of numbers in a plain tree."""
    return {
        path: np.asarray(x) for path, x in zip(leaf_paths(tree), leaves(tree)) if _is_numeric(x)
    }


def is_float(array: np.ndarray) -> bool:
    return array.dtype.kind == "f"


def name_of(path: Path) -> str:
    return str(path[0]) + "".join(f"[{key!r}]" for key in path[1:])


def _is_numeric(thing: Any) -> bool:
    if isinstance(thing, np.ndarray | np.generic | complex):
        if np.iscomplexobj(thing):
            raise TypeError("gradcheck takes real numbers, not complex ones")
        return np.asarray(thing).dtype.kind in "fiub"
    return isinstance(thing, int | float)


def _flat(outputs: Any) -> np.ndarray:
    parts = leaves(plain(outputs))
    if not parts or not all(map(_is_numeric, parts)):
        raise TypeError(
            f"fn must return numbers or arrays, and returned {outputs!r:.60}. To pass a cache on, "
            "return it last, and name backward's last parameter `cache`"
        )
    return np.concatenate(parts, axis=None, dtype=float)


def _has_layout_of(argument: Any, returned: Any) -> bool:
    """Whether this is nested as the argument is, and so is not a row of gradients."""
    if isinstance(argument, tuple | list):
        is_as_long = isinstance(returned, tuple | list) and len(returned) == len(argument)
        return is_as_long and all(map(_has_layout_of, argument, returned))
    return not isinstance(plain(returned), tuple | list) and (
        not isinstance(returned, list) or np.shape(returned) == np.shape(argument)
    )


def _look_up(tree: Any, path: Path) -> Any:
    for key in path:
        try:
            tree = tree[key]
        except (LookupError, TypeError):
            return None
    return tree


def _gradient(path: Path, returned: Any) -> np.ndarray:
    array = np.array(plain(returned))  # a copy, since backward may use its buffer again
    if array.dtype.kind == "V":  # JAX's float0, for an integer input
        return np.zeros(array.shape)
    if not _is_numeric(array):
        raise TypeError(f"the gradient for {name_of(path)} is not numbers, but {returned!r:.60}")
    return array


def _last_parameter(function: Callable[..., Any]) -> str | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in
        return None
    required = [p.name for p in parameters if p.default is p.empty or p.name == "cache"]
    return required[-1] if required else None
