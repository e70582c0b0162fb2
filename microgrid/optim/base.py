"""`Optimizer`: what the update rules share, and how a rule is run on the parameters."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from microgrid.compiler import native
from microgrid.compiler.tape.instructions import formula_of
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
    """Raised by `Optimizer.step`, `fit` and `train` when training blows up.

    `step` is the step at which it did. The parameters keep the last numbers that worked.

    >>> from microgrid.optim import SGD
    >>> x = Value(1.0)
    >>> x.grad = math.inf
    >>> try:
    ...     SGD([x]).step()
    ... except DivergenceError as error:
    ...     print(error.step, x.data)
    1 1.0
    """

    step = 0


class Optimizer:
    """The base class of optimizers, which move leaf Values by their gradients.

    `params` are the Values or Arrays to train. `lr` is the learning rate, and may be changed at any
    time.

    A subclass defines `rule(theta, g, *running, *constants)`. It takes arrays with an entry for
    each parameter: θ, its gradient, and `memory` running arrays that start at 0. Then come the
    numbers from `constants()`. It returns the new θ and running arrays, and may change them in
    place.

    >>> class SignDescent(Optimizer):
    ...     @staticmethod
    ...     def rule(theta, g, lr):
    ...         return theta - lr * np.sign(g)
    >>> x = Value(3.0)
    >>> (x * x).backward()
    >>> SignDescent([x], lr=0.5).step()
    >>> x.data
    2.5
    """

    rule: ClassVar[Callable[..., tuple[Numbers, ...] | Numbers]]
    memory = 0  # how many running numbers the rule keeps for each parameter
    _counts_steps = False  # whether the last of a built-in rule's constants is `steps`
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
        """Return the numbers that `rule` takes last in this step. The default is just `lr`."""
        return (self.lr,)

    def step(self) -> None:
        """Update each parameter's `data` from its `grad`, by one step of the rule.

        If a parameter would not be finite, change none and raise a `DivergenceError`.
        """
        self.require_same_values()
        theta = read_data(self.params)
        with np.errstate(all="ignore"):
            self.update(theta, np.array([p._grad for p in self.params]))
        if not np.isfinite(theta).all():
            raise self.diverged(self.steps, "a parameter would no longer be finite")
        write_data(self.params, theta)

    def require_same_values(self) -> None:
        """Raise a ValueError if an Array no longer holds the Values that this optimizer moves."""
        for array, values in self._arrays:
            if not all(map(operator.is_, array.flat, values)):
                raise ValueError(
                    "an Array has been given other Values since this optimizer was made, as by "
                    "W[0, 1] = 5 or W -= step, so they would not be trained. Change its numbers "
                    "through .data, as in W.data[0, 1] = 5, or make a new optimizer"
                )

    def zero_grad(self) -> None:
        """Set every parameter's `grad` to 0, as is needed before each `backward()`."""
        writes["grad"] += 1
        for parameter in self.params:
            parameter._grad = 0.0

    def reset(self) -> None:
        """Set the count of steps and the running arrays, such as momentum, back to 0."""
        self.steps = 0
        self.state = [np.zeros(len(self.params)) for _ in range(self.memory)]

    def update(self, theta: np.ndarray, g: np.ndarray, jit: bool = False) -> None:
        """Take one step of the rule on the array `theta`, in place, given its gradient `g`.

        Both are in the order of `params`. With `jit`, a built-in rule runs as native code.
        """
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
        """Convert the running arrays to `dtype` from now on, and return them."""
        if self.state and self.state[0].dtype != dtype:
            self.state = [array.astype(dtype) for array in self.state]
        return self.state

    @property
    def is_built_in(self) -> bool:
        """Whether this is one of microgrid's optimizers, unmodified, so that it can be compiled."""
        return type(self).__module__ == _HOME and not {"rule", "constants"} & vars(self).keys()

    def as_rule(self) -> Rule:
        """Return this built-in optimizer's rule in the form that the compiler takes."""
        count = len(self.constants())
        return Rule(formula_of(self.rule, 2 + self.memory + count), count, self._counts_steps)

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
        """Reset this optimizer, and return a DivergenceError for the caller to raise."""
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
    """Return whether a rule is one of microgrid's, which work in place and entry by entry."""
    return getattr(rule, "__module__", None) == _HOME


@functools.cache
def _in_one_pass(rule: Rule, dtype: np.dtype[Any]) -> Any:
    """Return a rule compiled to a native loop, which updates all the parameters in one pass."""
    return native.load().Loop(rule.formula, rule.constants, dtype)


def setting(name: str, number: object, below: float = math.inf) -> float:
    """Check that a hyperparameter is at least 0 and under `below`, and return it as a float."""
    try:
        if 0 <= as_float(number) < below:
            return as_float(number)
    except TypeError:
        pass
    limit = "finite" if below == math.inf else f"below {below}"
    raise ValueError(f"{name} must be a number, at least 0 and {limit}, not {number!r:.60}")
