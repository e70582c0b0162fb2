"""The engine against micrograd and PyTorch on scalars."""

import math
import subprocess
import sys
import tracemalloc

import micrograd.engine
import micrograd.nn
import numpy as np
from harness import best_times, duration, heading, report, report_race, timed
from sklearn.datasets import make_moons

import microgrid as mg
from microgrid import nn


def expression(leaf):
    """Twenty ops, of the kinds that micrograd has."""
    a, b, c = leaf(1.5), leaf(-0.7), leaf(0.3)
    d = a * b + c**2
    e = (d - a).relu() + 3 * b
    f = e * d / (a * a + 1)
    g = (f + c).relu() - d * 0.5
    out = g * e + (2 - f) / a
    out.backward()
    return out, a


def swing(k, damping, x, v):
    """One time step of a damped spring: seven ops."""
    v = v - (k * x + damping * v) * 0.001
    return x + v * 0.001, v


def spring(leaf, ops=10_000):
    k, damping, x, v = leaf(4.0), leaf(0.1), leaf(1.0), leaf(0.0)
    for _ in range(ops // 7):
        x, v = swing(k, damping, x, v)
    x.backward()
    return x, k


def moons_step(model, leaf):
    """Hinge loss with L2 on 100 samples and an update, as in micrograd's demo."""
    X, y = make_moons(100, noise=0.1, random_state=0)
    samples = list(zip(X.tolist(), (2 * y - 1).tolist()))

    def step():
        losses = [(1 + -label * model(list(map(leaf, x)))).relu() for x, label in samples]
        loss = sum(losses) * (1 / len(losses)) + 1e-4 * sum(p * p for p in model.parameters())
        model.zero_grad()
        loss.backward()
        for p in model.parameters():
            p.data -= 0.01 * p.grad
        return loss.data

    return step


def race(work, title, ratio):
    import torch  # only now: its objects would slow every collection in the races before

    leaves = {"microgrid": mg.Value, "micrograd": micrograd.engine.Value}
    leaves["PyTorch"] = lambda x: torch.tensor(x, dtype=torch.float64, requires_grad=True)
    slopes = [float(work(leaf)[1].grad) for leaf in leaves.values()]
    assert all(math.isclose(slope, slopes[0], rel_tol=1e-9) for slope in slopes), slopes
    times = best_times({name: lambda leaf=leaf: work(leaf) for name, leaf in leaves.items()})
    report_race(title, times, ["micrograd"], ratio)


def moons():
    ours, theirs = nn.MLP(2, [16, 16, 1], seed=0), micrograd.nn.MLP(2, [16, 16, 1])
    for p, q in zip(ours.parameters(), theirs.parameters(), strict=True):
        q.data = p.data
    steps = {
        "microgrid": moons_step(ours, mg.Value),
        "micrograd": moons_step(theirs, micrograd.engine.Value),
    }
    assert math.isclose(*(step() for step in steps.values()))
    times = best_times(steps, rounds=3, seconds=4)  # long enough to take in full collections
    report_race("One step of the moons loop", times, ["micrograd"], 50)


def bytes_an_op(leaf):
    tracemalloc.start()
    graph = spring(leaf)
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    del graph
    return size / 10_000


def import_time(module):
    return timed(lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True))


def main():
    sys.setrecursionlimit(100_000)
    heading("Engine")
    moons()
    race(expression, "A 20-op expression, forward and backward", 3)
    race(spring, "A spring of 10,000 ops", 10)

    ours, theirs = bytes_an_op(mg.Value), bytes_an_op(micrograd.engine.Value)
    measured = f"{ours:.0f} B; micrograd {theirs:.0f} B ({theirs / ours:.2g}×)"
    report("Memory for each op of the spring", measured, "a quarter", ours <= theirs / 4)

    sizes = (10_000, 1_000_000)
    times = best_times({n: lambda n=n: spring(mg.Value, n) for n in sizes}, rounds=3)
    small, large = (times[n] / n for n in sizes)
    measured = f"{duration(large)}; {duration(small)} in a graph of 10,000"
    report("Each op in a graph of 1,000,000", measured, "within 3×", large <= 3 * small)

    ours, theirs = np.min([[import_time(m) for m in ("microgrid", "numpy")] for _ in range(9)], 0)
    measured = f"{duration(ours)}; NumPy {duration(theirs)}"
    report("`import microgrid`", measured, "within 50 ms", ours - theirs <= 0.05)


if __name__ == "__main__":
    main()
