"""`backprop`: one forward and backward pass in matrix form, with its tables kept for display."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from string import Template

import numpy as np

from microgrid.nn.data import Table, indices_in
from microgrid.nn.matrix import MatrixForm, MatrixLayer
from microgrid.nn.network import MLP
from microgrid.nn.structure import require_plain_mlp
from microgrid.optim.base import setting
from microgrid.training.datasets import Rows
from microgrid.training.on_matrices import survey
from microgrid.training.targets import Loss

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

    def _tables(self) -> Iterator[tuple[str, str, list[list[str]]]]:
        """Yield each table's name, its shape in words, and its cells."""
        samples, (out, nin) = len(self.z), self.dW.shape
        by_sample = f"{samples} {'sample' if samples == 1 else 'samples'} × {out} out"
        for name, table in {"z": self.z, "a": self.a, "δ": self.delta}.items():
            yield name, by_sample, _cells(table)
        yield "dW", f"{out} out × {nin} in", _cells(self.dW)
        for name, column in {"db": self.db, "dslope": self.dslope}.items():
            if column is not None:
                yield name, f"{out} out", _cells(column[:, None])

    def __repr__(self) -> str:
        lines = [f"Layer {self.number}"]
        for name, shape, cells in self._tables():
            lines.append(f"  {name} ({shape})")
            lines += ["".join(f"{cell:>11}" for cell in row) for row in cells]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        tables = []
        for name, shape, cells in self._tables():
            rows = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in cells)
            title = f"<b>{name}</b><sup>{self.number}</sup><br>{shape}"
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
    data = Rows(model, model.sizes, X, y, loss)
    targets, outputs = data.targets, model.sizes[-1]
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
        value = form.backpropagate(data.rows, targets.columns(data.training), targets.loss)
    first = indices_in(form.slots, form.slots)
    form.grad[:] = np.bincount(first, form.grad)[first]  # a tied weight's is the sum over its uses
    return BackpropResult(
        value, [_tables(number, layer) for number, layer in enumerate(form.layers, 1)]
    )


def _tables(number: int, layer: MatrixLayer) -> LayerTables:
    arrays = layer.z.T, layer.a.T, layer.delta.T, layer.dWb[:, :-1], layer.dWb[:, -1]
    z, a, delta, dW, db = (array + 0.0 for array in arrays)  # a copy, with no −0.0
    return LayerTables(number, z, a, delta, dW, db, layer.grads[:, -1] if layer.slopes else None)


def _cells(table: np.ndarray) -> list[list[str]]:
    """Format a table's numbers as text, with dots in place of rows and columns beyond `SHOWN`."""
    rows, columns = table.shape
    cells = [[f"{x:.4g}" for x in row] for row in table[:SHOWN, :SHOWN]]
    if columns > SHOWN:
        cells = [[*row, "…"] for row in cells]
    if rows > SHOWN:
        cells.append(["⋮"] * len(cells[0]))
    return cells
