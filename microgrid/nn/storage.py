"""Saving and loading an MLP as JSON, in the format that docs/reference/model-file.md describes."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from microgrid.arrays import Array, as_array
from microgrid.files import StrPath, write_whole
from microgrid.nn import activations
from microgrid.nn.data import plain_label
from microgrid.nn.structure import indices_in, require_plain_layer, slots
from microgrid.optim.parameters import read_data, write_data

if TYPE_CHECKING:
    from microgrid.nn.network import MLP, Layer

Model = TypeVar("Model", bound="MLP")

FORMAT, VERSION = "microgrid-mlp", 1
UNKNOWN = "unknown"  # a threshold of NaN, which JSON cannot hold
LABEL_KINDS = (str, int, float, bool)
LISTS = {"classes": LABEL_KINDS, "features": (str, int), "target_names": (str, int)}  # of kinds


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
        "classes": _plain(model.classes),
        "threshold": UNKNOWN if math.isnan(model.threshold or 0) else model.threshold,
        "features": _plain(model.features),
        "ties": [[place, first] for place, first in enumerate(firsts) if place != first],
        "layers": [_layer_entry(layer, functions) for layer in model.layers],
    }
    if model.target_names is not None:
        document["target_names"] = _plain(model.target_names)
    _check_labels(model, document)  # never write what load would refuse
    return write_whole(path, (json.dumps(document, allow_nan=False) + "\n").encode())


def _plain(labels: Sequence[Any] | None) -> list[Any] | None:
    """Convert labels to a list that JSON can hold, or raise a TypeError. None stays None."""
    if labels is None:
        return None
    plain = list(map(plain_label, labels))
    if odd := [label for label in plain if type(label) not in LABEL_KINDS]:
        raise TypeError(
            f"a model file holds labels that are text, numbers or booleans, not {odd[0]!r}. "
            "Set model.classes to such labels, in the same order"
        )
    return plain


def _parameters(layer: Layer) -> dict[str, Array]:
    """Return a layer's weights, biases and any slopes, by their keys in the file."""
    arrays = {"weights": layer.W, "biases": layer.b}
    if layer.activation == "prelu":
        arrays["slopes"] = as_array([neuron.slope for neuron in layer.neurons])
    return arrays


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
    numbers = {key: array.data.tolist() for key, array in _parameters(layer).items()}
    return {"activation": activation, **numbers}


def load(
    kind: Callable[..., Model], path: StrPath, functions: Mapping[str, activations.Activation]
) -> Model:
    """Read a model file as an instance of `kind`. `functions` has the user's own activations."""
    content = Path(path).expanduser().read_bytes()
    try:
        document = json.loads(content, object_pairs_hook=_unique_keys)
        is_ours = isinstance(document, dict) and document.get("format") == FORMAT
        _require(is_ours, "load what model.save wrote")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a microgrid model file: {error}") from None
    if (version := document.get("version")) != VERSION:
        raise ValueError(
            f"{path} is a model file of version {version!r}, and this microgrid reads version "
            f"{VERSION}: mend the file, or upgrade microgrid"
        )
    try:
        model, wanted = _build(kind, document)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {reason}. Mend it, or save the model again") from None
    if missing := [f"{name!r}: ..." for name in wanted if name not in functions]:
        example = ", ".join(missing)
        raise ValueError(f"{path} uses activations of your own: pass activations={{{example}}}")
    for name, layers in wanted.items():
        for layer in layers:
            layer.activation = functions[name]
    return model


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, times in Counter(key for key, _ in pairs).items():
        _require(times == 1, f"it gives {key!r} {times} times")
    return dict(pairs)


def _build(
    kind: Callable[..., Model], document: dict[str, Any]
) -> tuple[Model, dict[str, list[Layer]]]:
    """Build a `kind` from a parsed file. Return it, and the layers of each own activation."""
    entries, wanted = document["layers"], defaultdict(list)
    _require(entries, "it has no layers")
    shapes = [np.shape(entry["weights"]) for entry in entries]
    nin, widths = shapes[0][1], [rows for rows, _ in shapes]
    _require(shapes == [*zip(widths, [nin, *widths])], "the sizes of its layers do not fit")
    model = kind(nin, widths, activation=None, seed=0)
    for number, (layer, entry) in enumerate(zip(model.layers, entries), 1):
        if isinstance(activation := entry["activation"], dict):
            wanted[activation["own"]].append(layer)
        else:
            _require(not isinstance(activation, bool), f"{activation} is no activation")
            layer.activation = activation
        for key, array in _parameters(layer).items():
            numbers = np.array(entry[key])
            _require(numbers.shape == array.shape, f"the sizes in layer {number} do not fit")
            is_finite = numbers.dtype.kind in "if" and np.isfinite(numbers).all()
            _require(is_finite, f"the {key} of layer {number} are not all finite numbers")
            write_data(array.ravel().tolist(), numbers.astype(float).ravel())
    _tie(model, document["ties"])
    _check_labels(model, document)
    model.threshold = math.nan if document["threshold"] == UNKNOWN else document["threshold"]
    for key in LISTS:
        setattr(model, key, None if document.get(key) is None else tuple(document[key]))
    return model, wanted


def _tie(model: MLP, ties: Any) -> None:
    """For each pair [place, first] in `ties`, make the model use one Value at both places.

    Places index the parameters as `slots` lists them. The two must have equal numbers.
    """
    values = slots(model)
    for place, first in sorted(ties):
        is_valid = 0 <= first < place < len(values) and values[place].data == values[first].data
        _require(is_valid, f"the tie {[place, first]} does not join two equal numbers")
        values[place] = values[first]
    remaining = iter(values)
    for layer in model.layers:
        for neuron in layer.neurons:
            *neuron.w, neuron.b = islice(remaining, len(neuron.w) + 1)
            neuron.slope = None if neuron.slope is None else next(remaining)


def _check_labels(model: MLP, document: dict[str, Any]) -> None:
    """Check that a file's classes, threshold and column names fit the model."""
    for key, kinds in LISTS.items():
        if (items := document.get(key)) is not None:
            is_valid = isinstance(items, list) and all(isinstance(x, kinds) for x in items)
            _require(is_valid, f"the {key} are not a list of labels")
    nin, *_, nout = model.sizes
    classes, threshold, features = (
        document["classes"] or [],
        document["threshold"],
        document["features"],
    )
    has_threshold = threshold not in (None, UNKNOWN)
    if has_threshold:
        is_finite = isinstance(threshold, int | float) and math.isfinite(threshold)
        _require(is_finite, "the threshold is not a finite number")
    counts = (0, 2) if nout == 1 or has_threshold else range(nout + 1)
    are_distinct = len(set(classes)) == len(classes)
    _require(are_distinct and len(classes) in counts, "the classes do not fit the outputs")
    _require(features is None or len(features) == nin, "the features do not fit the inputs")


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
