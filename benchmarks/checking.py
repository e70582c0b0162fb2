"""How long `gradcheck` and `parse` take."""

import functools
import itertools
import sys
from pathlib import Path

import numpy as np
import torch
from harness import best_times, duration, heading, report, report_race

import microgrid as mg

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))
import numpy_layers

SEEDS = range(100)


def race_on_network(sizes, samples, activation, target=None):
    """Check every parameter of a network. PyTorch works on whole tensors, as its users would."""
    model = mg.nn.MLP(sizes[0], sizes[1:], activation=activation, seed=0)
    X = np.random.default_rng(0).normal(size=(samples, sizes[0]))
    rows, inputs, squash = X.tolist(), torch.tensor(X), getattr(torch, activation)
    tensors = []
    for layer in model.layers:
        weights = [[w.data for w in neuron.w] for neuron in layer.neurons]
        biases = [neuron.b.data for neuron in layer.neurons]
        tensors += [torch.tensor(x, dtype=float, requires_grad=True) for x in (weights, biases)]

    def loss():
        return mg.sum((model(x) - 1) ** 2 for x in rows)

    def torch_loss(*tensors):
        a = inputs
        for i in range(0, len(tensors), 2):
            a = torch.nn.functional.linear(squash(a) if i else a, *tensors[i : i + 2])
        return ((a - 1) ** 2).sum()

    assert np.isclose(loss().data, torch_loss(*tensors).item())
    contenders = {
        "microgrid": lambda: mg.gradcheck(loss, wrt=model.parameters()),
        "PyTorch": lambda: torch.autograd.gradcheck(torch_loss, tensors),
    }
    name = f"gradcheck, {'-'.join(map(str, sizes))} {activation}, {samples} sample(s)"
    report_race(name, best_times(contenders, rounds=5), ["PyTorch"], target)


def race_on_affine():
    draws = np.random.default_rng(0)
    arrays = [draws.normal(size=shape) for shape in ((64, 100), (100, 50), 50)]
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]

    def ours(backward):
        return mg.gradcheck(numpy_layers.affine, arrays, backward, raise_exception=False)

    def theirs(**options):
        assert torch.autograd.gradcheck(lambda x, w, b: torch.addmm(b, x, w), tensors, **options)

    def one_wrong(dout, cache):
        dx, dw, db = numpy_layers.affine_backward(dout, cache)
        dw[17, 3] *= 1.01
        return dx, dw, db

    assert ours(numpy_layers.affine_backward)
    assert [row.entries for row in ours(one_wrong).rows] == [(), ((17, 3),), ()]
    peers = {"PyTorch": theirs, "its fast mode": lambda: theirs(fast_mode=True)}
    contenders = {
        "microgrid": lambda: ours(numpy_layers.affine_backward),
        "one wrong": lambda: ours(one_wrong),
    }
    times = best_times(contenders | peers, rounds=3)
    finding = times.pop("one wrong")
    report_race("gradcheck with backward, 64 × 100 by 100 × 50 affine", times, ["PyTorch"], 100)
    times = {"microgrid": finding, "PyTorch": times["PyTorch"]}
    report_race("The same, finding the one entry that is 1% off", times, ["PyTorch"], 100)


def count_false_alarms():
    cases = list(itertools.product(numpy_layers.LAYERS, SEEDS, (np.float64, np.float32)))
    alarms = sum(not numpy_layers.check(*case) for case in cases)
    work = f"8 correct NumPy layers, float64 and float32, {len(SEEDS)} seeds"
    report(work, f"{alarms} false alarms in {len(cases):,}", "none", alarms == 0)


def count_causes(bugs, kind):
    tally = numpy_layers.tally(bugs, SEEDS)
    named, wrong = tally["its cause"] / tally.total(), tally["a wrong cause"]
    report(
        f"{len(bugs)} {kind}, likewise",
        f"{tally['missed']} missed in {tally.total():,}; {named:.0%} given their cause; "
        f"{wrong} a wrong one",
        "all caught; 80%; none",
        not tally["missed"] and named >= 0.8 and not wrong,
    )


def race_on_formula():
    def f(m, w, x, b):
        return m.log(1 + m.exp(w * x + b)) * m.tanh(x) + w**2

    point = [0.7, -1.3, 0.2]
    tensors = [torch.tensor(x, dtype=float, requires_grad=True) for x in point]
    contenders = {
        "microgrid": lambda: mg.gradcheck(lambda *xs: f(mg, *xs), point),
        "PyTorch": lambda: torch.autograd.gradcheck(lambda *xs: f(torch, *xs), tensors),
    }
    report_race("gradcheck, a formula of 3 inputs", best_times(contenders, rounds=3))


def rosenbrock(xs):
    return mg.sum(100 * (b - a**2) ** 2 + (1 - a) ** 2 for a, b in itertools.pairwise(xs))


def chain(xs):
    return functools.reduce(lambda h, x: mg.sin(h) + x, xs)


SHAPES = {
    "Rosenbrock": (rosenbrock, lambda count: np.linspace(-2, 2, count)),
    "Rosenbrock at its minimum": (rosenbrock, np.ones),
    "a chain": (chain, lambda count: np.linspace(-2, 2, count)),
    "one dot": (lambda xs: mg.dot(xs, xs[::-1]), lambda count: np.linspace(-2, 2, count)),
    "every input at a kink": (lambda xs: mg.sum(map(abs, xs)), np.zeros),
}


def time_growth(name, fn, point):
    checks = {
        count: functools.partial(mg.gradcheck, fn, [point(count)]) for count in (400, 2000, 10_000)
    }
    times = best_times(checks, rounds=1)
    report(
        f"gradcheck, {name}: 400, 2,000, 10,000 inputs", ", ".join(map(duration, times.values()))
    )


def main():
    torch.set_num_threads(1)  # on tensors this small, more only wait for one another
    heading("Checking and parsing")
    race_on_formula()
    race_on_network([3, 4, 4, 1], 4, "tanh")
    race_on_network([2, 16, 16, 1], 1, "relu")
    race_on_network([2, 16, 16, 1], 10, "relu", target=2)
    race_on_network([10, 40, 40, 1], 10, "tanh", target=2)
    race_on_network([3, 4, 4, 1], 10, "tanh", target=2)
    race_on_affine()
    count_false_alarms()
    count_causes(numpy_layers.BUGS, "bugs planted in them")
    count_causes(numpy_layers.FURTHER_BUGS, "further bugs, not tuned to")
    for name, (fn, point) in SHAPES.items():
        time_growth(name, fn, point)
    for count in (1, 1000, 10_000):
        text = "h = tanh(h*w + b); " * count
        times = best_times({"microgrid": lambda text=text: mg.parse(text)}, rounds=2)
        report(f"parse, {count:,} statement(s)", duration(times["microgrid"]))


if __name__ == "__main__":
    main()
