"""Saving and loading an MLP as JSON, in the format that docs/reference/model-file.md describes."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from microgrid.files import StrPath, write_whole
from microgrid.nn import activations
from microgrid.nn.data import indices_in, is_list_of
from microgrid.nn.structure import require_plain_layer, slots
from microgrid.optim.parameters import read_data, write_data

if TYPE_CHECKING:
    from microgrid.nn.network import MLP, Layer

Model = TypeVar("Model", bound="MLP")

FORMAT, VERSION = "microgrid-mlp", 1
UNKNOWN = "unknown"  # a threshold of NaN, which JSON cannot hold
LABEL_KINDS = (str, int, float, bool)
LISTS = {  # each list in a file: what its items are called, and their kinds
    "classes": ("labels", LABEL_KINDS),
    "features": ("names", (str, int)),
    "target_names": ("names", (str, int)),
}


def save(model: MLP, path: StrPath) -> Path:
    """Write a model to a JSON file, and return the file's path."""
    for part in model.layers:  # a subclass of MLP loads as itself, but a layer's would be lost
        require_plain_layer(part)
    values = slots(model)
    if not np.isfinite(read_data(values)).all():
        raise ValueError("the model has weights that are not finite, so it was not saved")
    functions: dict[str, object] = {}
    firsts = indices_in(values, values).tolist()
    document = {
        "format": FORMAT,
        "version": VERSION,
        "classes": None if model.classes is None else list(map(_plain, model.classes)),
        "threshold": UNKNOWN if math.isnan(model.threshold or 0) else model.threshold,
        "features": None if model.features is None else list(model.features),
        "ties": [[place, first] for place, first in enumerate(firsts) if place != first],
        "layers": [_layer_entry(layer, functions) for layer in model.layers],
    }
    if model.target_names is not None:
        document["target_names"] = list(model.target_names)
    _check_labels(model, document)  # never write what load would refuse
    return write_whole(path, (json.dumps(document, allow_nan=False) + "\n").encode())


def _plain(label: object) -> object:
    """Convert a label to a Python value that JSON can hold, or raise a TypeError."""
    plain = label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
    if type(plain) not in LABEL_KINDS:
        raise TypeError(
            f"a model file holds labels that are text, numbers or booleans, not {label!r}. "
            "Set model.classes to such labels, in the same order"
        )
    return plain


def _layer_entry(layer: Layer, functions: dict[str, object]) -> dict[str, Any]:
    """Return a layer's dict for the file: its activation and its parameters.

    An activation that the user wrote is saved by name, and added to `functions` under that name.
    """
    activation: Any = layer.activation
    if callable(activation):
        name = activations.name_of(activation)
        while functions.setdefault(name, activation) != activation:  # two functions of one name
            name += "_"
        activation = {"own": name}
    entry = {
        "activation": activation,
        "weights": [read_data(neuron.w).tolist() for neuron in layer.neurons],
        "biases": [neuron.b.data for neuron in layer.neurons],
    }
    slopes = [neuron.slope.data for neuron in layer.neurons if neuron.slope is not None]
    return {**entry, "slopes": slopes} if slopes else entry


def load(
    kind: Callable[..., Model], path: StrPath, functions: Mapping[str, activations.Activation]
) -> Model:
    """Read a model file as an instance of `kind`. `functions` has the user's own activations."""
    try:
        document = json.loads(Path(path).expanduser().read_bytes(), object_pairs_hook=_unique_keys)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not a microgrid model file, or its JSON has a fault: {error}"
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a microgrid model file: load what model.save wrote")
    if not isinstance(version := document.get("version"), int | float):
        raise ValueError(f"{path} is damaged: its version is not a number")
    if version != VERSION:
        raise ValueError(
            f"{path} is a model file of version {version}, and this microgrid "
            f"reads version {VERSION}: upgrade microgrid"
        )
    try:
        model, own = _build(kind, document)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {reason}. Mend it, or save the model again") from None
    if missing := dict.fromkeys(f"{name!r}: ..." for name in own.values() if name not in functions):
        example = ", ".join(missing)
        raise ValueError(f"{path} uses activations of your own: pass activations={{{example}}}")
    for layer, name in own.items():
        layer.activation = functions[name]
    return model


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, times in Counter(key for key, _ in pairs).items():
        _require(times == 1, f"it gives {key!r} {times} times")
    return dict(pairs)


def _build(kind: Callable[..., Model], document: dict[str, Any]) -> tuple[Model, dict[Layer, str]]:
    """Build a `kind` from a parsed file. Return it, and {layer: name} for own activations."""
    entries = document["layers"]
    _require(isinstance(entries, list) and entries, "it has no layers")
    sizes, blocks = [_numbers(entries[0], "weights", 2).shape[1]], []
    for number, entry in enumerate(entries, 1):
        weights = _numbers(entry, "weights", 2)
        names = ["biases", "slopes"] if entry["activation"] == "prelu" else ["biases"]
        columns = [_numbers(entry, name, 1) for name in names]
        fits = all(weights.shape == (len(column), sizes[-1]) for column in columns)
        _require(fits, f"the sizes in layer {number} do not fit")
        sizes.append(len(weights))
        blocks.append(np.column_stack([weights, *columns]))
    model, own = kind(sizes[0], sizes[1:], activation=None, seed=0), {}
    for layer, entry in zip(model.layers, entries):
        if isinstance(activation := entry["activation"], dict):
            own[layer] = str(activation["own"])
        else:
            _require(not isinstance(activation, bool), f"{activation} is no activation")
            layer.activation = activation
    _fill(model, np.concatenate(blocks, None, dtype=float), document["ties"])
    _check_labels(model, document)
    model.threshold = math.nan if document["threshold"] == UNKNOWN else document["threshold"]
    for key in LISTS:
        setattr(model, key, None if document.get(key) is None else tuple(document[key]))
    return model, own


def _numbers(entry: dict[str, Any], key: str, ndim: int) -> np.ndarray:
    """Return `entry[key]` as an array, checking that it is finite and has `ndim` axes."""
    array = np.array(entry[key])
    valid = array.dtype.kind in "if" and array.ndim == ndim and np.isfinite(array).all()
    _require(valid and array.size, f"the {key} of a layer are not a full set of finite numbers")
    return array


def _fill(model: MLP, numbers: np.ndarray, ties: Any) -> None:
    """Give the model's `slots` their numbers, and one Value for each pair of places in `ties`."""
    values = slots(model)
    write_data(values, numbers)
    for place, first in sorted(ties):
        fault = f"the tie {[place, first]} does not join two equal numbers"
        _require(place in range(len(values)) and first in range(int(place)), fault)
        _require(numbers[int(place)] == numbers[int(first)], fault)
        values[int(place)] = values[int(first)]
    remaining = iter(values)
    for layer in model.layers:
        for neuron in layer.neurons:
            *neuron.w, neuron.b = islice(remaining, len(neuron.w) + 1)
            neuron.slope = None if neuron.slope is None else next(remaining)


def _check_labels(model: MLP, document: dict[str, Any]) -> None:
    """Check that a file's classes, threshold and column names fit the model."""
    for key, (noun, kinds) in LISTS.items():
        items = document.get(key)
        _require(items is None or is_list_of(items, kinds), f"the {key} are not a list of {noun}")
    nin, *_, nout = model.sizes
    classes, threshold = document["classes"] or [], document["threshold"]
    has_threshold = threshold not in (None, UNKNOWN)
    if has_threshold:
        is_finite = isinstance(threshold, int | float) and math.isfinite(threshold)
        _require(is_finite, "the threshold is not a finite number")
    counts = (0, 2) if nout == 1 or has_threshold else range(nout + 1)
    are_distinct = len(set(classes)) == len(classes)
    _require(are_distinct and len(classes) in counts, "the classes do not fit the outputs")
    features = document["features"]
    _require(features is None or len(features) == nin, "the features do not fit the inputs")


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
