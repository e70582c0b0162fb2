"""`Optimizer`: what the update rules share, and how a rule is run on the parameters."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from microgrid.compiler import native
from microgrid.compiler.tape.machine import Rule
from microgrid.core.node import writes
from microgrid.engine import Value
from microgrid.operation import as_float
from microgrid.optim.parameters import distinct, flattened, read_data, require_leaves, write_data

Numbers: TypeAlias = np.ndarray  # an entry for each parameter
Parameters: TypeAlias = Iterable[Value | np.ndarray]
_HOME = "microgrid.optim"  # the module of the built-in rules
CHUNK = 12_000  # parameters updated at a time, so that a rule's several passes stay in the cache


class DivergenceError(ArithmeticError):
    """Training blew up at `step`. The parameters hold the last numbers that worked."""

    step = 0


class Optimizer:
    """What the rules share.

    A subclass gives `rule(θ, g, *running, *constants)`, which takes arrays with an entry for each
    parameter and returns the new θ and running arrays. It may change them in place.
    """

    rule: ClassVar[Callable[..., tuple[Numbers, ...] | Numbers]]
    memory = 0  # how many running numbers the rule keeps for each parameter
    _arrays: Sequence[tuple[np.ndarray, list[Value]]] = ()  # those given, each with its Values

    def __init__(self, params: Parameters, lr: float) -> None:
        if not isinstance(params, Iterable):
            raise TypeError(
                "an optimizer takes a list of Values or Arrays, such as model.parameters()"
            )
        params = list(params)
        self._arrays = [(p, list(p.flat)) for p in params if isinstance(p, np.ndarray)]
        values = flattened(params)
        require_leaves(values)
        self.params = distinct(values)  # a tied weight moves once a step
        if not self.params:
            raise ValueError("there is nothing to optimize: pass at least one Value")
        self.lr = setting("lr", lr)
        self.reset()

    def constants(self) -> tuple[float, ...]:
        """The rule's last arguments, for the present step."""
        return (self.lr,)

    def step(self) -> None:
        """Move each parameter's `data` by its `grad`."""
        self.require_same_values()
        theta = read_data(self.params)
        with np.errstate(all="ignore"):
            self.update(theta, np.array([p._grad for p in self.params]))
        if not np.isfinite(theta).all():
            raise self.diverged(self.steps, "a parameter would no longer be finite")
        write_data(self.params, theta)

    def require_same_values(self) -> None:
        """Refuse to go on if an Array holds other Values than those that this optimizer moves."""
        for array, values in self._arrays:
            if not all(map(operator.is_, array.flat, values)):
                raise ValueError(
                    "an Array has been given other Values since this optimizer was made, as by "
                    "W[0, 1] = 5 or W -= step, so they would not be trained. Change its numbers "
                    "through .data, as in W.data[0, 1] = 5, or make a new optimizer"
                )

    def zero_grad(self) -> None:
        writes["grad"] += 1
        for parameter in self.params:
            parameter._grad = 0.0

    def reset(self) -> None:
        """Forget the steps so far."""
        self.steps = 0
        self.state = [np.zeros(len(self.params)) for _ in range(self.memory)]

    def update(self, theta: np.ndarray, g: np.ndarray, jit: bool = False) -> None:
        """One step on arrays that are in the order of `params`."""
        self.steps += 1
        arrays, constants = (theta, g, *self.state_as(theta.dtype)), self.constants()
        if not is_built_in_rule(self.rule):  # it may need all of g at once, as for a norm
            self._store(self.rule(*arrays, *constants), [theta, *self.state])
        elif jit:
            _in_one_pass(self.as_rule(), theta.dtype)(arrays, constants, [theta, *self.state])
        elif len(theta) <= CHUNK:
            self.rule(*arrays, *constants)
        else:
            for start in range(0, len(theta), CHUNK):
                self.rule(*[array[start : start + CHUNK] for array in arrays], *constants)

    def state_as(self, dtype: np.dtype[Any]) -> list[np.ndarray]:
        """The running arrays, which are kept in this precision from now on."""
        if self.state and self.state[0].dtype != dtype:
            self.state = [array.astype(dtype) for array in self.state]
        return self.state

    @property
    def is_built_in(self) -> bool:
        """Whether no code of the user's has a part in a step."""
        return type(self).__module__ == _HOME and not {"rule", "constants"} & vars(self).keys()

    def as_rule(self) -> Rule:
        """A built-in rule, for the compiler."""
        return Rule(self.rule, self.memory, len(self.constants()))

    def schedule(self, count: int) -> np.ndarray:
        """A built-in optimizer's constants, with a row for each of the next steps."""
        ahead = object.__new__(type(self))
        vars(ahead).update(vars(self), steps=np.arange(self.steps + 1, self.steps + 1 + count))
        columns = ahead.constants()
        table = np.empty((count, len(columns)))
        for index, column in enumerate(columns):
            table[:, index] = column
        return table

    def _store(self, returned: tuple[Numbers, ...] | Numbers, arrays: Sequence[np.ndarray]) -> None:
        """Copy what a rule returned into θ and the running arrays."""
        results = returned if isinstance(returned, tuple | list) else [returned]
        if [np.shape(result) for result in results] != [array.shape for array in arrays]:
            raise TypeError(
                f"{type(self).__name__}.rule must return the new θ and its {self.memory} running "
                f"array(s), each with an entry for each parameter, not {returned!r:.60}"
            )
        copies = [np.array(result) for result in results]  # a running array may be the old θ
        for array, copy in zip(arrays, copies):
            array[:] = copy

    def diverged(self, step: int, symptom: str) -> DivergenceError:
        """The error to raise. The running numbers are dropped, since they have blown up too."""
        self.reset()
        error = DivergenceError(
            f"training diverged at step {step}: {symptom}. The weights from before it are kept. "
            f"Try a learning rate below {self.lr:g}, or inputs scaled to about 1"
        )
        error.step = step
        return error

    def __repr__(self) -> str:
        hidden = ("params", "state", "steps", "_arrays")
        settings = [f"{name}={x!r}" for name, x in vars(self).items() if name not in hidden]
        return f"{type(self).__name__}({len(self.params)} parameters, {', '.join(settings)})"


def is_built_in_rule(rule: Callable[..., Any]) -> bool:
    """These rules work in place, and on each parameter by itself."""
    return getattr(rule, "__module__", None) == _HOME


@functools.cache
def _in_one_pass(rule: Rule, dtype: np.dtype[Any]) -> Any:
    return native.load().Loop(rule.formula, rule.constants, dtype)


def setting(name: str, number: object, below: float = math.inf) -> float:
    """A setting as a float, checked to be at least 0 and under `below`."""
    try:
        if 0 <= as_float(number) < below:
            return as_float(number)
    except TypeError:
        pass
    limit = "finite" if below == math.inf else f"below {below}"
    raise ValueError(f"{name} must be a number, at least 0 and {limit}, not {number!r:.60}")
