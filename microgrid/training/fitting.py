"""Mini-batch training: `fit` for a model, and `train` for any function of Values.

Each reads its arguments into a `Run` and an `Objective`, and hands those to the one `Loop`.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from microgrid.engine import Value
from microgrid.nn import losses, noise
from microgrid.nn.data import Seed, Table, column_names, generator, noted_names
from microgrid.nn.history import History
from microgrid.nn.matrix import MatrixForm
from microgrid.nn.module import Module
from microgrid.nn.network import MLP
from microgrid.nn.prediction import outputs_of
from microgrid.nn.structure import is_plain_mlp
from microgrid.optim import Adam, Optimizer
from microgrid.optim.base import setting
from microgrid.optim.parameters import flattened
from microgrid.training.datasets import Rows, SampleList
from microgrid.training.loop import Loop
from microgrid.training.objective import Objective
from microgrid.training.on_matrices import on_matrices
from microgrid.training.run import Run
from microgrid.training.targets import Loss
from microgrid.training.user_loss import LossFunction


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
    """Train a model on the rows of X by mini-batch gradient descent, and return the `History`.

    Afterwards the model's Values hold the trained weights, and `model.history` the history.

    Args:
        model: An `MLP`, or any `Module` that can be called on a row.
        X: A row for each sample, as lists, an array or a data frame.
        y: A label or a target for each sample.
        loss: "cross_entropy", "hinge", "binary_cross_entropy", "squared_error", or a function of
            one sample's (scores, target) on Values.
        optimizer: One made on some or all of `model.parameters()`. The default is Adam.
        epochs: How many times to go through the samples.
        batch_size: The number of samples in a step. None takes them all.
        l2: The λ of the penalty ½λ‖W‖². Biases and slopes are not penalised.
        validation: A pair (X, y), or the share of the samples to hold out.
        patience: Stop after this many epochs with no lower validation loss, and restore the best
            weights.
        seed: The seed for shuffling, for the validation split and for dropout.
        dtype: "float64" or "float32".
        jit: Whether to run native code. None does if llvmlite is installed and the run is long.
        progress: Whether to show a progress bar. None does in a terminal or a notebook.
        callback: Called with the history after each epoch. It may read and change the weights.

    Raises:
        DivergenceError: If the loss blows up. The model keeps the last weights that worked.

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
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f'dtype must be "float32" or "float64", not {dtype!r}')
    network: Any = model
    l2 = setting("l2", l2)
    form = MatrixForm(network, dtype, l2) if is_plain_mlp(model) else None
    if optimizer is None:
        optimizer = Adam(form.slots if form else model.parameters())
    draws = generator(seed)
    run = Run(optimizer, draws, epochs, batch_size, validation, patience, jit, progress, callback)
    if form:
        _require_trainable(network, optimizer)
    else:
        _require_own_model_fits(model, optimizer, X)

    data = Rows(model, network.sizes if form else None, X, y, loss, dtype, validation, draws)
    targets = data.targets
    targets.check_reach()
    matrices = on_matrices(form, data, run) if form else None
    of_sample = partial(_loss_and_outputs, model, targets.on_values, l2)
    objective = Objective(of_sample, data, run, matrices)

    model.classes, model.threshold, model.history = targets.classes, targets.threshold, run.history
    if data.samples.features:
        model.features = data.samples.features
    if data.target_names and (targets.shape or noted_names(model, "target_names")):
        model.target_names = data.target_names if targets.shape else None
    if matrices:
        matrices.refresh()  # a loss may read the attributes that were just set
    return Loop(run, objective).train()


def _loss_and_outputs(model: Any, loss: LossFunction, l2: float, sample: Any) -> list[Any]:
    """Return [loss, *the model's outputs] for a pair of a row and its target.

    In training, the loss includes the L2 penalty of strength `l2`.
    """
    x, target = sample
    scores = outputs_of(model, x.copy())  # a copy, since the model may change it
    total = loss(list(scores), target)
    if l2:
        total = total + losses.l2(model, l2 * noise.current().training)
    return [total, *scores]


def _require_own_model_fits(model: Module, optimizer: Optimizer, X: Table) -> None:
    """Check that the optimizer trains this model, and that `fit` would overwrite no attribute."""
    if set(optimizer.params).isdisjoint(flattened(model.parameters())):
        raise ValueError("the optimizer holds none of this model's parameters")
    if isinstance(model, MLP) or isinstance(getattr(model, "history", None), History):
        return
    notes = ["threshold", "history"]
    notes += [] if isinstance(getattr(model, "classes", None), Iterable) else ["classes"]
    notes += ["features"] if column_names(X) and not noted_names(model) else []
    if taken := [note for note in notes if getattr(model, note, None) is not None]:
        raise ValueError(
            f"fit stores its own result in model.{taken[0]}, and this model already uses that "
            "name: rename its attribute"
        )


def _require_trainable(model: MLP, optimizer: Optimizer) -> None:
    """Check that no parameter to be trained lies behind a sign unit, which passes no gradient."""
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
    """Train an optimizer's Values to minimise the mean of `loss(sample)`. Return the `History`.

    The loss is compiled if it can be, and otherwise runs on the engine with a warning.

    Args:
        loss: Any function from one sample to a Value.
        samples: A list of samples. Each is a number, or lists, tuples, dicts and arrays of
            numbers. For a loss that needs no data, pass `[None]`.
        optimizer: An optimizer made on the Values to train.
        epochs: How many times to go through the samples.
        batch_size: The number of samples in a step. None takes them all.
        validation: More samples, or the share of the samples to hold out.

    `patience`, `seed`, `jit`, `progress` and `callback` are as in `fit`.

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
    draws = generator(seed)
    run = Run(optimizer, draws, epochs, batch_size, validation, patience, jit, progress, callback)
    data = SampleList(samples, validation, draws)
    return Loop(run, Objective(lambda sample: [loss(sample)], data, run)).train()
