"""What made the files beside this one. Run it on commit a118cf7, and on no other.

The links are made by the playground's own link.js, so this needs Node.
"""

import json
import pickle
import subprocess
from pathlib import Path

import microgrid as mg
from microgrid import nn, optim

HERE = Path(__file__).parent
WORDS = ["mia", "eva", "emma"]
LESSONS = [
    ({"formula": "f = x^2 y", "values": {"x": 3, "y": 5}, "hand": ["x", 0]}, {"step": 2}),
    (
        {"formula": "L = ‖Wx‖^2", "values": {"W": [[1, 2], [3, 4]], "x": [1, -1]}}
        | {"hand": ["W", 2], "fixed": ["x"], "lr": "0.05", "view": "solution"},
        {},
    ),
    (
        {"formula": r"y = \frac{a}{1 + b}", "values": {"a": "pi", "b": 1}, "hand": ["b", 0]}
        | {"mode": "forward"},
        {"step": 0, "practising": True},
    ),
]


def dump(name, thing):
    (HERE / f"{name}.pickle").write_bytes(pickle.dumps(thing))


@mg.gate
def squash(v):
    return v / (1 + (v * v).sum())


def recorded():
    W, h0, b = mg.variables(W=[[0.5, -0.5], [1, 0.5]], h0=[0.5, 0.25], b=0.1)
    layer = nn.Layer(2, 3, "tanh", seed=0)
    with mg.record():
        h = h0
        for x in (1.0, -1.0):
            h = mg.tanh(W @ h + b * x)
        s = squash(h)
        L = nn.cross_entropy(layer(s), 1)
    L.backward()
    dump("recorded", {"W": W, "h0": h0, "b": b, "layer": layer, "L": L})
    return {"L": L.data, "W": W.grad.tolist(), "h0": h0.grad.tolist(), "b": b.grad}


def gpt():
    model = mg.examples.GPT(width=4, heads=2, context=6)
    optimizer, samples = optim.Adam(model.parameters(), lr=0.01), list(map(model.tokens, WORDS))
    history = nn.train(model.loss, samples, optimizer, epochs=2, seed=0)
    dump("gpt", {"model": model, "optimizer": optimizer, "history": history})
    facts = {"loss": model.loss("ava").data, "history": history.loss}
    nn.train(model.loss, samples, optimizer, epochs=2, seed=1)
    return facts | {"later": [p.data for p in model.parameters()]}


def network():
    model = nn.MLP(2, [3, 2], "prelu", seed=0)
    nn.fit(model, [[0, 1], [1, 0]], ["a", "b"], epochs=3, seed=0)
    scores = model([0.5, -1])  # so that its neurons hold their latest weights
    dump("network", {"model": model, "compiled": mg.compile(mg.tanh)})
    return [s.data for s in scores]


def links():
    module = (Path(mg.__file__).parent / "playground/web/link.js").read_text("utf-8")
    script = f"{module}\nfor (const [parts, place] of {json.dumps(LESSONS)})"
    script += " console.log(toLink(lesson(parts), place));"
    command = ["node", "--input-type=module"]
    return subprocess.check_output(command, input=script, encoding="utf-8").split()


if __name__ == "__main__":
    exam = mg.sheet([mg.problem("σ(wx + b)", lr=0.1)], title="Quiz", variants=1, seed=7)
    exam.save(HERE / "sheet", practice=True)
    facts = {"recorded": recorded(), "gpt": gpt(), "network": network(), "links": links()}
    (HERE / "facts.json").write_text(json.dumps(facts) + "\n")
