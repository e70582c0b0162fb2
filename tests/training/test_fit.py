import copy
import io
import math
import random
import re
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

import microgrid as mg
from microgrid import nn, optim
from microgrid.compiler.variant import Variant

X = np.random.default_rng(0).normal(size=(60, 2))
X[:, 0] += np.tile([-4, 4], 30)
SIDE = np.tile([0, 1], 30)
HEIGHT = X @ [0.5, -1] + 2


def numbers(model):
    return [p.data for p in model.parameters()]


def train(outputs, X, y, output=None, activation="tanh", **options):
    model = nn.MLP(2, [4, outputs], activation, output, seed=0)
    optimizer = optim.Adam(model.parameters(), lr=0.05)
    nn.fit(model, X, y, **{"optimizer": optimizer, "epochs": 20, "seed": 0, **options})
    return model


@pytest.mark.parametrize(
    "labels", [(0, 1), (-1, 1), (1, 2), (0.0, 1.0), (True, False), ("权重", "cat"), (7, "x")]
)
@pytest.mark.parametrize(
    ("loss", "outputs", "output"),
    [
        ("cross_entropy", 2, None),
        ("cross_entropy", 3, None),
        ("hinge", 2, None),
        ("hinge", 1, None),
        ("binary_cross_entropy", 1, None),
        ("binary_cross_entropy", 2, None),
        ("squared_error", 2, "sigmoid"),
        ("squared_error", 1, None),
    ],
)
def test_labels_come_back_as_they_were_given(loss, outputs, output, labels):
    y = [labels[side] for side in SIDE]
    model = train(outputs, X, y, output, loss=loss, validation=(X[:5], y[:5]))
    assert list(map(repr, model.classify(X).tolist())) == list(map(repr, y))
    assert model.history.accuracy[-1] == model.history.validation_accuracy[-1] == 1


def test_labels_from_one_to_ten():
    model = nn.MLP(10, [10], seed=0)
    nn.fit(model, np.eye(10), range(1, 11), optimizer=optim.SGD(model.parameters(), 1))
    assert model.classify(np.eye(10)).tolist() == list(range(1, 11))


def test_one_hot_and_multi_label_targets():
    assert train(2, X, np.eye(2)[SIDE]).classify(X).tolist() == SIDE.tolist()
    several = np.column_stack([SIDE, SIDE, 1 - SIDE])
    assert (train(3, X, several, loss="binary_cross_entropy").classify(X) == several).all()


def test_ridge_regression_reaches_its_closed_form():
    model, A = nn.MLP(2, [1], seed=0), np.column_stack([X, np.ones(60)])
    optimizer = optim.SGD(model.parameters(), 0.05, momentum=0.8)
    options = {"epochs": 400, "batch_size": None, "l2": 0.5}
    history = nn.fit(model, X, HEIGHT, loss="squared_error", optimizer=optimizer, **options)
    best = np.linalg.solve(A.T @ A / 60 + np.diag([0.5, 0.5, 0]), A.T @ HEIGHT / 60)
    risk = np.mean((A @ best - HEIGHT) ** 2) / 2 + 0.25 * best[:2] @ best[:2]
    assert [*numbers(model), history.loss[-1]] == pytest.approx([*best, risk], abs=1e-10)
    assert model.predict(X) == pytest.approx(np.array([model(x).data for x in X]))
    assert list(history.curves) == ["loss"]
    with pytest.raises(ValueError, match="regression"):
        model.classify(X)


def test_each_epoch_sees_every_sample_once_in_a_new_order():
    seen = []

    def watch(z):
        seen.extend(np.ravel(z))
        return z

    model = nn.MLP(1, [1], output=mg.define_op("watch", watch, lambda y, z: (1 + 0 * z,)))
    model.layers[0].neurons[0].w[0].data = 1
    options = {"optimizer": optim.SGD(model.parameters(), 0), "epochs": 2, "batch_size": 4}
    history = nn.fit(model, range(10), range(10), loss="squared_error", seed=0, **options)
    assert sorted(seen[:10]) == sorted(seen[10:20]) == list(range(10))
    assert seen[:10] != seen[10:20]
    assert history.steps == 6


def test_seeds_repeat_a_run():
    runs = []
    for seed in (1, 1, 2):
        random.seed(seed)
        runs.append(numbers(train(2, X, SIDE, seed=None, epochs=2)))
    assert runs[0] == runs[1] != runs[2]


def test_every_form_of_the_data_gives_the_same_weights():
    frame = pd.DataFrame(X, columns=["a", "b"])
    forms = [
        (X.tolist(), SIDE.tolist()),
        (np.asfortranarray(X), SIDE[:, None]),
        (map(tuple, X), iter(SIDE)),
        (frame, pd.Series(SIDE, dtype="category")),
        (frame.astype("Float64"), pd.DataFrame({"y": np.array(["no", "yes"])[SIDE]})),
    ]
    for form in forms:
        assert numbers(train(2, *form)) == numbers(train(2, X, SIDE))
    flat, column = (train(1, X, y, loss="squared_error") for y in (HEIGHT, HEIGHT[:, None]))
    assert numbers(flat) == numbers(column)


def test_a_frames_columns_go_by_name():
    frame = pytest.importorskip("pandas").DataFrame(X, columns=["a", "b"])
    model = train(2, frame, SIDE)
    assert (model.predict(frame[["b", "a"]]) == model.predict(X)).all()
    assert (model.predict(frame.assign(label="x")) == model.predict(X)).all()
    row = frame[["b", "a"]].iloc[3]
    assert (model.predict(row) == model.predict(X[3])).all()
    assert [s.data for s in model(row)] == [s.data for s in model(X[3])]
    with pytest.raises(ValueError, match=r"lacks the column\(s\) 'b'"):
        model.predict(frame.rename(columns={"b": "c"}))
    with pytest.raises(ValueError, match="several columns named 'a'"):
        model.predict(frame[["a", "a", "b"]])


def test_a_pandas_column_may_be_named_rows():
    frame = pd.DataFrame(X, columns=["rows", "seats"])
    assert numbers(train(2, frame, SIDE)) == numbers(train(2, X, SIDE))


def test_a_table_is_not_mistaken_for_a_polars_frame_or_a_masked_array():
    class Sheet(list):
        def rows(self):
            return len(self)

    model = nn.MLP(2, [1], seed=0)
    expected = [model(row).data for row in X.tolist()]
    for table in (Sheet(X.tolist()), pd.DataFrame(X, columns=["_mask", "size"])):
        assert model.predict(table) == pytest.approx(expected)


def test_a_column_may_hold_a_row_in_each_cell():
    y = np.eye(2)[SIDE]
    frame = pytest.importorskip("pandas").DataFrame({"X": list(X), "y": y.tolist()})
    assert numbers(train(2, frame["X"], frame["y"])) == numbers(train(2, X, y))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_list_in_a_frames_cell_is_named_where_it_is(frame):
    with pytest.raises(ValueError, match=r"\[3.0\] in row 0, column 'b'"):
        train(2, frame({"a": [1.0, 2.0], "b": [[3.0], [4.0, 5.0]]}), [0, 1])


def test_faults_in_a_csv_file_are_named_where_they_are():
    frame = pytest.importorskip("pandas").read_csv(io.StringIO(",a,b\n0,1,2\n1,3,4\n2,5,6\n3,7,?"))
    with pytest.raises(ValueError, match="columns 'Unnamed: 0', 'a', 'b'"):
        train(2, frame, [0, 1, 0, 1])
    with pytest.raises(ValueError, match=r"'\?' in row 3, column 'b'"):
        train(2, frame[["a", "b"]], [0, 1, 0, 1])
    with pytest.raises(ValueError, match=r"y has '\?' in row 3"):
        train(1, X[:4], frame["b"], loss="squared_error")


@pytest.mark.parametrize("activation", ["relu", "prelu", "sigmoid", lambda z: z * mg.tanh(z)])
@pytest.mark.parametrize("loss", ["cross_entropy", "hinge"])
def test_float32(activation, loss):
    single, double = (
        numbers(train(2, X, SIDE, activation=activation, loss=loss, dtype=dtype, epochs=2, l2=0.1))
        for dtype in (np.float32, float)
    )
    assert single == np.float32(single).tolist() != double
    assert single == pytest.approx(double, abs=1e-4)


def test_ties_and_frozen_parameters_train_as_on_values():
    model = nn.MLP(2, [2, 2], "prelu", seed=0)
    model.layers[1].neurons[0].w[1] = model.layers[0].neurons[1].w[0]
    twin, frozen = copy.deepcopy(model), numbers(model)[:2]
    ours, theirs = (optim.Adam(m.parameters()[:1:-1], lr=0.1) for m in (model, twin))
    nn.fit(model, X, SIDE, optimizer=ours, epochs=5, batch_size=60, l2=0.1)
    for _ in range(5):
        theirs.zero_grad()
        (mg.sum(map(nn.cross_entropy, map(twin, X), SIDE)) / 60 + nn.l2(twin, 0.1)).backward()
        theirs.step()
    assert numbers(model) == pytest.approx(numbers(twin), abs=1e-12)
    assert numbers(model)[:2] == frozen


@pytest.mark.parametrize("validation", [(X[30:], SIDE[:30] * (X[30:, 1] > 0)), 0.5])
def test_early_stopping_restores_the_best_weights(validation):
    model, snapshots = nn.MLP(2, [16, 2], seed=0), []
    noise = np.random.default_rng(1).integers(2, size=60)
    history = nn.fit(
        model, X, noise, optimizer=optim.Adam(model.parameters(), 0.02), epochs=500, seed=0,
        validation=validation, patience=5, callback=lambda _: snapshots.append(numbers(model)),
    )  # fmt: skip
    assert (history.stopped, history.epochs) == ("early", history.best_epoch + 5)
    assert history.best_epoch == np.argmin(history.validation_loss) + 1
    assert numbers(model) == snapshots[history.best_epoch - 1] != snapshots[-1]
    if validation != 0.5:
        assert nn.backprop(model, *validation).loss == pytest.approx(min(history.validation_loss))


def test_a_callback_may_change_the_weights():
    model = nn.MLP(2, [2], seed=0)

    def wipe(history):
        for p in model.parameters():
            p.data = 0

    history = nn.fit(model, X, SIDE, epochs=2, batch_size=None, callback=wipe)
    assert history.loss[1] == pytest.approx(math.log(2))


def test_ctrl_c_keeps_the_progress():
    class Impatient(optim.SGD):
        def constants(self):
            if self.steps == 8:
                raise KeyboardInterrupt
            return super().constants()

    model, twin = nn.MLP(2, [2], seed=0), nn.MLP(2, [2], seed=0)
    with pytest.raises(KeyboardInterrupt):
        nn.fit(model, X, SIDE, optimizer=Impatient(model.parameters(), 0.1), batch_size=None)
    nn.fit(twin, X, SIDE, optimizer=optim.SGD(twin.parameters(), 0.1), batch_size=None, epochs=7)
    assert numbers(model) == numbers(twin)
    assert (model.history.stopped, model.history.epochs) == ("interrupted", 7)


@pytest.mark.parametrize(("lr", "epochs"), [(10, 100), (1, 100), (1e300, 100), (1e9, 1)])
def test_divergence_keeps_the_last_good_weights(lr, epochs):
    model = nn.MLP(2, [1], seed=0)
    twin, first = copy.deepcopy(model), nn.backprop(model, X, HEIGHT, "squared_error").loss
    options = {"loss": "squared_error", "batch_size": None, "epochs": epochs}
    with pytest.raises(nn.DivergenceError, match=r"diverged at step \d"):
        nn.fit(model, X, HEIGHT, optimizer=optim.SGD(model.parameters(), lr), **options)
    optimizer, good = optim.SGD(twin.parameters(), lr), None
    while (loss := mg.sum(map(nn.squared_error, map(twin, X), HEIGHT)) / 60) <= 1e6 * first:
        good = numbers(twin)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert numbers(model) == pytest.approx(good)
    assert model.history.stopped == "diverged"


def test_a_perfect_start_is_not_divergence():
    model = nn.MLP(2, [1])
    for p, exact in zip(model.parameters(), [0.5, -1, 2 + 1e-9]):
        p.data = exact
    assert nn.fit(model, X, HEIGHT, loss="squared_error", epochs=5).stopped == "finished"


def with_entry(table, index, entry):
    table = np.array(table, object)
    table[index] = entry
    return table.tolist()


class Clipped(optim.SGD):
    def step(self):
        """A rule that fit cannot see."""


ONE_SIGMOID = {"nouts": [1], "output": "sigmoid", "loss": "squared_error"}
BAD = [
    ({"y": 2 * SIDE - 1, **ONE_SIGMOID}, "from -1 to 1.*sigmoid output only from 0 to 1"),
    ({"y": HEIGHT, **ONE_SIGMOID}, "output=None"),
    ({"optimizer": Clipped([mg.Value(0)])}, "step.. of its own"),
    ({"X": X.astype(str)}, "in row 0, column 0"),
    ({"X": with_entry(X, (7, 1), math.nan)}, "nan in row 7, column 1"),
    ({"X": with_entry(X, (7, 1), "n/a")}, "'n/a' in row 7"),
    ({"X": with_entry(X, (7, 1), None)}, "None in row 7"),
    ({"X": with_entry(X, (7, 1), 1e60), "dtype": "float32"}, "row 7.*float32"),
    ({"X": np.ma.masked_equal(X, X[7, 1])}, "row 7"),
    ({"X": np.zeros((60, 2), "datetime64[ns]")}, "datetime64.*row 0"),
    ({"X": [*X[:59].tolist(), [1]]}, "row 59 has 1"),
    ({"X": X.T}, r"takes 2 input.*\(2, 60\)"),
    ({"X": [], "y": []}, "X is empty"),
    ({"y": SIDE[:59]}, "60 sample.*59 row"),
    ({"y": np.arange(60) % 3}, "3 classes.*2 output"),
    ({"y": with_entry(["a", "b"] * 30, 9, None)}, "None in row 9"),
    ({"y": with_entry(["a", "b"] * 30, 9, math.nan)}, "nan in row 9"),
    ({"y": with_entry(SIDE, 9, math.nan)}, "nan in row 9"),
    ({"y": HEIGHT}, "needs class labels.*squared_error"),
    ({"y": X}, "distributions.*squared_error"),
    ({"y": X, "loss": "hinge"}, "one-hot"),
    ({"y": X, "loss": "binary_cross_entropy"}, "from 0 to 1"),
    ({"y": HEIGHT, "loss": "squared_error"}, "1 number.*2 output"),
    ({"y": with_entry(HEIGHT, 9, "?"), "loss": "squared_error", "nouts": [1]}, r"'\?' in row 9"),
    ({"nouts": [1]}, "binary_cross_entropy"),
    ({"output": "sigmoid"}, "output=None.*squared_error"),
    ({"output": lambda z: 1 / (1 + mg.exp(-z))}, "output=None"),
    ({"output": "sign", "loss": "squared_error"}, "Perceptron"),
    ({"loss": lambda scores, target: scores}, "one Value.*mg.sum"),
    ({"loss": "mse"}, "no loss 'mse'.*squared_error"),
    ({"validation": (X[:2], [0, 5])}, "validation y has the unseen label 5 in row 1"),
    ({"validation": ([[0, math.inf]], [0])}, "validation X has inf in row 0"),
    ({"validation": 20}, "share between 0 and 1"),
    ({"validation": 0.999}, "none to train on"),
    ({"patience": 3}, "pass validation"),
    ({"epochs": 0}, "epochs"),
    ({"batch_size": 2.5}, "batch_size"),
    ({"l2": -1}, "l2"),
    ({"dtype": int}, "dtype"),
    ({"optimizer": "adam"}, "optim.Adam"),
    ({"optimizer": optim.Adam(nn.MLP(2, [2]).parameters())}, "not parameters of this model"),
]


@pytest.mark.parametrize(("changes", "message"), BAD)
def test_bad_input_is_refused_before_anything_changes(changes, message):
    options = {"X": X, "y": SIDE, **changes}
    shape = {key: options.pop(key) for key in ("nouts", "output", "activation") if key in options}
    model = nn.MLP(2, **{"nouts": [3, 2], **shape})
    before = numbers(model)
    with pytest.raises((ValueError, TypeError), match=message):
        nn.fit(model, **options)
    assert (numbers(model), model.classes) == (before, None)


def test_a_second_fit_keeps_the_classes():
    model = train(2, X, np.array(["a", "b"])[SIDE])
    nn.fit(model, X[1::2], ["b"] * 30, epochs=1)
    assert model.classify(X[:2]).tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="unseen label 'c'"):
        nn.fit(model, X[:1], ["c"])


@pytest.mark.parametrize(
    ("loss", "labels"),
    [
        (lambda s, y: nn.binary_cross_entropy(s, y), (0, 1)),
        (lambda s, y: nn.binary_cross_entropy(s, y), ("a", "b")),
        (lambda s, y: abs(s - y), (0, 1)),
        (lambda s, y: nn.hinge(s, y), (-1, 1)),
    ],
)
def test_an_own_loss_on_one_output_classifies(loss, labels):
    y = [labels[side] for side in SIDE]
    assert train(1, X, y, loss=loss).classify(X).tolist() == y


@pytest.mark.parametrize("weight", [0.1, 3, 10])
def test_weighting_a_class_leaves_the_threshold(weight):
    def weighted(loss):
        return train(1, X, SIDE, loss=lambda s, y: [1, weight][y] * loss(s, y), epochs=1)

    assert weighted(nn.binary_cross_entropy).threshold == 0
    assert weighted(nn.squared_error).threshold == 0.5


def test_a_loss_that_indexes_by_class_is_not_traced_for_each(monkeypatch):
    traces = []
    monkeypatch.setattr(
        "microgrid.compiler.compiled.Variant", lambda *given: traces.append(1) or Variant(*given)
    )

    def loss(scores, target):
        return 0 * scores[target] - mg.log(nn.softmax(scores)[target])

    y = np.arange(60) % 20
    assert numbers(train(20, X, y, loss=loss)) == pytest.approx(numbers(train(20, X, y)), abs=1e-7)
    assert len(traces) <= 2


@pytest.mark.parametrize("name", ["cross_entropy", "hinge", "binary_cross_entropy"])
@pytest.mark.parametrize("labels", [np.arange(1, 21), np.array(list("abcdefghijklmnopqrst"))])
def test_a_wrapped_loss_is_not_traced_for_each_label(labels, name, monkeypatch):
    traces, loss, y = [], getattr(nn, name), np.tile(labels, 3)
    monkeypatch.setattr(
        "microgrid.compiler.compiled.Variant", lambda *given: traces.append(1) or Variant(*given)
    )
    wrapped = train(20, X, y, loss=lambda s, t: loss(s, t), epochs=2)
    assert numbers(wrapped) == pytest.approx(
        numbers(train(20, X, y, loss=name, epochs=2)), abs=1e-6
    )
    assert len(traces) <= 2


@pytest.mark.parametrize("size", [10, 2_000_000])
def test_own_functions_may_reach_much_data_and_follow_a_callback(size):
    class Experiment:
        def __init__(self):
            self.data = np.ones(size)

        def loss(self, scores, target):
            return self.data[0] * nn.cross_entropy(scores, target)

        def activation(self, z):
            return self.data[1] * mg.tanh(z)

    def change(history):
        run.data[:2] = 3, 0

    run = Experiment()
    model = nn.MLP(2, [3, 2], run.activation, seed=0)
    options = {"optimizer": optim.SGD(model.parameters(), 0), "epochs": 2, "callback": change}
    before = nn.backprop(model, X, SIDE).loss
    history = nn.fit(model, X, SIDE, loss=run.loss, **options)
    assert history.loss == pytest.approx([before, 3 * math.log(2)])


def test_a_domain_error_in_fit_leads_to_the_row_of_x():
    y = np.where(np.arange(60) == 41, -1.5, HEIGHT**2)
    with pytest.raises(mg.DomainError) as caught:
        train(1, X, y, loss=lambda s, y: (s - mg.log(y)) ** 2, validation=0.05)
    place = int(re.match(r"row (\d+)", str(caught.value))[1])
    assert re.search(r"\[(.*)\]", caught.value.__notes__[0], re.S)[1].split()[place] == "41"


@pytest.mark.parametrize("name", ["cross_entropy", "hinge"])
def test_own_functions_train_like_the_built_in_ones(name):
    y = np.array(["a", "b"])[SIDE]
    loss = getattr(nn, name)
    own = train(2, X, y, activation=lambda z: 2 * mg.sigmoid(2 * z) - 1, loss=lambda *a: loss(*a))
    assert numbers(own) == pytest.approx(numbers(train(2, X, y, loss=name)), abs=1e-7)


def test_a_captured_value_is_refused_not_left_untrained():
    beta = mg.Value(1.0, "beta")
    model = nn.MLP(2, [2, 2], lambda z: mg.where(z > 1000, lambda: beta * z, z), seed=0)
    with pytest.raises(ValueError, match=r"beta.*cannot train"):
        nn.fit(model, X, SIDE)
    assert model.predict(X[0]) == pytest.approx(np.array([a.data for a in model(X[0])]))
    plain = nn.MLP(2, [2])
    with pytest.raises(ValueError, match=r"beta.*cannot train"):
        nn.fit(plain, X, SIDE, loss=lambda s, y: [1, beta][y] * nn.hinge(s, y))
    with pytest.raises(ValueError, match="l2="):
        nn.backprop(plain, X, SIDE, loss=lambda s, y: nn.hinge(s, y) + nn.l2(plain))


@pytest.mark.parametrize("activation", [mg.log, lambda z: mg.log(z)])
def test_an_activation_outside_its_domain_names_the_sample(activation):
    model = nn.MLP(1, [2], output=activation)
    model.layers[0].neurons[0].w[0].data, model.layers[0].neurons[1].w[0].data = 0, 1
    model.layers[0].neurons[0].b.data = 1
    with pytest.raises(mg.DomainError, match=r"(row |entry \()2.*log\(-3"):
        model.predict([1, 2, -3])


def test_the_progress_bar(capsys):
    train(2, X, SIDE)
    assert capsys.readouterr().err == ""
    train(2, X, SIDE, progress=True)
    assert "20/20" in capsys.readouterr().err


def test_digits():
    images, digits = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    model = nn.MLP(64, [32, 10], seed=0)
    nn.fit(model, images[::2] / 16, digits[::2], seed=0)
    assert np.mean(model.classify(images[1::2] / 16) == digits[1::2]) > 0.94


def test_a_shuffled_frame_with_unshuffled_labels_is_refused():
    frame = pd.DataFrame({"x": [0.0, 1.0, 2.0], "y": ["a", "b", "b"]})
    X, model = frame[["x"]].iloc[::-1], nn.MLP(1, [2], seed=0)
    with pytest.raises(ValueError, match="another order"):
        nn.fit(model, X, frame["y"])
    with pytest.raises(ValueError, match=r"another index than the samples\. To pair"):
        nn.fit(model, X, frame["y"].set_axis([5, 6, 7]))
    assert nn.fit(model, X, frame["y"].loc[X.index], epochs=1).epochs == 1


def test_a_loss_that_draws_from_its_own_generator_draws_for_each_row():
    draws = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="runs on the engine"):
        history = nn.fit(
            nn.MLP(2, [1], seed=0), X, HEIGHT, loss=lambda s, y: 0 * s + draws.random(), epochs=5
        )
    assert len(set(history.loss)) == 5
    assert history.loss == pytest.approx([0.5] * 5, abs=0.15)  # a mean of 60 has σ = 0.04


def test_in_a_notebook_the_bar_is_not_shown_as_an_error(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    train(2, X, SIDE, progress=True)
    shown = capsys.readouterr()
    assert ("20/20" in shown.out, shown.err) == (True, "")


def test_memory_is_for_a_batch_not_an_epoch():
    rows, model = np.random.default_rng(0).normal(size=(6000, 2)), nn.MLP(2, [2000], seed=0)
    y = np.arange(6000) % 2000
    tracemalloc.start()
    history = nn.fit(model, rows, y, epochs=1, validation=(rows, y))
    labels = model.classify(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25e6  # all the outputs would take 96 MB, and all one-hot columns 32 MB
    assert history.validation_accuracy == [np.mean(labels == y)]
    scores = model.predict(rows)
    each = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(6000), y]
    assert history.validation_loss == pytest.approx([each.mean()])


def test_layers_below_a_sign_unit_must_be_frozen():
    model = nn.MLP(2, [8, 2], "sign", seed=0)
    with pytest.raises(ValueError, match="could not train layer 1"):
        nn.fit(model, X, SIDE)
    optimizer = optim.Adam(model.layers[1].parameters(), lr=0.05)
    assert nn.fit(model, X, SIDE, optimizer=optimizer, seed=0).accuracy[-1] > 0.95


def test_dropout_draws_for_each_sample():
    model = nn.MLP(1, [1], output=lambda z: z * (random.random() < 0.5))
    model.layers[0].neurons[0].w[0].data = 2
    options = {"optimizer": optim.SGD(model.parameters(), 0), "epochs": 1, "batch_size": None}
    random.seed(0)
    with pytest.warns(UserWarning, match="runs on the engine"):
        history = nn.fit(model, [1] * 400, [0] * 400, loss="squared_error", **options)
    assert history.loss == pytest.approx([1], abs=0.2)  # 0 or 2 each, so the mean has σ = 0.05


def test_float32_leaves_the_weights_as_the_last_callback_set_them():
    model = nn.MLP(1, [2], seed=0)
    first = model.parameters()[0]
    nn.fit(
        model,
        [-1, 1],
        [0, 1],
        epochs=2,
        dtype="float32",
        callback=lambda _: setattr(first, "data", 0.1),
    )
    assert first.data == 0.1
