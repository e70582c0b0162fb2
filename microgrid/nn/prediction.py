"""Running a model on many samples at once."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from microgrid.arrays import as_array
from microgrid.nn import activations, noise
from microgrid.nn.data import Samples, Table, label_array, noted_names
from microgrid.nn.matrix import MatrixForm
from microgrid.nn.structure import is_plain_mlp, require_plain_mlp
from microgrid.operation import DomainError

if TYPE_CHECKING:
    from microgrid.nn.network import MLP


def predict(model: Any, X: Table) -> np.ndarray:
    """Return a model's outputs for each row of X. See `Module.predict`."""
    samples = samples_for(model, X)
    return _by_sample([outputs for _, outputs in _outputs(model, samples)], samples.single)


def classify(model: Any, X: Table) -> np.ndarray:
    """Return a model's predicted label for each row of X. See `Module.classify`."""
    classes: Sequence[Any] | None = None if model.classes is None else tuple(model.classes)
    samples, threshold, output = samples_for(model, X), model.threshold, output_activation(model)
    if classes == ():
        raise ValueError("this model was trained for regression and has no classes: use predict")
    decided = []
    for start, outputs in _outputs(model, samples):
        width = len(outputs)
        if math.isnan(threshold or 0):
            advice = "the output above which a sample is of the second class"
            if width > 1:
                advice = f"None if the largest output decides, or else to {advice}"
            raise ValueError(
                "fit could not tell from your loss how the outputs choose a class. Use predict, "
                f"or set model.threshold to {advice}"
            )
        if (is_nan := np.isnan(outputs).any(axis=0)).any():
            row = start + is_nan.argmax()
            raise ValueError(f"the model's output for row {row} is NaN: check its weights")
        if width == 1 and threshold is None:
            threshold = activations.centre(output)
        decided.append(decide(outputs, classes, threshold))
    if classes is None:
        classes = (-1, 1) if width == 1 and output in ("sign", "tanh") else range(max(2, width))
    return label_array(classes).take(_by_sample(decided, samples.single))


def output_activation(model: Any) -> activations.Activation:
    """Return a plain MLP's last activation. Any other model gives None, meaning raw scores."""
    return model.layers[-1].activation if is_plain_mlp(model) else None


def samples_for(model: Any, X: Table) -> Samples:
    """Return X as `Samples` for this model, checking its width and its column names."""
    nin = model.sizes[0] if is_plain_mlp(model) else None
    return Samples(X, nin, noted_names(model))


def outputs_of(model: Any, sample: Any) -> list[Any]:
    """Call a model on one sample, and return its outputs as a flat list."""
    return list(np.asarray(model(sample), object).flat)


def _outputs(model: Any, samples: Samples) -> Iterator[tuple[int, np.ndarray]]:
    """Yield a model's outputs in chunks that bound the memory used, each after its first row.

    A chunk has a column for each sample.
    """
    form = MatrixForm(model) if is_plain_mlp(model) else None
    size = form.rows_at_a_time if form else 1
    for start in range(0, len(samples.rows), size):
        rows = samples.rows[start : start + size]
        try:
            with noise.Stream(None, training=0.0), np.errstate(all="ignore"):
                if form:
                    outputs = form.forward(rows)
                else:
                    values = as_array(outputs_of(model, samples.as_given(rows[0])))
                    outputs = np.array(values.data)[:, np.newaxis]
        except DomainError as error:
            if start:
                error.add_note(f"Rows here count from row {start} of X.")
            raise
        yield start, outputs


def decide(
    outputs: np.ndarray, classes: Sequence[Any] | None, threshold: float | None
) -> np.ndarray:
    """Return class indices for `outputs`, which has a column for each sample.

    With a threshold, each output gives 1 if it is above and else 0. Without one, the result is one
    row: the index of each sample's largest output.
    """
    if threshold is not None:
        return (outputs > threshold).astype(int)
    indices: np.ndarray = (outputs[: len(classes)] if classes else outputs).argmax(0, keepdims=True)
    return indices


def collapse(model: "MLP") -> tuple[np.ndarray, np.ndarray]:
    """Return the W (out × in) and b of the one layer that equals a network with no activations.

    This shows that layers without activations add no power: together they are one Wx + b.

    >>> from microgrid.nn import MLP
    >>> W, b = collapse(MLP(2, [5, 4, 3], activation=None))
    >>> W.shape, b.shape
    ((3, 2), (3,))
    """
    require_plain_mlp(model)
    for number, layer in enumerate(model.layers, 1):
        if layer.activation is not None:
            raise ValueError(
                f"layer {number} has the activation {activations.name_of(layer.activation)}, so "
                "the network is not one Wx + b. Build it with activation=None"
            )
    first, *rest = MatrixForm(model).layers
    Wb = first.Wb  # with b as its last column
    for above in rest:
        Wb = above.Wb[:, :-1] @ Wb
        Wb[:, -1] += above.Wb[:, -1]
    return Wb[:, :-1].copy(), Wb[:, -1].copy()


def _by_sample(parts: list[np.ndarray], single: bool) -> np.ndarray:
    """Join chunks that have a column for each sample into one array with a row for each.

    The axis of outputs is dropped if there is only one, and that of samples if `single`.
    """
    columns = np.hstack(parts)
    rows: np.ndarray = columns[0] if len(columns) == 1 else np.ascontiguousarray(columns.T)
    return rows[0] if single else rows
