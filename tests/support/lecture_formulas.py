"""Losses and layers in the styles of well-known lecture notes, each beside the same in NumPy.

A row is the text, its inputs in the order of the function's arguments, and the function. After a
name, :1 is a vector, :2 a matrix, :i an index and :1i a vector of indices.
"""

# ruff: noqa: E501

import numpy as np
from numpy import exp, log, maximum, pi, sqrt, tanh


def sigmoid(z):
    return 1 / (1 + exp(-z))


def softmax(s):
    return exp(s) / exp(s).sum(-1, keepdims=True)


def binary_entropy(y, p):
    return -(y * log(p) + (1 - y) * log(1 - p))


def hinges(s, y, margin):
    return sum(max(0, s[j] - s[y] + margin) for j in range(len(s)) if j != y)


# fmt: off
FORMULAS = [
    # As CS229 writes: θ, and samples as superscripts
    (r"h_\theta(x) = \theta_0 + \theta_1 x_1 + \theta_2 x_2", "θ0 θ1 x1 θ2 x2", lambda a, b, x, c, y: a + b * x + c * y),
    (r"h(x) = \sum_{i=0}^{d} \theta_i x_i", "θ:1 x:1", lambda t, x: t @ x),
    (r"J(\theta) = \frac{1}{2} \sum_{i=1}^{n} (\theta^T x^{(i)} - y^{(i)})^2", "θ:1 x:2 y:1", lambda t, X, y: ((X @ t - y) ** 2).sum() / 2),
    (r"J(\theta) = \frac{1}{2} (X\theta - \vec{y})^T (X\theta - \vec{y})", "X:2 θ:1 y:1", lambda X, t, y: ((X @ t - y) ** 2).sum() / 2),
    (r"h_\theta(x) = g(\theta^T x) = \frac{1}{1 + e^{-\theta^T x}}", "θ:1 x:1", lambda t, x: sigmoid(t @ x)),
    (r"p(y \mid x; \theta) = \frac{1}{\sqrt{2\pi}\sigma} \exp\left(-\frac{(y - \theta^T x)^2}{2\sigma^2}\right)", "σ y θ:1 x:1", lambda s, y, t, x: exp(-((y - t @ x) ** 2) / (2 * s * s)) / (sqrt(2 * pi) * s)),
    (r"\ell(\theta) = \sum_{i=1}^{n} \left[ y^{(i)} \log \sigma(\theta^T x^{(i)}) + (1 - y^{(i)}) \log(1 - \sigma(\theta^T x^{(i)})) \right]", "y:1 θ:1 x:2", lambda y, t, X: -binary_entropy(y, sigmoid(X @ t)).sum()),
    (r"P(y = i \mid x; \theta) = \frac{\exp(\theta_i^\top x)}{\sum_{j=1}^{k} \exp(\theta_j^\top x)}", "θ:2 i:i x:1", lambda T, i, x: softmax(T @ x)[i - 1]),
    (r"J(\theta) = \frac{1}{2m} \sum_{i=1}^m (\theta_0 + \theta_1 x^{(i)} - y^{(i)})^2", "θ0 θ1 x:1 y:1", lambda a, b, x, y: np.mean((a + b * x - y) ** 2) / 2),
    (r"\bar{h}_\theta(x) = \text{ReLU}(w^\top x + b)", "w:1 x:1 b", lambda w, x, b: max(0, w @ x + b)),
    (r"a = \text{ReLU}(W^{[1]} x + b^{[1]}); J = \|W^{[2]} a + b^{[2]} - y\|^2", "W^[1]:2 x:1 b^[1]:1 W^[2]:2 b^[2]:1 y:1", lambda W, x, b, V, c, y: ((V @ maximum(0, W @ x + b) + c - y) ** 2).sum()),
    (r"J = -\sum_{k=1}^{K} 1\{y = k\} \log \phi_k", "y:i φ:1", lambda y, p: -log(p[y - 1])),
    # As CS231n writes: scores, and the label as a subscript
    (r"L_i = \sum_{j \neq y_i} \max(0, s_j - s_{y_i} + \Delta)", "y_i:i s:1 Δ", lambda y, s, d: hinges(s, y, d)),
    (r"L_i = \sum_{j\neq y_i} \max(0, w_j^T x_i - w_{y_i}^T x_i + 1)", "y_i:i w:2 x_i:1", lambda y, W, x: hinges(W @ x, y, 1)),
    (r"L_i = -\log\left(\frac{e^{f_{y_i}}}{\sum_j e^{f_j}}\right)", "f:1 y_i:i", lambda f, y: -log(softmax(f)[y])),
    (r"L_i = -f_{y_i} + \log\sum_j e^{f_j}", "f:1 y_i:i", lambda f, y: -log(softmax(f)[y])),
    (r"R(W) = \sum_k\sum_l W_{k,l}^2", "W:2", lambda W: (W**2).sum()),
    (r"L = \frac{1}{N} \sum_{i=1}^N L_i + \lambda \sum_k \sum_l W_{k,l}^2", "L:1 λ W:2", lambda L, r, W: L.mean() + r * (W**2).sum()),
    (r"f(x, y) = \frac{x + \sigma(y)}{\sigma(x) + (x+y)^2}", "x y", lambda x, y: (x + sigmoid(y)) / (sigmoid(x) + (x + y) ** 2)),
    (r"f(w,x) = \frac{1}{1+e^{-(w_0x_0 + w_1x_1 + w_2)}}", "w0 x0 w1 x1 w2", lambda a, x, b, y, c: sigmoid(a * x + b * y + c)),
    (r"s = W_2 \max(0, W_1 x); p = \text{softmax}(s); L = -\log p_y", "W2:2 W1:2 x:1 y:i", lambda V, W, x, y: -log(softmax(V @ maximum(0, W @ x))[y])),
    (r"f(x) = \mathbb{1}(x < 0) (\alpha x) + \mathbb{1}(x>=0) (x)", "x α", lambda x, a: x if x >= 0 else a * x),
    (r"\max(w_1^Tx+b_1, w_2^Tx + b_2)", "w1:1 x:1 b1 w2:1 b2", lambda u, x, a, v, b: max(u @ x + a, v @ x + b)),
    (r"H(p,q) = - \sum_x p(x) \log q(x)", "p:1 q:1", lambda p, q: -p @ log(q)),
    # As Dive into Deep Learning writes: bold letters, and punctuation
    (r"\hat{y} = \mathbf{w}^\top \mathbf{x} + b.", "w:1 x:1 b", lambda w, x, b: w @ x + b),
    (r"l^{(i)}(\mathbf{w}, b) = \frac{1}{2} \left(\hat{y}^{(i)} - y^{(i)}\right)^2.", "ŷ^(i) y^(i)", lambda p, y: (p - y) ** 2 / 2),
    (r"L(\mathbf{w}, b) = \frac{1}{n}\sum_{i=1}^n \frac{1}{2}\left(\mathbf{w}^\top \mathbf{x}^{(i)} + b - y^{(i)}\right)^2.", "w:1 b x:2 y:1", lambda w, b, X, y: np.mean((X @ w + b - y) ** 2) / 2),
    (r"\|\mathbf{y} - \mathbf{X}\mathbf{w}\|^2 + \frac{\lambda}{2} \|\mathbf{w}\|^2", "y:1 X:2 w:1 λ", lambda y, X, w, r: ((y - X @ w) ** 2).sum() + r / 2 * w @ w),
    (r"\hat{y}_i = \frac{\exp(o_i)}{\sum_j \exp(o_j)}", "o:1 i:i", lambda o, i: softmax(o)[i]),
    (r"l(\mathbf{y}, \hat{\mathbf{y}}) = - \sum_{j=1}^q y_j \log \hat{y}_j.", "y:1 ŷ:1", lambda y, p: -y @ log(p)),
    (r"\log \sum_{k=1}^q \exp(o_k) - \sum_{j=1}^q y_j o_j", "o:1 y:1", lambda o, y: log(exp(o).sum()) - y @ o),
    (r"\mathbf{O} = \mathbf{X} \mathbf{W} + \mathbf{b}, \quad \hat{\mathbf{Y}} = \mathrm{softmax}(\mathbf{O})", "X:2 W:2 b:1", lambda X, W, b: softmax(X @ W + b)),
    (r"\operatorname{pReLU}(x) = \max(0, x) + \alpha \min(0, x).", "x α", lambda x, a: max(0, x) + a * min(0, x)),
    (r"\operatorname{tanh}(x) = \frac{1 - \exp(-2x)}{1 + \exp(-2x)}.", "x", tanh),
    (r"\mathrm{softmax}\left(\frac{\mathbf Q \mathbf K^\top }{\sqrt{d}}\right) \mathbf V \in \mathbb{R}^{n\times v}.", "Q:2 K:2 d V:2", lambda Q, K, d, V: softmax(Q @ K.T / sqrt(d)) @ V),
    (r"a(\mathbf q, \mathbf k) = \mathbf w_v^\top \tanh(\mathbf W_q\mathbf q + \mathbf W_k \mathbf k) \in \mathbb{R},", "q:1 k:1 w_v:1 W_q:2 W_k:2", lambda q, k, w, A, B: w @ tanh(A @ q + B @ k)),
    (r"\mathbf{C}_t = \mathbf{F}_t \odot \mathbf{C}_{t-1} + \mathbf{I}_t \odot \tilde{\mathbf{C}}_t.", "F_t:1 C_{t-1}:1 I_t:1 C̃_t:1", lambda f, c, i, g: f * c + i * g),
    (r"P(w_o \mid w_c) = \frac{\exp(\mathbf{u}_o^\top \mathbf{v}_c)}{ \sum_{i} \exp(\mathbf{u}_i^\top \mathbf{v}_c)}", "u:2 o:i v_c:1", lambda U, o, v: softmax(U @ v)[o]),
    # As Bishop writes: n for samples, t for targets, and numbered equations
    (r"y(x, \mathbf{w}) = \sum_{j=0}^{M} w_j x^j \qquad (1.1)", "x w:1", lambda x, w: np.polyval(w[::-1], x)),
    (r"E(\mathbf{w}) = \frac{1}{2} \sum_{n=1}^{N} \{ y_n - t_n \}^2 + \frac{\lambda}{2} \mathbf{w}^{\mathrm{T}} \mathbf{w}", "w:1 y:1 t:1 λ", lambda w, y, t, r: ((y - t) ** 2).sum() / 2 + r / 2 * w @ w),
    (r"E(\mathbf{w}) = -\ln p(\mathbf{t}|\mathbf{w}) = -\sum_{n=1}^N \{ t_n \ln y_n + (1 - t_n) \ln(1 - y_n) \}", "t:1 y:1", lambda t, y: binary_entropy(t, y).sum()),
    (r"E = -\sum_{n=1}^{N} \sum_{k=1}^{K} t_{nk} \ln y_{nk} \tag{4.108}", "t:2 y:2", lambda t, y: -(t * log(y)).sum()),
    (r"a_j = \sum_{i=1}^{D} w_{ji}^{(1)} x_i + w_{j0}^{(1)}", "w^(1):2 j:i x:1 w_j0^(1)", lambda W, j, x, b: W[j - 1] @ x + b),
    (r"y(\mathbf{x}) = \mathbf{w}^{\mathrm{T}} \mathbf{x} + w_0", "x:1 w:1 w0", lambda x, w, b: w @ x + b),
    (r"\mathcal{N}(x|\mu, \sigma^2) = \frac{1}{(2\pi\sigma^2)^{1/2}} \exp\left\{ -\frac{1}{2\sigma^2}(x-\mu)^2 \right\}", "σ x μ", lambda s, x, m: exp(-((x - m) ** 2) / (2 * s * s)) / sqrt(2 * pi * s * s)),
    (r"p(\mathbf{t}|\mathbf{w}) = \prod_{n=1}^{N} y_n^{t_n} \{1 - y_n\}^{1 - t_n}", "y:1 t:1", lambda y, t: np.prod(y**t * (1 - y) ** (1 - t))),
    (r"C \sum_{n=1}^{N} \xi_n + \frac{1}{2} \|\mathbf{w}\|^2", "C ξ:1 w:1", lambda C, s, w: C * s.sum() + w @ w / 2),
    (r"J = \sum_{n=1}^N \sum_{k=1}^K r_{nk} \|\mathbf{x}_n - \boldsymbol{\mu}_k\|^2", "r:2 x:2 μ:2", lambda r, X, M: (r * ((X[:, None] - M) ** 2).sum(-1)).sum()),
    # As Goodfellow, Bengio and Courville write, and papers
    (r"f(\boldsymbol{x}; \boldsymbol{W}, \boldsymbol{c}, \boldsymbol{w}, b) = \boldsymbol{w}^\top \max\{0, \boldsymbol{W}^\top \boldsymbol{x} + \boldsymbol{c}\} + b", "x:1 W:2 c:1 w:1 b", lambda x, W, c, w, b: w @ maximum(0, W.T @ x + c) + b),
    (r"\text{softmax}(\boldsymbol{z})_i = \frac{\exp(z_i)}{\sum_j \exp(z_j)}", "z:1 i:i", lambda z, i: softmax(z)[i]),
    (r"\log \text{softmax}(\boldsymbol{z})_i = z_i - \log \sum_j \exp(z_j)", "z:1 i:i", lambda z, i: log(softmax(z)[i])),
    (r"\text{MSE}_{\text{test}} = \frac{1}{m} \| \hat{\boldsymbol{y}} - \boldsymbol{y} \|_2^2", "m ŷ:1 y:1", lambda m, p, y: ((p - y) ** 2).sum() / m),
    (r"\boldsymbol{a}^{(t)} = \boldsymbol{b} + \boldsymbol{W}\boldsymbol{h}^{(t-1)} + \boldsymbol{U}\boldsymbol{x}^{(t)}, \quad \hat{y} = \text{softmax}(\boldsymbol{V} \tanh(\boldsymbol{a}^{(t)}))", "b:1 W:2 h^(t-1):1 U:2 x^(t):1 V:2", lambda b, W, h, U, x, V: softmax(V @ tanh(b + W @ h + U @ x))),
    (r"f(\boldsymbol{x}) = \frac{1}{2} \boldsymbol{x}^\top \boldsymbol{A} \boldsymbol{x} - \boldsymbol{b}^\top \boldsymbol{x}", "x:1 A:2 b:1", lambda x, A, b: x @ A @ x / 2 - b @ x),
    (r"D_{\mathrm{KL}}(P \| Q) = \sum_i P_i \log \frac{P_i}{Q_i}", "P:1 Q:1", lambda p, q: p @ log(p / q)),
    (r"\log(1 + e^{-y w^\top x})", "y w:1 x:1", lambda y, w, x: log(1 + exp(-y * w @ x))),
    (r"-\frac{1}{2} \sum_{j=1}^{J} \left(1 + \log \sigma_j^2 - \mu_j^2 - \sigma_j^2\right)", "σ:1 μ:1", lambda s, m: -(1 + log(s**2) - m**2 - s**2).sum() / 2),
    (r"\mathrm{FL}(p_t) = -\alpha_t (1 - p_t)^\gamma \log(p_t)", "p_t α_t γ", lambda p, a, g: -a * (1 - p) ** g * log(p)),
    (r"y = \gamma \frac{x - \mu_B}{\sqrt{\sigma_B^2 + \epsilon}} + \beta", "γ x μ_B σ_B ε β", lambda g, x, m, s, e, b: g * (x - m) / sqrt(s * s + e) + b),
    (r"L = \frac{1}{n} \sum_{i=1}^n \max(0, 1 - y_i (w \cdot x_i - b)) + \lambda \|w\|^2", "y:1 w:1 x:2 b λ", lambda y, w, X, b, r: maximum(0, 1 - y * (X @ w - b)).mean() + r * w @ w),
]
# fmt: on
