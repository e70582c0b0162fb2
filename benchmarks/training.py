"""`nn.fit` against PyTorch, scikit-learn and JAX: same network, batches, Adam and float64.

PyTorch uses its fused Adam, which is faster than its default one.
"""

import json
import math
import subprocess
import sys
import time
import tracemalloc
import warnings

import numpy as np
from harness import best_times, duration, heading, report, report_race, timed

import microgrid as mg
from microgrid import nn, optim

SMALL = [([2, 16, 16, 2], 100), ([2, 16, 16, 2], 1), ([64, 32, 10], 32)]
# Sizes, batch, steps of a short run, steps of one that `fit` compiles for, and the targets.
STEADY = [
    ([2, 16, 16, 2], 1, 1000, 40_000, {"JAX": 2}),
    ([2, 16, 16, 2], 100, 1000, 20_000, {"JAX": 1.2}),
    ([64, 32, 10], 32, 1000, 20_000, {"JAX": 1, "PyTorch": 1.2}),
    ([784, 128, 10], 64, 200, 2000, {"JAX": 1, "PyTorch": 1.2}),
    ([1024, 96, 10], 100, 200, 2000, {"JAX": 1, "PyTorch": 1.2}),
    ([3072, 100, 10], 128, 100, 700, {"JAX": 1, "PyTorch": 1.2}),
]
BATCHES = 20  # in an epoch


class Problem:
    """Random samples with labels that can be learnt, and the weights that everyone starts from."""

    def __init__(self, sizes, batch, steps, batches=BATCHES):
        draws = np.random.default_rng(0)
        self.sizes, self.batch, self.steps, self.epochs = sizes, batch, steps, steps // batches
        self.X = draws.normal(size=(batches * batch, sizes[0]))
        self.y = (self.X @ draws.normal(size=(sizes[0], sizes[-1]))).argmax(axis=1)
        self.title = f"{'-'.join(map(str, sizes))}, batch {batch}"
        lines = [nn.separating_lines(layer) for layer in self.model().layers]
        self.start = [(line[:, :-1].copy(), line[:, -1].copy()) for line in lines]

    def model(self):
        return nn.MLP(self.sizes[0], self.sizes[1:], seed=0)

    def orders(self):
        """The shuffles that `fit` makes with seed 0."""
        draws = np.random.default_rng(0)
        return (draws.permutation(len(self.y)) for _ in range(self.epochs))


# Each contender gives a function that trains for `steps` and returns the last epoch's mean loss.


def with_microgrid(problem, jit=None):
    model = problem.model()
    options = {"epochs": problem.epochs, "batch_size": problem.batch, "jit": jit}
    return lambda: nn.fit(model, problem.X, problem.y, seed=0, progress=False, **options).loss[-1]


def with_torch(problem):
    import torch
    from torch.nn.functional import cross_entropy, linear

    layers = [[torch.tensor(x, requires_grad=True) for x in layer] for layer in problem.start]
    X, y = torch.tensor(problem.X), torch.tensor(problem.y)
    torch.optim.Adam(layers[0])  # its first use imports more of PyTorch

    def train():
        optimizer = torch.optim.Adam([x for layer in layers for x in layer], fused=True)
        for order in problem.orders():
            losses = []
            for rows in torch.from_numpy(order).split(problem.batch):
                a = X.index_select(0, rows)
                for W, b in layers[:-1]:
                    a = linear(a, W, b).relu_()
                loss = cross_entropy(linear(a, *layers[-1]), y.index_select(0, rows))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
        return np.mean(losses)

    return train


def with_sklearn(problem):
    """It draws its own weights and shuffles, and has one output for two classes."""
    from sklearn.neural_network import MLPClassifier

    options = {"batch_size": problem.batch, "max_iter": problem.epochs, "random_state": 0}
    model = MLPClassifier(problem.sizes[1:-1], alpha=0, n_iter_no_change=10**6, **options)
    return lambda: model.fit(problem.X, problem.y).loss_


def with_jax(problem):
    """An epoch is one compiled `scan`, which is JAX at its fastest."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    X, y = jnp.asarray(problem.X), jnp.asarray(problem.y)

    def loss(layers, a, labels):
        for W, b in layers[:-1]:
            a = jax.nn.relu(a @ W.T + b)
        W, b = layers[-1]
        return -jnp.take_along_axis(jax.nn.log_softmax(a @ W.T + b), labels[:, None], 1).mean()

    @jax.jit
    def epoch(state, batches, X, y):
        def step(state, rows):
            layers, m, v, t = state
            value, grads = jax.value_and_grad(loss)(layers, X[rows], y[rows])
            m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
            v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)

            def move(x, m, v):
                return x - 0.001 * m / (1 - 0.9**t) / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8)

            return (jax.tree.map(move, layers, m, v), m, v, t + 1), value

        return jax.lax.scan(step, state, batches)

    def train():
        zeros = jax.tree.map(np.zeros_like, problem.start)
        state = problem.start, zeros, zeros, np.float64(1)
        for order in problem.orders():
            state, losses = epoch(state, order.reshape(-1, problem.batch), X, y)
        return np.asarray(losses).mean()

    return train


CONTENDERS = {
    "microgrid": with_microgrid,
    "NumPy alone": lambda problem: with_microgrid(problem, jit=False),
    "PyTorch": with_torch,
    "scikit-learn": with_sklearn,
    "JAX": with_jax,
}


def race_steps(sizes, batch, short, long, targets):
    """`fit` is timed with its default options, its setting up and recording included."""
    problem = Problem(sizes, batch, short)
    losses = [CONTENDERS[name](problem)() for name in ("NumPy alone", "PyTorch", "JAX")]
    losses.append(with_microgrid(problem, jit=True)())
    assert all(math.isclose(x, losses[0], rel_tol=1e-5) for x in losses), losses
    steps = {name: long if name in ("microgrid", "JAX") else short for name in CONTENDERS}
    runs = {name: CONTENDERS[name](Problem(sizes, batch, steps[name])) for name in CONTENDERS}
    times = {name: t / steps[name] for name, t in best_times(runs, rounds=2).items()}
    report_race(f"A step on {problem.title}", times, targets)


def cold_run(name, sizes, batch, steps):
    """In a new process, after the imports."""
    run = CONTENDERS[name](Problem(sizes, batch, steps))
    start = time.perf_counter()
    loss = run()
    print(json.dumps([time.perf_counter() - start, float(loss)]))


def race_cold(sizes, batch, steps, peer, ratio):
    results = {}
    for name in ("microgrid", peer):
        command = [sys.executable, __file__, json.dumps([name, sizes, batch, steps])]
        runs = (subprocess.run(command, check=True, capture_output=True) for _ in range(2))
        results[name] = min(json.loads(run.stdout) for run in runs)
    assert math.isclose(results["microgrid"][1], results[peer][1], rel_tol=1e-5), results
    times = {name: seconds for name, (seconds, _) in results.items()}
    title = f"{steps:,} steps from cold on {Problem(sizes, batch, 0).title}"
    report_race(title, times, [peer], ratio)


def trajectories():
    import torch

    def valley(x, y):
        return (1 - x) ** 2 + 10 * (y - x * x) ** 2

    pairs = [
        (optim.SGD, torch.optim.SGD, {}),
        (optim.SGD, torch.optim.SGD, {"momentum": 0.9}),
        (optim.AdaGrad, torch.optim.Adagrad, {}),
        (optim.RMSProp, torch.optim.RMSprop, {}),
        (optim.Adam, torch.optim.Adam, {}),
    ]
    gap = 0.0
    for our_rule, their_rule, settings in pairs:
        ours = mg.variables(x=-1.0, y=1.5)
        theirs = [torch.tensor(x.data, dtype=torch.float64, requires_grad=True) for x in ours]
        for rule, point in ((our_rule, ours), (their_rule, theirs)):
            optimizer = rule(point, lr=0.002, **settings)
            for _ in range(200):
                optimizer.zero_grad()
                valley(*point).backward()
                optimizer.step()
        gap = max(gap, *(abs(a.item() - b.item()) for a, b in zip(ours, theirs)))
    report("200 steps of each optimizer", f"{gap:.1e} from torch.optim", "1e-10", gap <= 1e-10)


def digits():
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    X, y = load_digits(return_X_y=True)
    scores = []
    for seed in range(5):
        seen, unseen, labels, answers = train_test_split(X / 16, y, random_state=seed)
        model = nn.MLP(64, [32, 10], seed=seed)
        nn.fit(model, seen, labels, epochs=100, batch_size=32, seed=seed, progress=False)
        peer = MLPClassifier([32], alpha=0, batch_size=32, max_iter=100, random_state=seed)
        guesses = model.classify(unseen), peer.fit(seen, labels).predict(unseen)
        scores.append([np.mean(guess == answers) for guess in guesses])
    ours, theirs = np.mean(scores, axis=0)
    measured = f"{ours:.1%}; MLPClassifier {theirs:.1%}"
    report("Held-out digits, mean of 5 splits", measured, "within 1 point", ours >= theirs - 0.01)


def building():
    def build():
        return nn.MLP(3072, [100, 10])

    seconds = min(timed(build) for _ in range(3))
    tracemalloc.start()
    build()
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    measured, met = f"{duration(seconds)}, {megabytes:.0f} MB", seconds <= 0.5 and megabytes <= 100
    report("Building the 3072-100-10 MLP", measured, "0.5 s and 100 MB", met)


def main():
    warnings.filterwarnings("ignore", "Stochastic Optimizer: Maximum iterations")
    heading("Training")
    building()
    trajectories()
    digits()
    for row in STEADY:
        race_steps(*row)
    for sizes, batch in SMALL:
        race_cold(sizes, batch, 1000, "JAX", 3)
    for steps in (1000, 2000, 8000):
        race_cold([1024, 96, 10], 100, steps, "PyTorch", 1.2)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        cold_run(*json.loads(sys.argv[1]))
    else:
        main()
