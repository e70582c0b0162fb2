"""`nn.train` against PyTorch and JAX: same weights, order of samples, Adam and float64.

PyTorch works on whole tensors with its fused Adam, and JAX runs an epoch as one compiled `scan`.
"""

import functools
import itertools
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import lean
import numpy as np
from harness import best_times, duration, heading, in_clean_process, report, report_race
from transformer import MATRICES, WORDS, OpByOp

import microgrid as mg
from microgrid import nn, optim

LR = 0.001
DRAWS = np.random.default_rng(0)


@dataclass
class Task:
    """`loss(weights, sample)` for each library. A peer's is on a whole batch if that is not 1."""

    title: str
    start: list
    samples: list
    epochs: int
    ours: Callable
    with_torch: Callable
    with_jax: Callable
    table: np.ndarray | None = None  # the samples as one array, padded if need be
    batch: int = 1

    def __post_init__(self):
        self.table = np.array(self.samples) if self.table is None else self.table
        self.steps = len(self.samples) // self.batch

    def orders(self, epochs):
        draws = np.random.default_rng(0)
        shape = (self.steps, self.batch) if self.batch > 1 else self.steps
        return [draws.permutation(len(self.samples)).reshape(shape) for _ in range(epochs)]


# Each trains from the start, and returns the last epoch's mean loss.


def train_ours(task, epochs, jit=None):
    loss, params = task.ours(task.start)
    options = {"epochs": epochs, "batch_size": task.batch, "seed": 0, "jit": jit, "progress": False}
    return nn.train(loss, task.samples, optim.Adam(params, LR), **options).loss[-1]


def train_torch(task, epochs=1):
    import torch

    torch.set_num_threads(1)  # on tensors this small, more threads only get in the way
    weights = [torch.tensor(x, requires_grad=True) for x in task.start]
    is_batched = task.batch > 1
    samples = (
        torch.tensor(task.table)
        if is_batched
        else [*map(torch.tensor, map(np.array, task.samples))]
    )
    optimizer, losses = torch.optim.Adam(weights, LR, fused=True), []
    for index in itertools.chain(*task.orders(epochs)):
        loss = task.with_torch(torch, weights, samples[index])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return np.mean(losses[-task.steps :])


def jax_trainer(task):
    import jax

    jax.config.update("jax_enable_x64", True)

    def step(state, sample):
        weights, m, v, t = state
        value, grads = jax.value_and_grad(lambda w: task.with_jax(jax, w, sample))(weights)
        m = [0.9 * m + 0.1 * g for m, g in zip(m, grads)]
        v = [0.999 * v + 0.001 * g * g for v, g in zip(v, grads)]
        moves = [m / (1 - 0.9**t) / ((v / (1 - 0.999**t)) ** 0.5 + 1e-8) for m, v in zip(m, v)]
        return ([w - LR * move for w, move in zip(weights, moves)], m, v, t + 1), value

    epoch = jax.jit(lambda state, samples: jax.lax.scan(step, state, samples))

    def train(epochs):
        zeros = list(map(np.zeros_like, task.start))
        state = task.start, zeros, zeros, np.float64(1)
        for order in task.orders(epochs):
            state, losses = epoch(state, task.table[order])
        return np.asarray(losses).mean()

    return train


def gpt(copies=50):
    def ours(start):
        model = mg.examples.GPT()
        return model.loss, model.parameters()

    def with_torch(torch, weights, tokens):
        E, P, Wq, Wk, Wv, Wo, W1, W2, U = weights
        F, length = torch.nn.functional, len(tokens) - 1
        X = F.rms_norm(E[tokens[:-1]] + P[:length], [16], eps=1e-5)
        N = F.rms_norm(X, [16], eps=1e-5)
        heads = [(N @ W).view(1, length, 4, 4).transpose(1, 2) for W in (Wq, Wk, Wv)]
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        Y = X + mixed.transpose(1, 2).reshape(length, 16) @ Wo
        Z = Y + (F.rms_norm(Y, [16], eps=1e-5) @ W1).relu() @ W2
        return F.cross_entropy(Z @ U, tokens[1:])

    def with_jax(jax, weights, tokens):
        def norm(X):
            return X * jax.lax.rsqrt((X * X).mean(1, keepdims=True) + 1e-5)

        E, P, Wq, Wk, Wv, Wo, W1, W2, U = weights
        jnp, length = jax.numpy, len(tokens) - 1
        X = norm(E[tokens[:-1]] + P[:length])
        Q, K, V = ((norm(X) @ W).reshape(length, 4, 4).transpose(1, 0, 2) for W in (Wq, Wk, Wv))
        scores = Q @ K.transpose(0, 2, 1) / 2 + np.triu(np.full((length, length), -np.inf), 1)
        Y = X + (jax.nn.softmax(scores) @ V).transpose(1, 0, 2).reshape(length, 16) @ Wo
        logs = jax.nn.log_softmax((Y + jax.nn.relu(norm(Y) @ W1) @ W2) @ U)
        counts = tokens[1:] >= 0
        return -(logs[jnp.arange(length), tokens[1:]] * counts).sum() / counts.sum()

    model = mg.examples.GPT()
    samples = list(map(model.tokens, WORDS)) * copies
    padded = np.array(list(itertools.zip_longest(*samples, fillvalue=-1))).T
    start = [np.array(getattr(model, name).data) for name in MATRICES]
    return Task("the GPT", start, samples, 200, ours, with_torch, with_jax, padded)


def on_arrays(loss):
    def ours(start):
        weights = list(map(mg.array, start))
        return lambda sample: loss(mg, weights, sample), weights

    return ours


def rnn(count=400):
    """It reads 20 numbers and predicts the next."""

    def loss(library, weights, series):
        W, u, b, v = weights
        h = library.tanh(u * series[0] + b)
        for t in range(1, 20):
            h = library.tanh(W @ h + u * series[t] + b)
        return (v @ h - series[20]) ** 2

    def with_torch(torch, weights, series):
        W, u, b, v = weights
        inputs, h = series[:20].view(20, 1, 1), torch.zeros(1, 1, 16, dtype=W.dtype)
        parts = [u.view(16, 1), W, b, torch.zeros_like(b)]  # the call that torch.nn.RNN makes
        _, h = torch.rnn_tanh(inputs, h, parts, True, 1, 0.0, True, False, False)
        return (v @ h[0, 0] - series[20]) ** 2

    def with_jax(jax, weights, series):
        return loss(jax.numpy, weights, series)

    start = [DRAWS.normal(0, 0.2, shape) for shape in [(16, 16), 16, 16, 16]]
    samples = [np.sin(0.3 * np.arange(21) + x) for x in DRAWS.uniform(0, 6, count)]
    title = "a 16-unit RNN over 20 steps"
    return Task(title, start, samples, 1000, on_arrays(loss), with_torch, with_jax)


def physics():
    """A 1-16-16-1 network learns u″ = −u, with u(0) = 1."""

    def network(library, weights):
        a, b, W, c, v = weights
        return lambda t: v @ library.tanh(W @ library.tanh(a * t + b) + c)

    def loss(library, weights, t, functions=mg):
        u = network(functions, weights)
        return (library.grad(library.grad(u))(t) + u(t)) ** 2 + (u(0.0) - 1) ** 2

    def with_torch(torch, weights, t):
        u, t = network(torch, weights), t.clone().requires_grad_()
        (slope,) = torch.autograd.grad(at_t := u(t), t, create_graph=True)
        (bend,) = torch.autograd.grad(slope, t, create_graph=True)
        return (bend + at_t) ** 2 + (u(0.0) - 1) ** 2

    def with_jax(jax, weights, t):
        return loss(jax, weights, t, jax.numpy)

    start = [DRAWS.normal(0, 0.3, shape) for shape in [16, 16, (16, 16), 16, 16]]
    samples = DRAWS.uniform(0, 3, 400).tolist()
    title = "a physics-informed loss with a nested `grad`"
    return Task(title, start, samples, 2000, on_arrays(loss), with_torch, with_jax)


def cnn():
    """Eight 3 × 3 kernels, ReLU, pooling and a linear layer, on scikit-learn's 8 × 8 digits."""
    from sklearn.datasets import load_digits

    def loss(library, weights, sample):
        (K, b, W, c), (image, digit) = weights, sample
        pooled = nn.max_pool2d(mg.relu(nn.conv2d(image, K, b)), 2)
        return nn.cross_entropy(W @ pooled.ravel() + c, digit)

    def with_torch(torch, weights, rows):
        (K, b, W, c), F = weights, torch.nn.functional
        pooled = F.max_pool2d(F.conv2d(rows[:, :-1].reshape(-1, 1, 8, 8), K, b).relu_(), 2)
        return F.cross_entropy(F.linear(pooled.flatten(1), W, c), rows[:, -1].long())

    def with_jax(jax, weights, rows):
        """Patches and a product are several times quicker than `lax.conv` in float64."""
        (K, b, W, c), jnp = weights, jax.numpy
        places = np.lib.stride_tricks.sliding_window_view(np.arange(64).reshape(8, 8), (3, 3))
        by_window = places.reshape(3, 2, 3, 2, 9).transpose(1, 3, 0, 2, 4).reshape(4, 9, 9)
        maps = rows[:, by_window] @ K.reshape(8, 9).T + b
        pooled = jax.nn.relu(maps.max(1)).transpose(0, 2, 1).reshape(-1, 72)
        logs = jax.nn.log_softmax(pooled @ W.T + c)
        return -jnp.take_along_axis(logs, rows[:, -1:].astype(int), 1).mean()

    X, y = (part[:1792] for part in load_digits(return_X_y=True))
    samples = list(zip(X.reshape(-1, 1, 8, 8) / 16, y.tolist()))
    start = [DRAWS.normal(0, 0.2, shape) for shape in [(8, 1, 3, 3), 8, (10, 72), 10]]
    title, table = "a CNN on 8 × 8 digits, batch 32", np.column_stack([X / 16, y])
    return Task(title, start, samples, 1000, on_arrays(loss), with_torch, with_jax, table, 32)


def race_steps(task):
    """A steady step is the difference between a long run and one of an epoch."""
    in_jax = jax_trainer(task)
    losses = [train_ours(task, 1, True), train_ours(task, 1, False), train_torch(task), in_jax(1)]
    np.testing.assert_allclose(losses, losses[0], rtol=1e-6)
    runs = {
        "microgrid": lambda: train_ours(task, task.epochs + 1),
        "first epoch": lambda: train_ours(task, 1, jit=True),
        "PyTorch": lambda: train_torch(task),
        "JAX": lambda: in_jax(task.epochs // 5),
    }
    times = best_times(runs, rounds=3)
    times["microgrid"] = (times["microgrid"] - times.pop("first epoch")) / task.epochs
    times["JAX"] /= task.epochs // 5
    times = {name: seconds / task.steps for name, seconds in times.items()}
    report_race(f"A steady step of {task.title}", times, {"JAX": 2.5})


def race_without_llvmlite():
    task = gpt()
    loss, params = task.ours(task.start)
    optimizer = optim.Adam(params, LR)

    def on_the_engine():
        for sample in task.samples[: len(WORDS)]:
            optimizer.zero_grad()
            loss(sample).backward()
            optimizer.step()

    runs = {n: lambda n=n: train_ours(task, n, jit=False) for n in (1, 5)}
    times = best_times({**runs, "engine": on_the_engine}, rounds=3)
    ours = (times[5] - times[1]) / (4 * task.steps)
    times = {"microgrid": ours, "the engine": times["engine"] / len(WORDS)}
    report_race("A steady step of the GPT without llvmlite", times, {"the engine": 20})


def cold(train, make_task, epochs):
    """Seconds for a first run, after the imports."""
    task = make_task()
    if train is train_torch:
        import torch

        torch.optim.Adam([torch.zeros(1)])  # its first use imports more of PyTorch
    start = time.perf_counter()
    train(task, epochs)
    return time.perf_counter() - start


def cold_lean(steps=48):
    """It has nothing to warm up, so a few steps are timed and scaled."""
    sys.setrecursionlimit(100_000)
    model, start = OpByOp(mg.examples.GPT(), lean.Value), time.perf_counter()
    for word in itertools.islice(itertools.cycle(WORDS), steps):
        model.step(word)
    return (time.perf_counter() - start) * 1000 / steps


def best_cold(*call):
    return min(in_clean_process(*call) for _ in range(3))


def race_cold():
    ours = best_cold(cold, train_ours, functools.partial(gpt, copies=125), 1)
    times = {"microgrid": ours, "lean": best_cold(cold_lean)}
    report_race("1,000 steps of the GPT from a cold start", times, {"lean": 20})
    seconds = best_cold(cold, train_ours, functools.partial(rnn, count=1000), 1)
    report("1,000 steps of the RNN from a cold start", duration(seconds), "1 s", seconds <= 1)
    trainers = {"microgrid": train_ours, "PyTorch": train_torch}
    times = {name: best_cold(cold, train, cnn, 10) for name, train in trainers.items()}
    report_race("Ten epochs of the CNN from a cold start", times, {"PyTorch": 2})


def main():
    heading("Training on a tape")
    race_cold()
    race_without_llvmlite()
    for task in (gpt(), rnn(), physics(), cnn()):
        race_steps(task)


if __name__ == "__main__":
    main()
