"""Running a model on many samples at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from microgrid.nn import activations
from microgrid.nn.data import Samples, label_array
from microgrid.nn.matrix import MatrixForm, require_mlp

if TYPE_CHECKING:
    from microgrid.nn.network import MLP


def predict(model: MLP, X: Any) -> np.ndarray:
    outputs, single = _run(model, X)
    return _by_sample(outputs, single)


def classify(model: MLP, X: Any) -> np.ndarray:
    classes: Sequence[Any] | None = None if model.classes is None else tuple(model.classes)
    threshold, output = model.threshold, model.layers[-1].activation
    if classes == ():
        raise ValueError("this model was trained for regression and has no classes: use predict")
    outputs, single = _run(model, X)
    if np.isnan(outputs).any():
        row = np.isnan(outputs).any(axis=0).argmax()
        raise ValueError(f"the model's output for row {row} is NaN: check its weights")
    if len(outputs) == 1 and threshold is None:
        threshold = activations.centre(output)
    if classes is None:
        signed = len(outputs) == 1 and output in ("sign", "tanh")
        classes = (-1, 1) if signed else range(max(2, len(outputs)))
    return _by_sample(label_array(classes)[decide(outputs, classes, threshold)], single)


def decide(
    outputs: np.ndarray, classes: Sequence[Any] | None, threshold: float | None
) -> np.ndarray:
    """Class indices, a column for each sample: by the threshold, or else by the largest output."""
    if threshold is not None:
        return (outputs > threshold).astype(int)
    indices: np.ndarray = (outputs[: len(classes)] if classes else outputs).argmax(0, keepdims=True)
    return indices


def collapse(model: MLP) -> tuple[np.ndarray, np.ndarray]:
    """The W (out × in) and b of the one layer that equals a network without activations."""
    require_mlp(model)
    for number, layer in enumerate(model.layers, 1):
        if layer.activation is not None:
            raise ValueError(
                f"layer {number} has the activation {activations.name_of(layer.activation)}, so "
                "the network is not one Wx + b. Build it with activation=None"
            )
    first, *rest = MatrixForm(model).layers
    W, b = first.W.copy(), first.b.copy()
    for above in rest:
        W, b = above.W @ W, above.W @ b + above.b
    return W, b


def _run(model: MLP, X: Any) -> tuple[np.ndarray, bool]:
    require_mlp(model)
    samples = Samples(X, model.sizes[0], model.features)
    with np.errstate(all="ignore"):
        return MatrixForm(model).outputs(samples.rows), samples.single


def _by_sample(columns: np.ndarray, single: bool) -> np.ndarray:
    rows: np.ndarray = columns[0] if len(columns) == 1 else np.ascontiguousarray(columns.T)
    return rows[0] if single else rows
