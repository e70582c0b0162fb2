"""The engine against micrograd, a leaner Value and PyTorch, on scalars.

Each engine runs each workload in a process of its own, so none is imported at the top of this file.
`python benchmarks/engine.py 3` takes its ranges over three runs in place of one.
"""

import importlib
import math
import random
import resource
import subprocess
import sys
import tracemalloc
from functools import partial

from harness import duration, heading, in_clean_process, mean_time, report, span

STRETCH = 2  # seconds
MODULES = {  # of each engine's Value, and of its MLP
    "microgrid": ("microgrid", "microgrid.nn"),
    "micrograd": ("micrograd.engine", "micrograd.nn"),
    "lean": ("lean", "lean"),
}


def leaf_maker(engine):
    if engine == "PyTorch":
        import torch

        return partial(torch.tensor, dtype=torch.float64, requires_grad=True)
    return importlib.import_module(MODULES[engine][0]).Value


# Expressions of about twenty ops, of the kinds that micrograd has


def mixed(a, b, c):
    d = a * b + c**2
    e = (d - a).relu() + 3 * b
    f = e * d / (a * a + 1)
    g = (f + c).relu() - d * 0.5
    return g * e + (2 - f) / a


def rational(a, b, c):
    top = ((2 * a - b) * a + c) * a - 4 * b * c
    bottom = 1 + a * a + b * b + c * c
    return top / bottom - (a - c) / 3


def two_neurons(a, b, c):
    first = (a * 0.8 - b * 1.2 + c).relu()
    second = (b * 0.5 + a * 0.9 - c).relu()
    error = first * b + second * c - 1
    return error * error / 2 + 0.01 * (a * a + b * b)


# Chains of about `ops` ops


def swing(k, damping, x, v):
    """One time step of a damped spring: seven ops."""
    v = v - (k * x + damping * v) * 0.001
    return x + v * 0.001, v


def spring(k, damping, x, ops=9_000):
    damping = damping * damping
    v = 0.0
    for _ in range(ops // 7):
        x, v = swing(k, damping, x, v)
    return x


def growth(rate, start, x, ops=9_000):
    x = x + start * start
    for _ in range(ops // 5):
        x = x + rate * x * (1 - x) * 0.001
    return x


def recurrence(w, b, h, ops=9_000):
    w = w * 0.6
    for _ in range(ops // 3):
        h = (h * w - b).relu()
    return h


def both_passes(function, engine):
    """Work that gives a function's value and one of its slopes."""
    leaf = leaf_maker(engine)

    def work():
        a = leaf(1.5)
        output = function(a, leaf(-0.7), leaf(0.3))
        output.backward()
        return output.data, a.grad

    return work


# Steps of training


def moon(draw):
    angle, side = draw.uniform(0, math.pi), draw.choice([-1, 1])
    point = 0.5 + side * (0.5 - math.cos(angle)), 0.25 + side * (0.25 - math.sin(angle))
    return [x + draw.gauss(0, 0.1) for x in point], side


def in_ball(draw, dimensions):
    point = [draw.gauss(0, 1) for _ in range(dimensions)]
    return point, 1 if math.hypot(*point) ** 2 < dimensions else -1


def training_step(sample, count, widths, engine):
    """Hinge loss with L2, and an update, as in micrograd's demo."""
    leaf, draw = leaf_maker(engine), random.Random(0)
    samples = [sample(draw) for _ in range(count)]
    model = importlib.import_module(MODULES[engine][1]).MLP(len(samples[0][0]), widths)
    for p in model.parameters():
        p.data = draw.uniform(-1, 1)

    def work():
        losses = [(1 + -label * model(list(map(leaf, x)))).relu() for x, label in samples]
        loss = sum(losses) * (1 / len(losses)) + 1e-4 * sum(p * p for p in model.parameters())
        model.zero_grad()
        loss.backward()
        for p in model.parameters():
            p.data -= 0.01 * p.grad
        return loss.data, model.parameters()[0].grad

    return work


EXPRESSIONS = [partial(both_passes, function) for function in (mixed, rational, two_neurons)]
CHAINS = [partial(both_passes, function) for function in (spring, growth, recurrence)]
STEPS = [
    partial(training_step, moon, 100, [16, 16, 1]),
    partial(training_step, partial(in_ball, dimensions=2), 40, [24, 24, 1]),
    partial(training_step, partial(in_ball, dimensions=10), 60, [20, 12, 1]),
]


def measure(workload, engine):
    """What the work gives at first, and then its time."""
    sys.setrecursionlimit(100_000)
    work = workload(engine)
    return list(map(float, work())), mean_time(work, STRETCH)


def race(title, workloads, peers, target):
    """`target` is the least ratio to micrograd on any workload."""
    times, ratios = [], {peer: [] for peer in peers}
    for workload in workloads:
        expected, ours = in_clean_process(measure, workload, "microgrid")
        times.append(ours)
        for peer in peers:
            results, theirs = in_clean_process(measure, workload, peer)
            assert all(map(math.isclose, results, expected)), (peer, results, expected)
            ratios[peer].append(theirs / ours)
    measured = f"{span(times, duration)}; " + ", ".join(f"{p} {span(ratios[p])}" for p in peers)
    report(title, measured, f"{target}× micrograd", min(ratios["micrograd"]) >= target)


def time_an_op(chain, ops):
    return mean_time(both_passes(partial(chain, ops=ops), "microgrid"), STRETCH / 2) / ops


def bytes_an_op(engine, ops=9_000):
    leaves = list(map(leaf_maker(engine), (1.5, -0.7, 0.3)))
    tracemalloc.start()
    graph = spring(*leaves, ops)
    size = tracemalloc.get_traced_memory()[0]
    del graph
    return size / ops


def import_time(module):
    """Processor seconds. -E lets Python keep its bytecode, as an installed package has it."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-E", "-c", f"import {module}"], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(runs=1):
    heading("Engine")
    peers = ["micrograd", "lean"]
    race("20 ops, forward and backward", EXPRESSIONS * runs, [*peers, "PyTorch"], 3)
    race("A chain of 9,000 ops", CHAINS * runs, [*peers, "PyTorch"], 6)
    race("A step of training an MLP", STEPS * runs, peers, 40)

    for chain in (recurrence, growth, spring):
        ratios = [
            in_clean_process(time_an_op, chain, 900_000) / in_clean_process(time_an_op, chain, 9000)
            for _ in range(runs)
        ]
        title = f"An op among 900,000 over one among 9,000: {chain.__name__}"
        report(title, span(ratios), "within 3×", max(ratios) <= 3)

    ours, theirs, lean = (in_clean_process(bytes_an_op, engine) for engine in MODULES)
    measured = f"{ours:.0f} B; micrograd {theirs / ours:.2g}×, lean {lean / ours:.2g}×"
    report("Memory for each op of the spring", measured, "4× micrograd", theirs >= 4 * ours)

    rounds = [(import_time("microgrid"), import_time("numpy")) for _ in range(9)]
    ours, theirs = map(min, zip(*rounds))
    measured = f"{duration(ours)}; NumPy {duration(theirs)}"
    report("`import microgrid`", measured, "within 50 ms", ours - theirs <= 0.05)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
