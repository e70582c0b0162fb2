"""Update rules. Each is written once, on arrays, and serves `step()`, `fit` and `train`.

In the equations θ is a parameter, g its gradient, η the learning rate and t the step, from 1.
The rules work in place, since new arrays would slow a step: `v *= μ; v += g` is v ← μv + g.
Names, defaults and trajectories are those of `torch.optim`.
"""

from typing import Any

import numpy as np

from microgrid.optim.base import (
    DivergenceError,
    Numbers,
    Optimizer,
    Parameters,
    is_built_in_rule,
    setting,
)

__all__ = ["SGD", "AdaGrad", "Adam", "DivergenceError", "Optimizer", "RMSProp"]


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum.

    `params` are the leaf Values or Arrays to train, `lr` is the learning rate η, and `momentum`
    is μ. Each step does, for a parameter θ with gradient g::

        v ← μv + g
        θ ← θ − ηv

    >>> from microgrid import Value
    >>> x = Value(3.0)
    >>> optimizer = SGD([x], lr=0.25)
    >>> (x * x).backward()
    >>> optimizer.step()
    >>> x.data
    1.5
    """

    memory = 1

    def __init__(self, params: Parameters, lr: float = 0.001, momentum: float = 0.0) -> None:
        super().__init__(params, lr)
        self.momentum = setting("momentum", momentum, below=1)

    def constants(self) -> tuple[float, ...]:
        return self.lr, self.momentum

    @staticmethod
    def rule(
        theta: Numbers, g: Numbers, v: Numbers, lr: float, momentum: float
    ) -> tuple[Numbers, ...]:
        v *= momentum
        v += g
        theta -= lr * v
        return theta, v


class AdaGrad(Optimizer):
    """AdaGrad: gradient descent whose steps shrink as the squared gradients add up.

    `params` are the leaf Values or Arrays to train, `lr` is the learning rate η, and `eps` is ε.
    Each step does, for a parameter θ with gradient g::

        s ← s + g²
        θ ← θ − ηg / (√s + ε)

    >>> from microgrid import Value
    >>> x = Value(3.0)
    >>> (x * x).backward()
    >>> AdaGrad([x], lr=0.5).step()
    >>> round(x.data, 6)
    2.5
    """

    memory = 1

    def __init__(self, params: Parameters, lr: float = 0.01, eps: float = 1e-10) -> None:
        super().__init__(params, lr)
        self.eps = setting("eps", eps)

    def constants(self) -> tuple[float, ...]:
        return self.lr, self.eps

    @staticmethod
    def rule(theta: Numbers, g: Numbers, s: Numbers, lr: float, eps: float) -> tuple[Numbers, ...]:
        s += np.square(g)
        theta -= lr * g / (np.sqrt(s) + eps)
        return theta, s


class RMSProp(Optimizer):
    """RMSProp: AdaGrad with a running mean in place of the sum, so old gradients are forgotten.

    `params` are the leaf Values or Arrays to train, `lr` is the learning rate η, `alpha` is α
    and `eps` is ε. Each step does, for a parameter θ with gradient g::

        s ← αs + (1 − α)g²
        θ ← θ − ηg / (√s + ε)

    >>> from microgrid import Value
    >>> x = Value(3.0)
    >>> (x * x).backward()
    >>> RMSProp([x], lr=0.1, alpha=0.75).step()
    >>> round(x.data, 6)
    2.8
    """

    memory = 1

    def __init__(
        self, params: Parameters, lr: float = 0.01, alpha: float = 0.99, eps: float = 1e-8
    ) -> None:
        super().__init__(params, lr)
        self.alpha = setting("alpha", alpha, below=1)
        self.eps = setting("eps", eps)

    def constants(self) -> tuple[float, ...]:
        return self.lr, self.alpha, self.eps

    @staticmethod
    def rule(
        theta: Numbers, g: Numbers, s: Numbers, lr: float, alpha: float, eps: float
    ) -> tuple[Numbers, ...]:
        s *= alpha
        s += (1 - alpha) * np.square(g)
        theta -= lr * g / (np.sqrt(s) + eps)
        return theta, s


class Adam(Optimizer):
    """Adam: momentum and RMSProp together, corrected for their running means starting at 0.

    `params` are the leaf Values or Arrays to train, `lr` is the learning rate η, `betas` is (β₁,
    β₂) and `eps` is ε. Step t does, for a parameter θ with gradient g::

        m ← β₁m + (1 − β₁)g         m̂ = m / (1 − β₁ᵗ)
        v ← β₂v + (1 − β₂)g²        v̂ = v / (1 − β₂ᵗ)
        θ ← θ − ηm̂ / (√v̂ + ε)

    >>> from microgrid import Value
    >>> x = Value(3.0)
    >>> (x * x).backward()
    >>> Adam([x], lr=0.1).step()
    >>> round(x.data, 6)
    2.9
    """

    memory = 2
    _counts_steps = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(params, lr)
        if np.shape(betas) != (2,):
            raise ValueError(f"betas must be a pair, such as (0.9, 0.999), not {betas!r}")
        self.betas = tuple(setting("each of betas", beta, below=1) for beta in betas)
        self.eps = setting("eps", eps)

    def constants(self) -> tuple[float, ...]:
        return self.lr, *self.betas, self.eps, self.steps

    @staticmethod
    def rule(
        theta: Numbers, g: Numbers, m: Numbers, v: Numbers,
        lr: float, beta1: float, beta2: float, eps: float, t: int,
    ) -> tuple[Numbers, ...]:  # fmt: skip
        m *= beta1
        m += (1 - beta1) * g
        v *= beta2
        v += (1 - beta2) * np.square(g)
        m_correction = 1 / (1 - beta1**t)  # m̂ is this times m
        v_correction = 1 / (1 - beta2**t)
        theta -= lr * m_correction * m / (np.sqrt(v_correction * v) + eps)
        return theta, m, v

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "holds_means": True}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        if not vars(self).pop("holds_means", False) and is_built_in_rule(self.rule):
            # 0.1.0 saved m and v without their factors 1 − β.
            self.state = [(1 - beta) * sums for beta, sums in zip(self.betas, self.state)]
