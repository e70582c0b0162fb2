"""Mini-batch training: `fit` for a network, and `train` for any function of Values.

Each reads its arguments, chooses an `Objective`, and hands that to the one `Loop`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from microgrid.engine import Value
from microgrid.nn.data import Samples, Seed, Table, as_table, column_names, generator
from microgrid.nn.history import History
from microgrid.nn.loop import Loop, Objective, hold_out
from microgrid.nn.matrix import MatrixForm
from microgrid.nn.matrix_objective import DataSet, NetworkObjective
from microgrid.nn.model_objective import ModelObjective
from microgrid.nn.network import MLP, Module
from microgrid.nn.on_values import alone, outputs_of
from microgrid.nn.sample_objective import SampleObjective
from microgrid.nn.structure import is_plain_mlp
from microgrid.nn.targets import Loss, Task
from microgrid.optim import Adam, Optimizer
from microgrid.optim.base import setting


def fit(
    model: Module,
    X: Table,
    y: Table,
    *,
    loss: Loss = "cross_entropy",
    optimizer: Optimizer | None = None,
    epochs: int = 100,
    batch_size: int | None = 32,
    l2: float = 0.0,
    validation: tuple[Table, Table] | float | None = None,
    patience: int | None = None,
    seed: Seed = None,
    dtype: DTypeLike = "float64",
    jit: bool | None = None,
    progress: bool | None = None,
    callback: Callable[[History], object] | None = None,
) -> History:
    """Train `model` on the rows of X, and return the history. It is also kept as `model.history`.

    model: an MLP, or any Module that can be called on a row, which is trained as by `train`.
    loss: a name, or a function of one sample's (scores, target) on Values.
    optimizer: one made on some or all of `model.parameters()`; Adam by default.
    batch_size: None takes the whole set in each step.
    l2: the λ of the penalty ½λ‖W‖². Biases and slopes are not penalised.
    validation: a pair (X, y), or the share of the samples to hold out.
    patience: stop after this many epochs with no lower validation loss, and restore the best.
    jit: whether to use numba. None does where it is installed and the run is long enough.
    callback: called with the history after each epoch, while the model holds the current weights.

    >>> model = MLP(1, [2], seed=0)
    >>> history = fit(model, [-20, -10, 10, 20], ["cold", "cold", "warm", "warm"], epochs=500)
    >>> model.classify([-15, 15]).tolist()
    ['cold', 'warm']
    """
    if not (callable(model) and hasattr(model, "parameters")):
        raise TypeError(
            "the model must be an MLP, or something else that can be called on a row and has "
            f"parameters(), not a {type(model).__name__}. For a function of Values, use nn.train"
        )
    if patience is not None and validation is None:
        raise ValueError("patience watches the validation loss: pass validation=0.2, or (X, y)")
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f'dtype must be "float32" or "float64", not {dtype!r}')
    network: Any = model
    l2 = setting("l2", l2)
    form = MatrixForm(network, dtype, l2) if is_plain_mlp(model) else None
    if optimizer is None:
        optimizer = Adam(form.slots if form else model.parameters())
    loop = Loop(optimizer, generator(seed), epochs, batch_size, patience, jit, progress, callback)

    if form:
        nin, are_whole = network.sizes[0], False
    else:  # whole numbers stay whole, since they may index an embedding
        table = as_table(X := list(X) if isinstance(X, Iterator) else X, "X")
        nin, are_whole = math.prod(table.shape[1:]), table.dtype.kind in "iu"
    samples = Samples(X, nin, getattr(model, "features", None), dtype if form else float)
    names = getattr(model, "target_names", None) or column_names(y)
    column = samples.column(y, names)
    first = samples.rows[0, :-1].astype(int if are_whole else float).tolist()
    task = Task(network, loss, column, None if form else len(outputs_of(network, first)))
    training, held_out = DataSet(samples.rows, task.targets(column, dtype)), None
    if isinstance(validation, tuple | list) and len(validation) == 2:
        held = Samples(validation[0], nin, samples.features, dtype, "the validation X")
        held_y = held.column(validation[1], names, "the validation y")
        held_out = DataSet(held.rows, task.targets(held_y, dtype, "the validation y"))
    elif validation is not None:
        training, held_out = map(training.subset, hold_out(validation, len(column), loop.draws))
    objective: Objective
    if form and not _uses_other_values(form, task, optimizer):
        objective = NetworkObjective(network, form, task, loop, training, held_out)
    else:
        objective = ModelObjective(model, task, l2, loop, training, held_out, are_whole)
    if form:
        _require_trainable(network, optimizer)
    task.check_reach(training.targets)

    network.classes, network.threshold, network.history = task.classes, task.threshold, loop.history
    network.features, network.target_names = samples.features, names if column.ndim > 1 else None
    return loop.run(objective)


def _uses_other_values(form: MatrixForm, task: Task, optimizer: Optimizer) -> bool:
    """Whether the loss or an activation uses Values by itself, which the matrix form would miss."""
    captured = form.captured(task.loss)
    if captured and (untrained := captured.difference(optimizer.params, form.slots)):
        raise ValueError(
            f"the loss or an activation uses {min(untrained, key=lambda x: x.serial)!r} from "
            "outside, and fit cannot train it unless the optimizer has it too, as in "
            "optim.Adam([*model.parameters(), it]). If it is a constant, use a plain number"
        )
    return bool(captured)


def _require_trainable(model: MLP, optimizer: Optimizer) -> None:
    signs = [number for number, layer in enumerate(model.layers, 1) if layer.activation == "sign"]
    if signs:
        above = {x for layer in model.layers[signs[-1] :] for x in layer.parameters()}
        if not above.issuperset(optimizer.params):
            raise ValueError(
                f"a sign unit passes no gradient, so fit could not train layer {signs[-1]} or any "
                "below it. Use nn.Perceptron and its learning rule, a smooth activation such as "
                "tanh, or an optimizer made on the layers above"
            )


def train(
    loss: Callable[[Any], Value | float],
    samples: Iterable[Any],
    optimizer: Optimizer,
    *,
    epochs: int = 1,
    batch_size: int | None = 1,
    validation: Iterable[Any] | float | None = None,
    patience: int | None = None,
    seed: Seed = None,
    jit: bool | None = None,
    progress: bool | None = None,
    callback: Callable[[History], object] | None = None,
) -> History:
    """Train the optimizer's Values on the mean of `loss(sample)`, and return the history.

    samples: numbers, whole numbers, or lists, tuples, dicts and arrays of them, of any length.
    validation: more samples, or the share of the samples to hold out.
    The other options are those of `fit`.

    >>> from microgrid.optim import SGD
    >>> w = Value(0.0)
    >>> def loss(sample):
    ...     x, y = sample
    ...     return (w * x - y) ** 2
    >>> history = train(loss, [(1.0, 3.0), (2.0, 6.0)], SGD([w], lr=0.1), epochs=20)
    >>> round(w.data, 6)
    3.0
    """
    if not callable(loss):
        raise TypeError(f"loss must be a function of one sample, not {loss!r:.60}")
    if patience is not None and validation is None:
        raise ValueError("patience watches the validation loss: pass validation=0.2, or samples")
    loop = Loop(optimizer, generator(seed), epochs, batch_size, patience, jit, progress, callback)
    given = _listed(samples, "samples")
    size = len(given)
    training, held_out = np.arange(size), np.arange(0)
    if isinstance(validation, Iterable):
        given += _listed(validation, "validation")
        held_out = np.arange(size, len(given))
    elif validation is not None:
        training, held_out = hold_out(validation, size, loop.draws)

    def name(index: int) -> str:
        return f"sample {index}" if index < size else f"validation sample {index - size}"

    return loop.run(SampleObjective(alone(loss), given, training, held_out, name, loop))


def _listed(samples: Iterable[Any], name: str) -> list[Any]:
    is_table = hasattr(samples, "columns")  # a data frame would give its column names
    if is_table or isinstance(samples, str | Mapping) or not isinstance(samples, Iterable):
        raise TypeError(
            f"{name} must be a list with an entry for each sample, such as list(zip(X, y)) or a "
            f"data frame's .to_numpy(), not a {type(samples).__name__}"
        )
    if not (listed := list(samples)):
        raise ValueError(f"{name} is empty. For a loss that needs no data, pass [None]")
    return listed
