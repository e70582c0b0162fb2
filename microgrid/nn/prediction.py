"""Running a model on many samples at once."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from microgrid.nn import activations
from microgrid.nn.data import Samples, Table, label_array
from microgrid.nn.matrix import MatrixForm
from microgrid.nn.structure import Layered, require_mlp


def predict(model: Layered, X: Table) -> np.ndarray:
    samples, form = _prepared(model, X)
    return _by_sample([outputs for _, outputs in form.outputs(samples.rows)], samples.single)


def classify(model: Layered, X: Table) -> np.ndarray:
    classes: Sequence[Any] | None = None if model.classes is None else tuple(model.classes)
    threshold, output, width = model.threshold, model.layers[-1].activation, model.sizes[-1]
    if classes == ():
        raise ValueError("this model was trained for regression and has no classes: use predict")
    if threshold is not None and math.isnan(threshold):
        advice = "the output above which a sample is of the second class"
        if width > 1:
            advice = f"None if the largest output decides, or else to {advice}"
        raise ValueError(
            "fit could not tell from your loss how the outputs choose a class. Use predict, or set "
            f"model.threshold to {advice}"
        )
    if width == 1 and threshold is None:
        threshold = activations.centre(output)
    if classes is None:
        classes = (-1, 1) if width == 1 and output in ("sign", "tanh") else range(max(2, width))
    (samples, form), decided = _prepared(model, X), []
    for part, outputs in form.outputs(samples.rows):
        if np.isnan(outputs).any():
            row = part.start + np.isnan(outputs).any(axis=0).argmax()
            raise ValueError(f"the model's output for row {row} is NaN: check its weights")
        decided.append(decide(outputs, classes, threshold))
    return label_array(classes).take(_by_sample(decided, samples.single))


def decide(
    outputs: np.ndarray, classes: Sequence[Any] | None, threshold: float | None
) -> np.ndarray:
    """Class indices, a column for each sample: by the threshold, or else by the largest output."""
    if threshold is not None:
        return (outputs > threshold).astype(int)
    indices: np.ndarray = (outputs[: len(classes)] if classes else outputs).argmax(0, keepdims=True)
    return indices


def collapse(model: Layered) -> tuple[np.ndarray, np.ndarray]:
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


def _prepared(model: Layered, X: Table) -> tuple[Samples, MatrixForm]:
    require_mlp(model)
    return Samples(X, model.sizes[0], model.features), MatrixForm(model)


def _by_sample(parts: list[np.ndarray], single: bool) -> np.ndarray:
    columns = np.hstack(parts)
    rows: np.ndarray = columns[0] if len(columns) == 1 else np.ascontiguousarray(columns.T)
    return rows[0] if single else rows
