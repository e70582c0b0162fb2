"""Update rules. Each is written once, on arrays, and serves both `step()` and `nn.fit`.

In the equations θ is a parameter, g its gradient, η the learning rate and t the step, from 1.
Names, defaults and trajectories are those of `torch.optim`.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from microgrid.engine import Value
from microgrid.operation import Array, as_float

__all__ = ["SGD", "AdaGrad", "Adam", "DivergenceError", "Optimizer", "RMSProp"]

CHUNK = 16_000  # parameters updated at a time, so that a rule's several passes stay in the cache


class DivergenceError(ArithmeticError):
    """Training blew up at `step`. The parameters hold their last sound numbers."""

    step = 0


class Optimizer:
    """What the rules share. A new rule sets `memory` and writes `rule`."""

    memory = 0  # how many running numbers the rule keeps for each parameter

    def __init__(self, params: Iterable[Value], lr: float) -> None:
        if not isinstance(params, Iterable):
            raise TypeError("an optimizer takes a list of Values, such as model.parameters()")
        self.params = list(params)
        require_leaves(self.params)
        if len(set(self.params)) < len(self.params):  # a tied weight moves once a step
            self.params = list(dict.fromkeys(self.params))
        if not self.params:
            raise ValueError("there is nothing to optimize: pass at least one Value")
        self.lr = setting("lr", lr)
        self.reset()

    def rule(self, theta: Array, g: Array, /, *state: Any) -> None:
        """Change `theta` and the running numbers in place."""
        raise NotImplementedError

    def step(self) -> None:
        """Move each parameter's `data` by its `grad`."""
        theta = gather(self.params)
        with np.errstate(all="ignore"):
            self.update(theta, np.array([p.grad for p in self.params]))
        if not np.isfinite(theta).all():
            raise self.diverged(self.steps, "a parameter would no longer be finite")
        scatter(self.params, theta)

    def zero_grad(self) -> None:
        for parameter in self.params:
            parameter.grad = 0.0

    def reset(self) -> None:
        """Forget the steps so far."""
        self.steps = 0
        self.state = [np.zeros(len(self.params)) for _ in range(self.memory)]

    def update(self, theta: Array, g: Array) -> None:
        """One step on arrays that are in the order of `params`."""
        self.steps += 1
        if self.state and self.state[0].dtype != theta.dtype:
            self.state = [array.astype(theta.dtype) for array in self.state]
        if len(theta) <= CHUNK:
            self.rule(theta, g, *self.state)
            return
        for start in range(0, len(theta), CHUNK):
            self.rule(*[array[start : start + CHUNK] for array in (theta, g, *self.state)])

    def diverged(self, step: int, symptom: str) -> DivergenceError:
        """The error to raise. The running numbers are dropped, since they have blown up too."""
        self.reset()
        error = DivergenceError(
            f"training diverged at step {step}: {symptom}. The last sound weights are kept. "
            f"Try a learning rate below {self.lr:g}, or inputs scaled to about 1"
        )
        error.step = step
        return error

    def __repr__(self) -> str:
        hidden = ("params", "state", "steps")
        settings = [f"{name}={x!r}" for name, x in vars(self).items() if name not in hidden]
        return f"{type(self).__name__}({len(self.params)} parameters, {', '.join(settings)})"


class SGD(Optimizer):
    """Gradient descent, with momentum μ if that is not 0.

        v ← μv + g
        θ ← θ − ηv

    >>> x = Value(3.0)
    >>> optimizer = SGD([x], lr=0.25)
    >>> (x * x).backward()
    >>> optimizer.step()
    >>> x.data
    1.5
    """

    memory = 1

    def __init__(self, params: Iterable[Value], lr: float = 0.001, momentum: float = 0.0) -> None:
        super().__init__(params, lr)
        self.momentum = setting("momentum", momentum, below=1)

    def rule(self, theta: Array, g: Array, /, *state: Any) -> None:
        if self.momentum:
            (v,) = state
            v *= self.momentum
            v += g
            g = v
        theta -= self.lr * g


class AdaGrad(Optimizer):
    """Divides by the root of all the squared gradients so far, so its steps die away.

    s ← s + g²
    θ ← θ − ηg / (√s + ε)
    """

    memory = 1

    def __init__(self, params: Iterable[Value], lr: float = 0.01, eps: float = 1e-10) -> None:
        super().__init__(params, lr)
        self.eps = setting("eps", eps)

    def rule(self, theta: Array, g: Array, /, *state: Any) -> None:
        (s,) = state
        s += g * g
        theta -= self.lr * g / (np.sqrt(s) + self.eps)


class RMSProp(Optimizer):
    """AdaGrad with a running mean in place of the sum, so old gradients are forgotten.

    s ← αs + (1 − α)g²
    θ ← θ − ηg / (√s + ε)
    """

    memory = 1

    def __init__(
        self, params: Iterable[Value], lr: float = 0.01, alpha: float = 0.99, eps: float = 1e-8
    ) -> None:
        super().__init__(params, lr)
        self.alpha = setting("alpha", alpha, below=1)
        self.eps = setting("eps", eps)

    def rule(self, theta: Array, g: Array, /, *state: Any) -> None:
        (s,) = state
        s *= self.alpha
        s += (1 - self.alpha) * g * g
        theta -= self.lr * g / (np.sqrt(s) + self.eps)


class Adam(Optimizer):
    """Momentum and RMSProp together. Both means start at 0, and m̂ and v̂ correct for that.

    m ← β₁m + (1 − β₁)g         m̂ = m / (1 − β₁ᵗ)
    v ← β₂v + (1 − β₂)g²        v̂ = v / (1 − β₂ᵗ)
    θ ← θ − ηm̂ / (√v̂ + ε)
    """

    memory = 2

    def __init__(
        self,
        params: Iterable[Value],
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(params, lr)
        if np.shape(betas) != (2,):
            raise ValueError(f"betas must be a pair, such as (0.9, 0.999), not {betas!r}")
        self.betas = tuple(setting("each of betas", beta, below=1) for beta in betas)
        self.eps = setting("eps", eps)

    def rule(self, theta: Array, g: Array, /, *state: Any) -> None:
        (m, v), (beta1, beta2) = state, self.betas
        m *= beta1
        m += (1 - beta1) * g
        v *= beta2
        v += (1 - beta2) * g * g
        # The corrections go into η and ε, which saves two passes over the arrays.
        root = math.sqrt(1 - beta2**self.steps)
        rate = self.lr * root / (1 - beta1**self.steps)
        theta -= rate * m / (np.sqrt(v) + self.eps * root)


def setting(name: str, number: Any, below: float = math.inf) -> float:
    """A setting as a float, checked to be at least 0 and under `below`."""
    try:
        if 0 <= as_float(number) < below:
            return float(number)
    except TypeError:
        pass
    limit = "finite" if below == math.inf else f"below {below}"
    raise ValueError(f"{name} must be a number, at least 0 and {limit}, not {number!r:.60}")


def require_leaves(params: Sequence[Any]) -> None:
    for parameter in params:
        if not isinstance(parameter, Value):
            raise TypeError(f"a parameter must be a Value, not {parameter!r:.60}: wrap it in one")
        if parameter.op is not None:
            raise ValueError(
                f"a parameter must be a leaf, and {parameter!r} is the output of "
                f"{parameter.op.name}. Change a parameter through its .data, as in w.data -= 0.1"
            )


# These two go to the slot: on a large network the `data` property costs as much as 30 steps.


def gather(params: Sequence[Value]) -> Array:
    """The parameters' numbers, as one array."""
    return np.fromiter(map(operator.attrgetter("_data"), params), float, len(params))


def scatter(params: Sequence[Value], numbers: Array) -> None:
    """Write an array's numbers into the parameters."""
    for parameter, number in zip(params, numbers.tolist()):
        parameter._data = number
