import datetime
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import microgrid as mg
from microgrid import nn
from microgrid.nn.activations import NAMES

VERSION_1 = Path(__file__).parents[1] / "data" / "model-version-1.json"


def test_a_file_of_version_1_still_opens():
    model = nn.MLP.load(VERSION_1)
    # z = (−2.5, 2.2), a = (−0.625, 2.2)
    assert model.predict([1, 2]).tolist() == pytest.approx([-2.825, 1.075])
    assert (model.classify([1, 2]), model.features) == ("dog", ("height", "weight"))
    assert model.layers[1].neurons[0].w[0] is model.layers[0].neurons[0].w[0]


@given(
    activation=st.sampled_from([*NAMES, None]),
    number=st.floats(allow_nan=False, allow_infinity=False),
    classes=st.lists(
        st.text() | st.integers() | st.booleans(), min_size=2, max_size=2, unique=True
    ),
)
def test_a_round_trip_is_exact(tmp_path_factory, activation, number, classes):
    model = nn.MLP(2, [3, 2], activation, activation, seed=0)
    first, second, third = model.layers[0].neurons
    first.w[0].data, model.classes = number, tuple(classes)
    second.b = third.w[1] = first.w[0]
    third.slope = first.slope
    twin = nn.MLP.load(model.save(tmp_path_factory.getbasetemp() / "round-trip.json"))
    assert repr([twin, twin.classes, twin.parameters()]) == repr(
        [model, model.classes, model.parameters()]
    )
    assert twin.layers[0].neurons[1].b is twin.layers[0].neurons[2].w[1]


def test_a_trained_model_classifies_as_before(tmp_path):
    model, X = nn.MLP(1, [1], seed=0), np.linspace(-1, 1, 50)
    nn.fit(model, X, np.where(X > 0, 7, 3), loss="squared_error", epochs=2)
    twin = nn.MLP.load(str(model.save(tmp_path / "model")))
    assert (twin.classes, twin.threshold) == ((3, 7), 5)
    assert twin.predict(X).tolist() == model.predict(X).tolist()


def test_whole_numbers_may_be_written_as_floats(tmp_path):
    (path := tmp_path / "model.json").write_text(
        json.dumps(json.loads(VERSION_1.read_bytes(), parse_int=float))
    )
    assert len(nn.MLP.load(path).parameters()) == len(nn.MLP.load(VERSION_1).parameters())


def test_own_activations_are_asked_for_by_name(tmp_path):
    def relu(z):  # not the built-in one
        return z * z

    model = nn.MLP(1, [2, 2, 1], lambda z: mg.sin(z), relu, seed=0)
    model.layers[1].activation = lambda z: mg.cos(z)
    path = model.save(tmp_path / "model.json")
    with pytest.raises(ValueError, match=r"activations=\{'f': ..., 'f_': ..., 'relu': ...\}"):
        nn.MLP.load(path)
    twin = nn.MLP.load(path, activations={"f": mg.sin, "f_": mg.cos, "relu": relu})
    assert twin([1]).data == model([1]).data


@pytest.mark.parametrize(
    "content", [b"", b"\x80\x04K\x01.", b"PK\x03\x04", b"[1]", b"{}", VERSION_1.read_bytes()[:-9]]
)
def test_foreign_and_truncated_files(tmp_path, content):
    (path := tmp_path / "model.json").write_bytes(content)
    with pytest.raises(ValueError, match="not a microgrid model file"):
        nn.MLP.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=2), "version 2"),
        (lambda d: d.update(version="1"), "version is not a number"),
        (lambda d: d["layers"][0].update(weights=[1, 2]), "weights of a layer"),
        (lambda d: d.pop("ties"), "'ties' is missing"),
        (lambda d: d.update(layers=[]), "no layers"),
        (lambda d: d.update(ties=[[99, 0]]), "tie"),
        (lambda d: d.update(ties=[[1, 0]]), "tie"),
        (lambda d: d.update(classes=[1, 2, 3]), "classes"),
        (lambda d: d["layers"][0].update(biases=[1]), "sizes in layer 1"),
        (lambda d: d["layers"][0].update(biases=[1, math.nan]), "finite"),
        (lambda d: d["layers"][0].update(biases=["1", "2"]), "finite"),
        (lambda d: d["layers"][1].update(activation="print"), "no activation"),
    ],
)
def test_damaged_files(tmp_path, change, message):
    change(document := json.loads(VERSION_1.read_bytes()))
    (path := tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=message):
        nn.MLP.load(path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda model: setattr(model.parameters()[0], "data", math.inf), "not finite"),
        (lambda model: setattr(model, "classes", [datetime.date.min, 1]), "text, numbers"),
        (lambda model: setattr(model, "classes", [1, 2, 3]), "do not fit"),
    ],
)
def test_a_refused_save_leaves_the_old_file(tmp_path, spoil, message):
    model = nn.MLP.load(VERSION_1)
    path = model.save(tmp_path / "model.json")
    spoil(model)
    with pytest.raises((ValueError, TypeError), match=message):
        model.save(path)
    assert path.read_bytes() == VERSION_1.read_bytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [('{\n"ties": [1,,]}', "line 2 column 12"), ('{"ties": [], "ties": []}', "'ties' 2 times")],
)
def test_a_slip_in_editing_is_pointed_at(tmp_path, text, message):
    (path := tmp_path / "model.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        nn.MLP.load(path)
