"""What 0.2.0 saved opens whole. `data/0.2.0/save.py` made the files, and noted `facts.json`.

Its links are opened in `test_playground_page.py`.
"""

import copy
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import microgrid as mg
from microgrid import nn

RELEASED = Path(__file__).parent / "data" / "0.2.0"
FACTS = json.loads((RELEASED / "facts.json").read_text("utf-8"))
each_copy = pytest.mark.parametrize(
    "again", [lambda x: x, lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy]
)


def unpickled(name):
    return pickle.loads((RELEASED / f"{name}.pickle").read_bytes())


@each_copy
def test_a_recorded_graph_of_arrays_with_a_gate(again):
    W, h0, b, layer, L = again(unpickled("recorded")).values()
    facts = FACTS["recorded"]
    assert (type(W), W.label, h0.label, L.data) == (mg.Array, "W", "h0", facts["L"])
    assert (W.grad.tolist(), h0.grad.tolist(), b.grad) == (facts["W"], facts["h0"], facts["b"])
    L.backward()
    np.testing.assert_allclose(W.grad, 2 * np.array(facts["W"]))
    assert layer.W.grad.any()
    blocks = {(b.kind, b.name) for x in mg.topological_order(L)[:-1] for b in lineage(x)}
    assert {("gate", "squash"), ("array", "matmul"), ("neuron", "tanh")} <= blocks
    assert {"line", "turn", "layer", "loss"} <= {kind for kind, _ in blocks}
    assert len(mg.draw(L, open="squash").scene.boxes) > len(mg.draw(L).scene.boxes)
    assert "∂L/∂W" in mg.explain(L).text


def lineage(node):
    return node.block.lineage() if node.block else ()


@each_copy
def test_the_gpt_and_its_optimizer_go_on_where_they_stopped(again):
    model, optimizer, history = again(unpickled("gpt")).values()
    facts = FACTS["gpt"]
    assert (history.loss, history.steps, optimizer.steps) == (facts["history"], 6, 6)
    assert "epochs=2" in repr(history)
    assert model.loss("ava").data == pytest.approx(facts["loss"], rel=1e-12)
    samples = list(map(model.tokens, ["mia", "eva", "emma"]))
    nn.train(model.loss, samples, optimizer, epochs=2, seed=1)
    assert [p.data for p in model.parameters()] == pytest.approx(facts["later"], rel=1e-6)


@each_copy
def test_a_network_that_has_been_called_and_a_compiled_function(again):
    model, compiled = again(unpickled("network")).values()
    assert [s.data for s in model([0.5, -1])] == FACTS["network"]
    assert (model.classes, model.history.epochs) == (("a", "b"), 3)
    assert compiled(0.0) == (0, 1)


def test_a_new_sheet_replaces_a_released_one_and_nothing_else(tmp_path):
    folder = shutil.copytree(RELEASED / "sheet", tmp_path / "quiz")
    (folder / "notes.txt").write_text("mine")
    mg.sheet("xy", title="Resit", seed=0).save(folder)
    assert "Resit" in (folder / "exam-001.html").read_text("utf-8")
    assert not (folder / "practice-001.html").exists()
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_released_sheet_that_was_edited_is_kept(tmp_path):
    folder = shutil.copytree(RELEASED / "sheet", tmp_path / "quiz")
    (folder / "key-001.tex").write_text("my own key")
    with pytest.raises(FileExistsError, match=r"key-001\.tex"):
        mg.sheet("xy", seed=0).save(folder)
