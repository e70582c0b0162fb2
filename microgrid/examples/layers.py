"""The parts that deep networks are made of, on Arrays small enough to check by hand."""

import math

import numpy as np

from microgrid import ops
from microgrid.arrays import as_array
from microgrid.engine import Value
from microgrid.functions import variables
from microgrid.nn.losses import cross_entropy, softmax, squared_error


def softmax_classifier() -> Value:
    """Return the loss of a linear classifier with two features and three classes.

    The gradient at the scores is p − y. ::

        s = Wx + b
        L = −log softmax(s)[1]

    >>> round(softmax_classifier().data, 3)
    0.455
    """
    W, x, b = variables(W=[[0.5, -1], [1, 0.5], [-0.5, 1]], x=[1, 2], b=[0, 0.1, 0])
    s = (W @ x + b).named("s")
    return _loss(cross_entropy(s, 1))


def residual_block() -> Value:
    """Return the loss of two layers with a skip connection, which hands y's gradient to x.

    The model is::

        h = ReLU(W₁x)
        F = W₂h
        y = x + F
        L = ½‖y − (1, 0)‖²

    >>> residual_block().data
    0.25
    """
    x, W1, W2 = variables(x=[1, 2], W1=[[1, 0.5], [-1, 1]], W2=[[0.5, -0.5], [-1, 0.5]])
    h = ops.relu(W1 @ x).named("h")
    F = (W2 @ h).named("F")
    y = (x + F).named("y")
    return _loss(squared_error(y, [1, 0]))


def convolution() -> Value:
    """Return the loss of a 1-D convolution, whose kernel's gradient is a sum over positions.

    The model is::

        yᵢ = Σⱼ kⱼ xᵢ₊ⱼ
        L = ½‖y − (1, 0, 1)‖²

    >>> convolution().data
    15.625
    """
    x, k = variables(x=[1, 2, 0, -1, 3], k=[0.5, 1, -1])
    y = as_array(np.correlate(x, k)).named("y")
    return _loss(squared_error(y, [1, 0, 1]))


def layer_norm() -> Value:
    """Return the loss of a layer normalization of four numbers.

    Each x reaches the loss in three ways: directly, through the mean and through the spread. ::

        μ = mean(x)
        σ = √(var(x) + ε)
        x̂ = (x − μ) / σ
        y = γx̂ + β
        L = ½‖y − (0, 1, 0, 1)‖²

    >>> round(layer_norm().data, 3)
    1.542
    """
    x, gamma, beta = variables(x=[1, 3, 5, 7], γ=[1, 0.5, 2, 1], β=[0, 1, 0, -1])
    mu = x.mean().named("μ")
    sigma = ops.sqrt(x.var() + 1e-5).named("σ")
    normalized = ((x - mu) / sigma).named("x̂")
    y = (gamma * normalized + beta).named("y")
    return _loss(squared_error(y, [0, 1, 0, 1]))


def rnn() -> Value:
    """Return the loss of a recurrent network after three time steps.

    The steps share W and U, whose gradients are sums over the steps. ::

        hₜ = tanh(Whₜ₋₁ + Uxₜ)
        L = ½‖h₃ − (1, 0)‖²

    >>> round(rnn().data, 3)
    1.852
    """
    W, U, h = variables(W=[[0.5, -0.5], [1, 0.5]], U=[[1, 0], [0.5, -1]], h0=[0.5, 0])
    for t, x in enumerate(variables(x1=[1, 0], x2=[0, 1], x3=[-1, 0.5]), start=1):
        h = ops.tanh(W @ h + U @ x).named(f"h{t}")
    return _loss(squared_error(h, [1, 0]))


def attention() -> Value:
    """Return the loss of an attention head, in which a query mixes the values of three keys.

    The model is::

        s = Kq / √d
        α = softmax(s)
        o = αV
        L = ½‖o − (1, 0)‖²

    >>> round(attention().data, 3)
    0.188
    """
    K, q, V = variables(K=[[1, 2], [0, 1], [1, -1]], q=[1, 0.5], V=[[1, 0], [2, 1], [3, -1]])
    s = (K @ q / math.sqrt(len(q))).named("s")
    alpha = softmax(s).named("α")
    o = (alpha @ V).named("o")
    return _loss(squared_error(o, [1, 0]))


def _loss(loss: Value | float) -> Value:
    """Return the loss, which must be a Value, labelled "L"."""
    assert isinstance(loss, Value)
    return loss.named("L")
