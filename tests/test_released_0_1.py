"""What 0.1.0 saved opens whole. `data/0.1.0/save.py` made the files, and noted `facts.json`."""

import copy
import json
import math
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import microgrid as mg
from microgrid import nn

RELEASED = Path(__file__).parent / "data" / "0.1.0"
FACTS = json.loads((RELEASED / "facts.json").read_text("utf-8"))
each_optimizer = pytest.mark.parametrize("name", ["SGD", "AdaGrad", "RMSProp", "Adam"])


def unpickled(name):
    return pickle.loads((RELEASED / f"{name}.pickle").read_bytes())


def repickled(thing):
    return pickle.loads(pickle.dumps(thing))


def numbers(model):
    return [p.data for p in model.parameters()]


@pytest.mark.parametrize("again", [lambda thing: thing, repickled, copy.deepcopy])
def test_a_graph_with_a_gate(again):
    mg.define_op("cube", lambda x: x**3, lambda y, x: (3 * x**2,))
    w, x, b, s, f = again(unpickled("graph")).values()
    sigma = 1 / (1 + math.exp(-0.5))
    slope = sigma * (1 - sigma)
    by_z = 3 * sigma**2 * slope
    expected = np.array([-by_z + 0.75, 2.5 * by_z + 0.1, by_z - 0.5])
    assert [node.label for node in (w, x, b, s, f)] == list("wxbsf")
    assert (f.data, s.op.name, *s.local_grads) == pytest.approx((sigma**3 - 0.6, "logistic", slope))
    assert [w.grad, x.grad, b.grad] == pytest.approx(expected)
    (2 * f).backward()
    assert [w.grad, x.grad, b.grad] == pytest.approx(3 * expected)
    assert "logistic" in mg.draw(f).dot.source
    assert "logistic" in mg.explain(f).text


@each_optimizer
def test_a_trained_network(name):
    model, _, loss = unpickled(name).values()
    facts = FACTS[name]
    assert (numbers(model), model.history.loss) == (facts["weights"], facts["history"])
    assert [p.grad for p in model.parameters()] == facts["grads"]
    assert model.classes == ("differ", "same")
    assert model.layers[1].neurons[0].w[0] is model.layers[0].neurons[0].w[0]
    assert nn.cross_entropy(model(FACTS["X"][0]), 1).data == pytest.approx(facts["loss"])
    model.zero_grad()
    loss.backward()
    assert [p.grad for p in model.parameters()] == pytest.approx(facts["grads"])


def test_a_networks_graph_still_shows_its_neurons():
    model, _, loss = unpickled("Adam").values()
    for root in (loss, repickled(loss), nn.cross_entropy(model(FACTS["X"][0]), 1)):
        solution = mg.explain(root, detail="neurons").text
        assert all(word in solution for word in ("δ¹₂", "δ²₁", "PReLU", "γ¹₀"))


@each_optimizer
@pytest.mark.parametrize("again", [lambda thing: thing, repickled])
def test_an_optimizer_goes_on_where_it_stopped(name, again):
    model, optimizer, _ = again(unpickled(name)).values()
    nn.fit(model, FACTS["X"], FACTS["labels"], optimizer=optimizer, epochs=10, batch_size=None)
    assert numbers(model) == pytest.approx(FACTS[name]["later"], rel=1e-9)


def test_perceptrons():
    corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    unit, xor = unpickled("perceptrons").values()
    assert unit.classify(corners).tolist() == ["no", "no", "no", "yes"]
    assert [xor(corner).data for corner in corners] == [-1, 1, 1, -1]


@pytest.mark.parametrize("name", ["classes", "threshold", "own"])
def test_saved_models(name):
    model = nn.MLP.load(RELEASED / f"{name}.json", {"wave": lambda z: mg.sin(3 * z)})
    rows = FACTS["X"]
    if name == "classes":
        rows = pd.DataFrame(rows, columns=["height", "weight"])[["weight", "height"]]
    np.testing.assert_allclose(model.predict(rows), FACTS[name]["outputs"], rtol=1e-12)
    assert (model.classify(rows).tolist() if model.classes else None) == FACTS[name]["labels"]
