"""`backprop`: one forward and backward pass in matrix form, with its tables kept for display."""

from dataclasses import dataclass
from importlib import resources
from string import Template

import numpy as np

from microgrid.nn.data import Samples, Table
from microgrid.nn.matrix import MatrixForm, MatrixLayer
from microgrid.nn.network import MLP
from microgrid.nn.structure import indices_in, require_plain_mlp
from microgrid.optim.base import setting
from microgrid.training.on_matrices import survey
from microgrid.training.targets import Loss, Targets

SHOWN = 10  # rows and columns of a table; the rest are left out


@dataclass(frozen=True, repr=False, eq=False)
class LayerTables:
    """One layer's values and gradients from `backprop`. z, a and delta have a row a sample."""

    number: int  # from 1, as in zˡ
    z: np.ndarray
    a: np.ndarray
    delta: np.ndarray  # ∂loss/∂z. The loss is a mean, so this holds the 1/N
    dW: np.ndarray  # out × in
    db: np.ndarray
    dslope: np.ndarray | None  # of a PReLU

    def _tables(self) -> dict[str, np.ndarray]:
        tables = {"z": self.z, "a": self.a, "δ": self.delta, "dW": self.dW, "db": self.db[:, None]}
        return tables if self.dslope is None else {**tables, "dslope": self.dslope[:, None]}

    def __repr__(self) -> str:
        lines = [f"Layer {self.number}"]
        for name, table in self._tables().items():
            lines.append(f"  {name} ({_shape(name, table)})")
            lines += ["".join(f"{cell:>11}" for cell in row) for row in _cells(table)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        tables = []
        for name, table in self._tables().items():
            rows = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in _cells(table))
            title = f"<b>{name}</b><sup>{self.number}</sup><br>{_shape(name, table)}"
            tables.append(f"<div>{title}<table>{rows}</table></div>")
        page = resources.files(__package__).joinpath("layer.html").read_text(encoding="utf-8")
        return Template(page).substitute(
            number=self.number, by_sample="".join(tables[:3]), by_parameter="".join(tables[3:])
        )


@dataclass(frozen=True, repr=False, eq=False)
class BackpropResult:
    """The result of `backprop`: the loss, and a `LayerTables` for each of `model.layers`."""

    loss: float
    layers: list[LayerTables]

    def __repr__(self) -> str:
        return "\n".join([f"loss = {self.loss:.6g}", *map(repr, self.layers)])

    def _repr_html_(self) -> str:
        layers = "".join(layer._repr_html_() for layer in self.layers)
        return f"<p>loss = {self.loss:.6g}</p>{layers}"


def backprop(
    model: MLP, X: Table, y: Table, loss: Loss = "cross_entropy", l2: float = 0.0
) -> BackpropResult:
    """Run one forward and backward pass in matrix form, and return every layer's tables.

    The numbers are those that `backward()` gives on Values. The model is not changed.

    Args:
        model: An `MLP` of plain layers.
        X: One sample, or a row for each sample.
        y: The label or the target of each sample.
        loss: The name of a built-in loss, or a function of one sample's (scores, target).
        l2: The λ of the penalty ½λ‖W‖².

    Returns:
        A result that prints as tables. Its `loss` is the mean loss plus the penalty, and each of
        its `layers` has the arrays `z`, `a`, `delta`, `dW`, `db` and `dslope`.

    >>> model = MLP(1, [1])
    >>> model.layers[0].neurons[0].w[0].data = 2.0
    >>> result = backprop(model, [[3.0]], [5.0], loss="squared_error")
    >>> result.loss, result.layers[0].dW.tolist()
    (0.5, [[3.0]])
    """
    require_plain_mlp(model)
    samples = Samples(X, model.sizes[0], model.features)
    outputs = model.sizes[-1]
    targets = Targets(model, loss, {"y": samples.column(y, model.target_names)}, outputs)
    if not targets.known and 0 < len(targets.labels) < outputs:
        raise ValueError(
            f"the labels {targets.labels} do not say which of the {outputs} outputs each "
            f"belongs to. Use indices from 0 to {outputs - 1}, or set model.classes"
        )
    form = MatrixForm(model, l2=setting("l2", l2))
    _, captured = survey(form, targets)
    if not captured.isdisjoint(form.slots):
        raise ValueError(
            "the loss or an activation uses the model's parameters directly, and the matrix form "
            "would miss that part of their gradient. Use l2= for a penalty, or backward() on Values"
        )
    with np.errstate(all="ignore"):
        columns = targets.columns(np.arange(len(samples.rows)))
        value = form.backpropagate(samples.rows, columns, targets.loss)
    first = indices_in(form.slots, form.slots)
    form.grad[:] = np.bincount(first, form.grad)[first]  # a tied weight's is the sum over its uses
    return BackpropResult(
        value, [_tables(number, layer) for number, layer in enumerate(form.layers, 1)]
    )


def _tables(number: int, layer: MatrixLayer) -> LayerTables:
    arrays = layer.z.T, layer.a.T, layer.delta.T, layer.dW, layer.db
    z, a, delta, dW, db = (array + 0.0 for array in arrays)  # a copy, with no −0.0
    return LayerTables(number, z, a, delta, dW, db, layer.grads[:, -1] if layer.slopes else None)


def _shape(name: str, table: np.ndarray) -> str:
    """Describe a table's shape in words, such as "3 out × 2 in"."""
    rows, columns = table.shape
    if name == "dW":
        return f"{rows} out × {columns} in"
    if name in ("db", "dslope"):
        return f"{rows} out"
    return f"{rows} {'sample' if rows == 1 else 'samples'} × {columns} out"


def _cells(table: np.ndarray) -> list[list[str]]:
    """Format a table's numbers as text, with dots in place of rows and columns beyond `SHOWN`."""
    rows, columns = table.shape
    cells = [[f"{x:.4g}" for x in row] for row in table[:SHOWN, :SHOWN]]
    if columns > SHOWN:
        cells = [[*row, "…"] for row in cells]
    if rows > SHOWN:
        cells.append(["⋮"] * len(cells[0]))
    return cells
