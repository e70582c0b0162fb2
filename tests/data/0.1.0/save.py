"""What made the files beside this one. Run it on commit 37fdbd0, and on no other."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import microgrid as mg
from microgrid import nn, optim

HERE = Path(__file__).parent
X = np.random.default_rng(0).normal(size=(24, 2))
LABELS = np.where(X[:, 0] * X[:, 1] > 0, "same", "differ")


def dump(name, thing):
    (HERE / f"{name}.pickle").write_bytes(pickle.dumps(thing))


def numbers(model):
    return [p.data for p in model.parameters()]


def graph():
    cube = mg.define_op("cube", lambda x: x**3, lambda y, x: (3 * x**2,))

    @mg.gate
    def logistic(z):
        return 1 / (1 + mg.exp(-z))

    w, x, b = mg.variables(w=2, x=-1, b=3)
    s = logistic(mg.dot([w, 0.5], [x, x], b).named("z")).named("s")
    f = mg.sum([cube(s), mg.where(x < 0, mg.leaky_relu(x), w), 1 - b / w]).named("f")
    f.backward()
    dump("graph", {"w": w, "x": x, "b": b, "s": s, "f": f})


def trained(kind, **settings):
    """A network and its optimizer in mid-run, and where ten more epochs take them."""
    model = nn.MLP(2, [3, 2], activation="prelu", seed=0)
    model.layers[1].neurons[0].w[0] = model.layers[0].neurons[0].w[0]
    optimizer = kind(model.parameters(), lr=0.05, **settings)
    nn.fit(model, X, LABELS, optimizer=optimizer, epochs=5, batch_size=None)
    loss = nn.cross_entropy(model(X[0]), 1).named("L")
    loss.backward()
    dump(kind.__name__, {"model": model, "optimizer": optimizer, "loss": loss})
    facts = {"weights": numbers(model), "grads": [p.grad for p in model.parameters()]}
    facts |= {"loss": loss.data, "history": model.history.loss}
    nn.fit(model, X, LABELS, optimizer=optimizer, epochs=10, batch_size=None)
    return facts | {"later": numbers(model)}


def saved(name, model, rows, y, **options):
    nn.fit(model, rows, y, epochs=30, seed=0, **options)
    model.save(HERE / f"{name}.json")
    labels = model.classify(rows).tolist() if model.classes else None
    return {"outputs": model.predict(rows).tolist(), "labels": labels}


def wave(z):
    return mg.sin(3 * z)


if __name__ == "__main__":
    graph()
    unit = nn.Perceptron(2)
    unit.fit([[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "no", "no", "yes"])
    dump("perceptrons", {"and": unit, "xor": nn.xor_network()})
    frame = pd.DataFrame(X, columns=["height", "weight"])
    facts = {
        "X": X.tolist(),
        "labels": LABELS.tolist(),
        "SGD": trained(optim.SGD, momentum=0.9),
        "AdaGrad": trained(optim.AdaGrad),
        "RMSProp": trained(optim.RMSProp),
        "Adam": trained(optim.Adam, betas=(0.8, 0.99)),
        "classes": saved("classes", nn.MLP(2, [4, 2], "tanh", seed=1), frame, LABELS),
        "threshold": saved("threshold", nn.MLP(2, [4, 1], seed=2), X, LABELS, loss="hinge"),
        "own": saved("own", nn.MLP(2, [4, 1], wave, seed=3), X, X[:, 0], loss="squared_error"),
    }
    (HERE / "facts.json").write_text(json.dumps(facts) + "\n")
