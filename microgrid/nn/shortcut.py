"""Whether a run of the matrix form repays numba, and its tape if the network is small."""

import contextlib
from typing import Any

import numpy as np

from microgrid.compiler.guard import UnsafeError
from microgrid.compiler.tape.graph import SampleGraph
from microgrid.engine import Value
from microgrid.nn import on_values
from microgrid.nn.loop import Loop
from microgrid.nn.loss_recorder import trace_loss
from microgrid.nn.matrix import MatrixForm
from microgrid.nn.network import MLP
from microgrid.nn.taping import Tapes, has_numba
from microgrid.nn.targets import Targets, Task
from microgrid.nn.user_loss import UserLoss

# A tape spares each step NumPy's calls, which take as long as this many multiplications of a
# weight by an input. On more than that the products matter most, and BLAS is the better at them.
LARGEST_STEP = 500_000
LARGEST_PENALISED_STEP = 30_000  # a tape works the L2 penalty once for each sample
FEWEST_STEPS = 20_000  # that repay compiling a tape
FEWEST_UPDATES = 200_000_000  # of one parameter, that repay compiling the optimizer's rule


def fuses(loop: Loop, size: int) -> bool:
    updates = _steps(loop, size) * len(loop.optimizer.params)
    return updates >= FEWEST_UPDATES and loop.optimizer.is_built_in and has_numba()


def wants_tape(loop: Loop, form: MatrixForm, size: int) -> bool:
    if loop.jit is False or form.theta.dtype != float or not loop.optimizer.is_built_in:
        return False
    largest = LARGEST_STEP if form.decay is None else LARGEST_PENALISED_STEP
    if len(form.slots) * max(loop.batch_for(size), 8) > largest:
        return False
    return bool(loop.jit) or (_steps(loop, size) >= FEWEST_STEPS and has_numba())


def record(
    model: MLP, form: MatrixForm, task: Task, rows: np.ndarray, targets: Targets, loop: Loop
) -> Tapes | None:
    """The tape, unless the user's own activation or loss cannot be on one."""
    functions = form.user_functions(task.loss)
    if not all(function.is_traced for function in functions):
        return None
    labels = on_values.sample_targets(task, targets)
    numbers = np.hstack([rows[:, :-1], labels]).astype(float, order="C", copy=False)
    inputs: list[Any] = list(map(Value, numbers[0].tolist()))
    sample = inputs[: model.sizes[0]], inputs[model.sizes[0] :], 1.0
    loss, params = on_values.of_model(model, task, form.l2), loop.optimizer.params
    trained = set(params)
    frozen = [x for x in dict.fromkeys(form.slots) if x not in trained]
    # The user's loss may need its label as it is, or may not use every output.
    with contextlib.suppress(Exception if isinstance(task.loss, UserLoss) else UnsafeError):
        trace, outputs = trace_loss(lambda: loss(sample), inputs)
        graph = SampleGraph(trace, [*params, *frozen], trained, inputs, outputs)
        size = len(rows)
        starts, table = np.arange(size) * numbers.shape[1], np.zeros((size, len(outputs)))
        given = np.zeros(size, np.intp), starts, numbers.ravel(), table
        return Tapes([graph], given, loop.optimizer, frozen, loop.batch_for(size))
    return None


def _steps(loop: Loop, size: int) -> int:
    return loop.epochs * -(-size // loop.batch_for(size))
