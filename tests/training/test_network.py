import copy
import math
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

import microgrid as mg
from microgrid import nn
from microgrid.engine import Value
from microgrid.nn import MLP, Layer, Neuron

AT_MINUS_TWO = {
    None: -2,
    "relu": 0,
    "leaky_relu": -0.2,
    "prelu": -0.5,
    "elu": math.exp(-2) - 1,
    "swish": -2 / (1 + math.exp(2)),
    "softplus": math.log(1 + math.exp(-2)),
    "sigmoid": 1 / (1 + math.exp(2)),
    "tanh": math.tanh(-2),
    "sign": -1,
}


def numbers(model):
    return [p.data for p in model.parameters()]


@pytest.mark.parametrize("activation", AT_MINUS_TWO)
def test_a_neuron_applies_its_activation_to_one_dot_node(activation):
    neuron = Neuron(2, activation)
    neuron.w, neuron.b = [Value(2), Value(-3)], Value(-1)
    a = neuron([1, 1])
    z = a.inputs[0] if activation else a
    assert a.data == pytest.approx(AT_MINUS_TWO[activation], abs=1e-15)
    assert z.operands == (*neuron.w, 1, 1, neuron.b)
    assert z.block in a.block.lineage()
    assert (z.block.kind, z.block.name) == ("neuron", activation or "")


@pytest.mark.parametrize("function", [lambda z: z, lambda z: 0, lambda z: z * z])
def test_an_own_activation_always_gives_a_node_of_its_own(function):
    a = Neuron(1, function)([1])
    assert a.op is not mg.ops.dot
    assert (a.block.name, list(a.block.outputs)) == ("f", [a.serial])


def test_prelu_learns_a_slope_for_each_neuron():
    layer = Layer(1, 2, "prelu")
    for neuron, w in zip(layer.neurons, (-3, 5)):
        neuron.w[0].data = w
    mg.sum(layer([1])).backward()
    assert [neuron.slope.grad for neuron in layer.neurons] == [-3, 0]
    assert len(layer.parameters()) == 6


@pytest.mark.parametrize(
    ("given", "name"),
    [("ReLU", "relu"), ("Leaky ReLU", "leaky_relu"), ("linear", None), (mg.tanh, "tanh"),
     (Value.sigmoid, "sigmoid"), (False, None), (True, "relu")],
)  # fmt: skip
def test_ways_to_name_an_activation(given, name):
    assert Neuron(1, given).activation == name


def test_changing_an_activation_takes_effect():
    model = MLP(1, [2, 1], activation="prelu", seed=0)
    model.layers[0].activation = "sigmoid"
    assert len(model.parameters()) == 7
    assert [a.data for a in model.layers[0]([0])] == [0.5, 0.5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Neuron(2)([1]), "2 weight.* 1 input"),
        (lambda: Neuron(2)([1, 2, 3]), "2 weight.* 3 input"),
        (lambda: MLP(2, [3, 1])(np.ones((5, 2))), "one sample.*predict"),
        (lambda: Neuron(2)("ab"), "sequence of numbers"),
        (lambda: Neuron(0), "inputs.* not 0"),
        (lambda: MLP(2, [3, 0, 1]), "layer on 3 input.* not 0"),
        (lambda: MLP(2, [2.5]), "whole number"),
        (lambda: MLP(2, []), "nouts"),
        (lambda: MLP(2, 3), "nouts"),
        (lambda: MLP(2, [1], activation="rleu"), "no activation 'rleu'.*relu"),
        (lambda: MLP(2, [2], output="softmax"), "applies softmax itself"),
        (lambda: Neuron(1, lambda z: [z])([1]), "one Value"),
        (lambda: Neuron(1, seed=0.5), "seed"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_shapes_of_inputs_and_outputs():
    model = MLP(2, (3, 1, 1), activation="tanh", seed=0)
    forms = [[1, 2], (1, 2), np.array([1, 2]), map(Value, [1, 2]), np.array([Value(1), 2])]
    assert len({model(x).data for x in forms}) == 1
    assert [len(Layer(1, 1)(3.0)), len(MLP(1, [2])(Value(3)))] == [1, 2]


def test_seeds():
    assert numbers(MLP(2, [3, 1], seed=0)) == numbers(MLP(2, [3, 1], seed=0))
    assert len({n.w[0].data for layer in MLP(3, [3, 3], seed=0).layers for n in layer.neurons}) == 6
    runs = []
    for seed in (1, 1, 2):
        random.seed(seed)
        runs.append(numbers(MLP(2, [3, 1])))
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize(("activation", "variance"), [("relu", 2 / 200), ("tanh", 2 / 300)])
def test_he_and_xavier(activation, variance):
    lines = nn.separating_lines(Layer(200, 100, activation, seed=0))
    assert lines[:, :-1].var() == pytest.approx(variance, rel=0.05)
    assert not lines[:, -1].any()


def test_reprs():
    assert repr(Layer(2, 3, nonlin=False)) == "Layer(2, 3, activation=None)"
    assert repr(Neuron(2, mg.sin)) == "Neuron(2, activation=sin)"
    assert repr(MLP(2, [3, 1], output="tanh")) == "MLP(2, [3, 1], activation='relu', output='tanh')"


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("activation", [*AT_MINUS_TWO, mg.sin])
def test_a_copy_is_independent_and_keeps_its_ties(clone, activation):
    model = MLP(2, [2, 2], activation, seed=0)
    model.layers[1].neurons[0].w[0] = model.layers[0].neurons[0].w[0]
    twin, loss = clone((model, nn.cross_entropy(model([1, 2]), 0)))
    assert nn.cross_entropy(twin([1, 2]), 0).data == loss.data
    loss.backward()
    assert len(twin.parameters()) == len(model.parameters())
    assert any(p.grad for p in twin.parameters())
    assert not any(p.grad for p in model.parameters())


def test_a_pickle_works_in_a_new_process():
    model = MLP(2, [3, 1], "prelu", seed=0)
    code = (
        "import pickle, sys; model = pickle.load(sys.stdin.buffer)\n"
        "model([1, 2]).backward(); print([p.grad for p in model.parameters()])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(model))
    model([1, 2]).backward()
    assert printed.decode().strip() == str([p.grad for p in model.parameters()])


def test_the_example_of_micrograds_readme():
    """The expression and its three figures are from micrograd, by Andrej Karpathy."""
    a, b = Value(-4.0), Value(2.0)
    c, d = a + b, a * b + b**3
    c += c + 1
    c += 1 + c + (-a)
    d += d * 2 + (b + a).relu()
    d += 3 * d + (b - a).relu()
    f = (c - d) ** 2
    g = f / 2.0
    g += 10.0 / f
    g.backward()
    assert f"{g.data:.4f} {a.grad:.4f} {b.grad:.4f}" == "24.7041 138.8338 645.5773"
    assert Neuron(2, nonlin=False)([a, b]).op.name == "dot"


def test_a_moons_loop_in_micrograds_style():
    X, y = pytest.importorskip("sklearn.datasets").make_moons(100, noise=0.1, random_state=0)
    y = 2 * y - 1
    random.seed(1337)
    model = MLP(2, [16, 16, 1])
    for k in range(100):
        scores = list(map(model, [list(map(Value, row)) for row in X]))
        margins = [(1 + -label * score).relu() for label, score in zip(y, scores)]
        loss = sum(margins) * (1.0 / len(y)) + 1e-4 * sum(p * p for p in model.parameters())
        model.zero_grad()
        loss.backward()
        for p in model.parameters():
            p.data -= (1.0 - 0.9 * k / 100) * p.grad
    assert all((label > 0) == (score.data > 0) for label, score in zip(y, scores))
