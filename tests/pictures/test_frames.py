"""Data frames pair by name and index, or are refused."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from microgrid import nn, plot

X = np.random.default_rng(0).normal(size=(60, 2))
SIDE = (X[:, 0] > 0) * 1
each_library = pytest.mark.parametrize("library", [pd, pl])


def frame(library, table, names="ab"):
    return library.DataFrame(dict(zip(names, table.T)))


def trained(X, y, **options):
    model = nn.MLP(X.shape[1], [2], seed=0)
    nn.fit(model, X, y, epochs=2, seed=0, **options)
    return model


@pytest.mark.parametrize(
    "names", [["age", 2020], [0, 1], [1, 0], [("a", 1), ("a", 2)], [0.5, datetime.date.min]]
)
def test_columns_of_any_name(names, tmp_path):
    table = pd.DataFrame(X, columns=names)
    swapped = table.iloc[:, ::-1]
    model = trained(table, SIDE, validation=(swapped, SIDE))
    assert model.history.validation_loss[-1] == pytest.approx(nn.backprop(model, X, SIDE).loss)
    model = nn.MLP.load(model.save(tmp_path / "model.json"))
    assert (model.predict(swapped) == model.predict(X)).all()
    assert model(swapped.iloc[3])[0].data == model(X[3])[0].data


@each_library
def test_a_perceptron_and_a_plot_go_by_name(library):
    table, unit = frame(library, X), nn.Perceptron(2)
    unit.fit(table, SIDE)
    assert (unit.classify(table[["b", "a"]]) == unit.classify(X)).all()
    assert unit(pd.Series({"b": -1.0, "a": 1.0})).data == unit([1, -1]).data
    ax = plot.boundary(unit, table[["b", "a"]], SIDE)
    assert (ax.collections[-1].get_offsets() == X[SIDE == 1]).all()
    ax = plot.paths(lambda a, b: a * b, table[["b", "a"]])
    assert (ax.lines[0].get_xydata() == X).all()


@each_library
def test_the_columns_of_y_go_by_name(library, tmp_path):
    y = frame(library, np.eye(2)[SIDE], ["no", "yes"])
    model = trained(X, y, validation=(X, y[["yes", "no"]]))
    loss = nn.backprop(model, X, SIDE).loss
    assert model.history.validation_loss[-1] == pytest.approx(loss)
    model = nn.MLP.load(model.save(tmp_path / "model.json"))
    assert nn.backprop(model, X, y[["yes", "no"]]).loss == pytest.approx(loss)


@each_library
def test_one_feature(library):
    table = frame(library, X)
    model = trained(table[["b"]], SIDE)
    assert (model.predict(table["b"]) == model.predict(X[:, 1])).all()
    assert (model.predict(frame(pd, X).iloc[3]) == model.predict(X[3, 1])).all()
    with pytest.raises(ValueError, match="lacks the column"):
        model.predict(table["a"])


def test_rows_of_another_index_are_refused():
    table, y = frame(pd, X).drop(0), pd.Series(SIDE).drop(59)
    model = nn.MLP(2, [2])
    for call in (nn.fit, nn.backprop, plot.boundary, lambda _, *data: nn.Perceptron(2).fit(*data)):
        with pytest.raises(ValueError, match="another index"):
            call(model, table, y)
    with pytest.raises(ValueError, match="validation y has another index"):
        nn.fit(model, X, SIDE, validation=(table, y))


def test_a_repeated_name_is_refused():
    with pytest.raises(ValueError, match="several columns named 'a'"):
        trained(frame(pd, X), SIDE).predict(frame(pd, X)[["a", "b", "a"]])


@each_library
@pytest.mark.parametrize(
    "entry", [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1), datetime.timedelta(1), "1"]
)
def test_a_column_that_is_not_numbers_is_refused(library, entry):
    with pytest.raises(ValueError, match="in row 0, column 'when'"):
        trained(library.DataFrame({"a": X[:, 0], "when": [entry] * 60}), SIDE)
